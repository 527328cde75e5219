package filesink_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/sinktest"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/storage"
)

// Each ending returns the options to go on with.
var endings = map[string]func(*testing.T, *cairn.Store, cairn.Options) (cairn.Options, error){
	"finished": func(t *testing.T, store *cairn.Store, options cairn.Options) (cairn.Options, error) {
		return options, store.Finish(t.Context())
	},
	"stopped, and resumed": func(t *testing.T, store *cairn.Store, options cairn.Options) (cairn.Options, error) {
		_, err := store.Savepoint(t.Context(), storage.NewMemory(), cairn.SavepointOptions{Stop: true})
		return options, err
	},
	"stopped, and started at another location": func(t *testing.T, store *cairn.Store, _ cairn.Options) (cairn.Options, error) {
		options := sinktest.Options()
		options.Start.Savepoint = storage.NewMemory()
		_, err := store.Savepoint(t.Context(), options.Start.Savepoint, cairn.SavepointOptions{Stop: true})
		return options, err
	},
	"stopped, and started from a copy of the savepoint": func(t *testing.T, store *cairn.Store, _ cairn.Options) (cairn.Options, error) {
		options, saved := sinktest.Options(), storage.NewMemory()
		options.Start.Savepoint = storage.NewMemory()
		_, stopErr := store.Savepoint(t.Context(), saved, cairn.SavepointOptions{Stop: true})
		manifest, err := savepoint.Read(t.Context(), saved)
		must(t, err)
		_, err = savepoint.Copy(t.Context(), manifest, saved, options.Start.Savepoint)
		must(t, err)
		return options, stopErr
	},
}

func TestOnlyADrainedStoreGoesOnWithANewDirectory(t *testing.T) {
	for name, end := range endings {
		for _, drained := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", drained=", drained), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					first, second, options := newOutput(t, storage.NewMemory()), newOutput(t, storage.NewMemory()), sinktest.Options()
					store, files, err := first.attach(options)
					must(t, err)
					if !drained {
						first.Fail(faultstore.Create, "part-")
					}
					fmt.Fprintln(files, "old")
					if options, err = end(t, store, options); (err == nil) != drained {
						t.Fatalf("the end gave %v", err)
					}
					must(t, store.Close())

					store, files, err = second.attach(options)
					if !drained {
						if !errors.Is(err, sink.ErrUnknownOutcome) {
							t.Fatalf("pending output was left behind, with error %v", err)
						}
						return
					}
					must(t, err)
					fmt.Fprintln(files, "new")
					must(t, store.Finish(t.Context()))
					sinktest.Expect(t, first, "old")
					sinktest.Expect(t, second, "new")
				})
			})
		}
	}
}

func TestADrainedJobMovesAgainAndAgainAndKeepsOneReceipt(t *testing.T) {
	options := sinktest.Options()
	for run := range 4 {
		out, row := newOutput(t, storage.NewMemory()), fmt.Sprint("run", run)
		job := sinktest.Start(t, options, out, 1+run%2)
		job.Write(0, row)
		job.Commit()
		job.Write(0, "last")
		if run < 3 {
			job.Commit()
		} else {
			last, fromSavepoint := job.Save(cairn.SavepointOptions{Stop: true})
			must(t, job.Committer.Drain(t.Context(), last.Pending))
			elsewhere := sinktest.Options()
			elsewhere.Start = fromSavepoint.Start
			sinktest.Start(t, elsewhere, newOutput(t, storage.NewMemory()), 1).Commit()
		}
		job.Crash()
		sinktest.Expect(t, out, row, "last")
		if receipts, err := options.Storage.List(t.Context(), "drained/"); err != nil || len(receipts) != 1 {
			t.Fatal(receipts, err)
		}
	}
}

func TestWithoutACommitterACheckpointSoonSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, err := cairn.Open(t.Context(), sinktest.Options())
		must(t, err)
		defer store.Close()
		files, err := filesink.NewWriter(store, newOutput(t, storage.NewMemory()).config)
		must(t, err)
		fmt.Fprintln(files, "a")
		started := time.Now()
		pending, err := store.Checkpoint(t.Context())
		must(t, err)
		_, err = pending.Wait(t.Context())
		if waited := time.Since(started); !errors.Is(err, sink.ErrNoCommitter) || waited > 10*time.Second {
			t.Fatalf("after %s: %v", waited, err)
		}
	})
}

func TestNoRowIsLostToListingsThatMissEverything(t *testing.T) {
	sinktest.Random(t, 4, func(t *testing.T, weather *sinktest.Weather) sinktest.Target {
		out := newOutput(t, storage.NewMemory())
		out.config.Keep = 2
		out.Omit(func(string) bool { return true })
		out.SetHook(func(ctx context.Context, call faultstore.Call) error { return weather.Call(ctx, call.Do) })
		return out
	})
}

func TestACommitListsOnlyItsOwnFolderAndLeavesNothingThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := newOutput(t, storage.NewMemory())
		job := sinktest.Start(t, sinktest.Options(), out, 2)
		for range 10 {
			job.Commit()
		}
		var listings atomic.Int64
		out.SetHook(func(_ context.Context, call faultstore.Call) error {
			if call.Op == faultstore.List {
				if listings.Inc(); strings.Count(call.Name, "/") < 4 {
					t.Errorf("it listed %s, under which there has been every earlier commit", call.Name)
				}
			}
			return call.Do()
		})
		job.Write(0, "dead")
		job.Save(cairn.SavepointOptions{})
		job.FailOver(0)
		job.Write(1, "live")
		job.Checkpoint()
		synctest.Wait()
		sinktest.Expect(t, out, "live")
		if out.expectNoLeftovers(); listings.Load() == 0 {
			t.Error("the hook saw no listing")
		}
	})
}

