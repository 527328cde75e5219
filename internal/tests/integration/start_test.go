package integration

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/tool/verify"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

func savepointOf(s *site, pairs ...string) storage.Storage {
	store := s.open()
	defer store.Close()
	store.set(pairs...)
	return store.savepoint()
}

func TestASavepointHoldsExactlyItsCut(t *testing.T) {
	for name, options := range map[string]cairn.SavepointOptions{"native": {}, "canonical": {Canonical: true}} {
		t.Run(name, func(t *testing.T) {
			store := onPebble(t).open()
			store.commitBase("a=1", "b=1")
			store.set("b=2")
			destination := storage.NewMemory()
			pending := store.beginSavepoint(destination, options)
			store.commit("a=late", "c=late")
			completed(t, pending)
			report, err := verify.Check(t.Context(), destination, verify.Options{})
			ok(t, err)
			ok(t, report.Err())

			onDisk, inMemory := onPebble(t), newSite(t)
			onDisk.options.Start.Savepoint, inMemory.options.Start.Savepoint = destination, destination
			onDisk.wantRestored("a=1", "b=2")
			if options.Canonical {
				inMemory.wantRestored("a=1", "b=2")
			} else {
				is(t, inMemory.openErr(), cairn.ErrIncompatible)
			}
		})
	}
}

func TestTwoJobsStartFromOneSavepointWhichMayThenGo(t *testing.T) {
	savepoint := faultstore.New(savepointOf(onPebble(t), "a=1"))
	savepoint.SetHook(func(_ context.Context, call faultstore.Call) error {
		if call.Op == faultstore.Create || call.Op == faultstore.Delete {
			t.Errorf("the savepoint was touched: %s %s", call.Op, call.Name)
		}
		return call.Do()
	})
	var sites []*site
	for range 2 {
		s := onPebble(t)
		s.options.Start.Savepoint = savepoint
		s.open().commit("b=1")
		sites = append(sites, s.crashed())
	}

	moved := copyOf(t, savepoint.Storage)
	ok(t, savepoint.Storage.Delete(t.Context(), names(t, savepoint, "")...))
	sites[1].options.Start.Savepoint = moved // the other keeps the options that it had
	for _, s := range sites {
		store := s.open()
		store.want("a=1", "b=1")
		store.commitBase("c=1")
		ok(t, store.Close())
		s.wantRestored("a=1", "b=1", "c=1")
	}
}

func TestACrashBeforeTheFirstCheckpointComesBackToTheSavepoint(t *testing.T) {
	for name, earlier := range map[string][]string{"on an empty location": nil, "over a checkpoint": {"a=9"}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				savepoint := savepointOf(newSite(t), "a=saved")
				if earlier != nil {
					s.open().commit(earlier...)
				}
				s.options.Start.Savepoint = savepoint
				s.Fail(faultstore.Create, "data/") // it dies while it copies the savepoint in
				is(t, s.openErr(), faultstore.ErrInjected)
				s.SetHook(nil)

				plain := s.crashed()
				plain.options.Start = cairn.Start{}
				says(t, plain.openErr(), savepoint.Location(), "no copy of it yet")
				plain.options.OpenLocation = func(context.Context, string) (storage.Storage, error) { return savepoint, nil }
				plain.wantRestored("a=saved")

				s.open().set("a=unsaved")
				s = s.crashed()
				s.options.Start = cairn.Start{}
				s.wantRestored("a=saved")
			})
		})
	}
}

func TestASecondRewindTakesANewLabel(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Start.Savepoint = savepointOf(newSite(t), "a=saved")
		first := s.open()
		first.commit("a=later")
		resumed := s.open()
		resumed.want("a=later")
		equal(t, "lineage", resumed.Info().Lineage, first.Info().Lineage)

		s.options.Start.Label, s.options.Start.OnlyIfNew = "again", true
		s.open().want("a=later")
		s.options.Start.OnlyIfNew = false
		rewound := s.open()
		rewound.want("a=saved")
		equal(t, "a new lineage", rewound.Info().Lineage != first.Info().Lineage, true)

		rewound.commit("a=latest")
		s.options.Start.Label = "" // a process with the old options comes back
		s.open().want("a=latest")
	})
}