func TestADrainRemovesAFileThatLandedAfterItsInstantWasCleared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := newOutput(t, storage.NewMemory())
		job := sinktest.Start(t, sinktest.Options(), out, 2)
		job.Write(0, "dead")
		job.Save(cairn.SavepointOptions{})
		late := out.names(staging)[0]
		job.FailOver(0)
		for range 10 {
			job.Commit()
		}
		out.expectNoLeftovers()
		must(t, out.Storage.Create(t.Context(), late, strings.NewReader("dead\n"), 5))
		job.Commit()
		sinktest.Expect(t, out)
		out.expectNoLeftovers()
	})
}

func TestAJobThatWentOnFromADrainedSavepointNeedsItNoMore(t *testing.T) {
	first, second := newOutput(t, storage.NewMemory()), newOutput(t, storage.NewMemory())
	store, files, err := first.attach(sinktest.Options())
	must(t, err)
	fmt.Fprintln(files, "old")
	options, err := endings["stopped, and started at another location"](t, store, cairn.Options{})
	must(t, err)
	store, err = cairn.Open(t.Context(), options)
	must(t, errors.Join(err, store.Close())) // before it has a sink, or a checkpoint of its own
	options.Start = cairn.Start{}
	_, _, err = second.attach(options)
	must(t, err)
}

func TestAJobThatIsRewoundToADrainedCheckpointOutlivesIt(t *testing.T) {
	options := sinktest.Options()
	options.Checkpoints.Retain = 2
	var ends []cairn.CheckpointID
	for range 2 {
		store, files, err := newOutput(t, storage.NewMemory()).attach(options)
		must(t, err)
		fmt.Fprintln(files, "row")
		must(t, store.Finish(t.Context()))
		ends = append(ends, store.Stats().Checkpoints.Last.ID)
		must(t, store.Close())
	}
	options.Start.Checkpoint = &ends[0]
	store, _, err := newOutput(t, storage.NewMemory()).attach(options)
	must(t, err)
	must(t, store.Close())

	// Without the sink, checkpoints hand its pending output on, and push the drained ones out.
	store, err = cairn.Open(t.Context(), options)
	must(t, err)
	must(t, errors.Join(store.Finish(t.Context()), store.Close()))
	_, _, err = newOutput(t, storage.NewMemory()).attach(options)
	must(t, err)
}

func TestSkippedOutputDoesNotCountAsDrained(t *testing.T) {
	right, wrong, options := newOutput(t, storage.NewMemory()), newOutput(t, storage.NewMemory()), sinktest.Options()
	options.Checkpoints.Retain = 5
	job := sinktest.Start(t, options, right, 1)
	job.Commit()
	job.Hold(0)
	job.Write(0, "pending")
	withOutput := job.Checkpoint().ID()
	job.Crash()

	wrong.config.Policy.SkipUnconfirmed = true
	job = sinktest.Start(t, options, wrong, 1)
	job.Commit()
	job.Crash()

	options.Start.Checkpoint = &withOutput
	sinktest.Start(t, options, right, 1).Commit()
	sinktest.Expect(t, right, "pending")
}

func TestAFormerOwnerLeavesItsSuccessorsReceipt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, options := newOutput(t, storage.NewMemory()), sinktest.Options()
		former, late, err := out.attach(options)
		must(t, err)
		fmt.Fprintln(late, "former")
		last, err := former.Checkpoint(t.Context())
		must(t, err)
		synctest.Wait()

		options.Start.Empty = true // another lineage
		store, files, err := out.attach(options)
		must(t, err)
		fmt.Fprintln(files, "successor")
		must(t, store.Finish(t.Context()))
		must(t, errors.Join(late.Drain(t.Context(), last), former.Close(), store.Close()))

		_, _, err = newOutput(t, storage.NewMemory()).attach(options)
		must(t, err)
	})
}

func TestAStoreMayBeClosedWhileItsOwnerWrites(t *testing.T) {
	for range 50 {
		store, files, err := newOutput(t, storage.NewMemory()).attach(sinktest.Options())
		must(t, err)
		var closer sync.WaitGroup
		for rows, large := 0, strings.Repeat("x", 200<<10); err == nil; rows++ {
			if _, err = fmt.Fprintln(files, rows); rows == 1 {
				closer.Go(func() { must(t, store.Close()) })
			}
			if err == nil {
				_, err = fmt.Fprintln(files, large)
			}
		}
		if closer.Wait(); !errors.Is(err, cairn.ErrClosed) {
			t.Fatal(err)
		}
	}
}

func TestAFileThatAnotherHasJustPublishedIsNoDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := storage.NewMemory()
		out := newOutput(t, inner)
		job := sinktest.Start(t, sinktest.Options(), out, 1)
		job.Commit()
		var looks atomic.Int64
		out.SetHook(func(ctx context.Context, call faultstore.Call) error {
			switch {
			case call.Is(faultstore.Delete, staging) && looks.Load() == 2:
				return faultstore.ErrInjected // and it lands in the next try, between the look and the download
			case !call.Is(faultstore.Read, staging):
			case looks.Inc() == 4:
				must(t, inner.Delete(ctx, call.Name))
			case looks.Load() > 4:
				t.Error("the commit failed again")
			}
			return call.Do()
		})
		job.Write(0, "once")
		job.Commit()
		if looks.Load() < 4 {
			t.Fatal("the delete did not land late")
		}
		sinktest.Expect(t, out, "once")
	})
}