func TestAStopCompletesACheckpointAtTheSavepointsCut(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.commit("a=1")
		store.set("a=2")
		destination := storage.NewMemory()
		equal(t, "stopped", completed(t, store.beginSavepoint(destination, cairn.SavepointOptions{Stop: true})).Stopped, true)
		is(t, store.values.Set("a", "late"), cairn.ErrStopped)
		_, err := store.Checkpoint(t.Context())
		is(t, err, cairn.ErrStopped)
		ok(t, store.Close())
		s.wantRestored("a=2")

		fresh := newSite(t)
		fresh.options.Start.Savepoint = destination
		fresh.wantRestored("a=2")
	})
}

func TestTheJobGoesOnAfterAStopThatFails(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.set("a=1")
		destination := faultstore.New(storage.NewMemory())
		destination.Fail(faultstore.Create, checkpoint.SavepointManifest)
		_, err := store.Savepoint(t.Context(), destination, cairn.SavepointOptions{Stop: true})
		is(t, err, faultstore.ErrInjected)
		equal(t, "a checkpoint completed", s.head().Latest() != nil, false)
		store.commit("a=2")
		ok(t, store.Close())
		// The manifest may yet land, so the files are the user's.
		equal(t, "files at the destination", len(names(t, destination, "")), 1)
		s.wantRestored("a=2")
	})
}

func TestASavepointIsNeitherOverwrittenNorUsedAsALocation(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		store := s.open()
		store.set("a=1")
		savepoint := store.savepoint()
		before := names(t, savepoint, "")
		_, err := store.Savepoint(t.Context(), savepoint, cairn.SavepointOptions{})
		is(t, err, storage.ErrExists)
		says(t, s.at(savepoint).openErr(), "holds a savepoint")
		equal(t, "untouched", slices.Equal(names(t, savepoint, ""), before), true)

		s.options.Start.Savepoint = storage.NewMemory()
		is(t, s.openErr(), cairn.ErrNoState)
		store.commit() // the refused Open has fenced nobody
	})
}

func TestLargeOperatorStateStaysOutOfTheHead(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		large := strings.Repeat("x", 1<<20)
		cell := func(store *kv) *state.Cell[string] {
			cell, err := state.NewCell(store, "offsets", codec.String)
			ok(t, err)
			return cell
		}
		store := s.open()
		ok(t, cell(store).Set(large))
		store.commit()
		store.commit()
		fresh := newSite(t)
		fresh.options.Start.Savepoint = store.savepoint()
		ok(t, store.Close())
		s.wantClean()
		if record, _ := contentOf(t, s, s.head().Name()); len(record) > 4096 {
			t.Fatalf("the head has %d bytes", len(record))
		}
		for _, s := range []*site{s, fresh} {
			got, _, err := cell(s.open()).Get()
			ok(t, err)
			equal(t, "restored", got == large, true)
		}
	})
}

func TestASavepointThatDoesNotRestoreCostsNoCheckpoint(t *testing.T) {
	s := onPebble(t)
	store := s.open()
	last := store.commit("a=1").ID
	ok(t, store.Close())
	s.options.Start = cairn.Start{Savepoint: savepointOf(newSite(t), "a=saved")} // of the other delegate
	is(t, s.openErr(), cairn.ErrIncompatible)

	s.options.Start = cairn.Start{Checkpoint: &last}
	store = s.open()
	store.want("a=1")
	store.commit()
	equal(t, "retained checkpoints", len(s.head().Checkpoints), 1)
}

func TestASavepointThatCannotBeListedStartsAJob(t *testing.T) {
	saved := faultstore.New(savepointOf(newSite(t), "a=1"))
	saved.SetHook(func(_ context.Context, call faultstore.Call) error {
		if call.Op == faultstore.List {
			return faultstore.ErrInjected
		}
		return call.Do()
	})
	s := newSite(t)
	s.options.Start.Savepoint = saved
	s.open().want("a=1")
}
