package offline_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/internal/tool/verify"
	"github.com/cairn-state/cairn/offline"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
)

func newWriter(t *testing.T, destination storage.Storage, options offline.WriterOptions) *offline.Writer {
	options.WorkDir = t.TempDir()
	writer := must(offline.NewWriter(t.Context(), destination, options))
	t.Cleanup(func() { specimen.Do(writer.Close()) })
	return writer
}

func TestWriterTakesMoreStateThanItsMemory(t *testing.T) {
	const keys = 5000
	valueOf := func(key int) []byte {
		value := make([]byte, 2000)
		_, _ = rand.NewChaCha8([32]byte{byte(key), byte(key >> 8)}).Read(value)
		return value
	}
	savepoint := storage.NewMemory()
	writer := newWriter(t, savepoint, offline.WriterOptions{KeyGroups: 10, Memory: 4 << 20})
	blobs := must(state.NewValue(must(writer.Operator(t.Context(), "store")), "blobs", codec.Int, codec.Bytes))
	for key := range keys {
		specimen.Do(blobs.Set(key, valueOf(key)))
	}
	specimen.Do(writer.Save(t.Context()))
	if report := must(verify.Check(t.Context(), savepoint, verify.Options{Contents: true})); report.Err() != nil || report.Objects < 2 {
		t.Errorf("the savepoint should be sound and have several segments: %+v", report)
	}

	job, router := specimen.Open(t, cairn.Options{Start: cairn.Start{Savepoint: savepoint}}, "store", 3), must(state.NewRouter(codec.Int, 10, 3))
	found := 0
	for i, task := range job.Tasks {
		for entry, err := range must(state.NewValue(task, "blobs", codec.Int, codec.Bytes)).All() {
			if found++; must(router.Task(must(entry, err).Key)) != i || !bytes.Equal(entry.Value, valueOf(entry.Key)) {
				t.Fatalf("key %d is on the wrong task, or has the wrong value", entry.Key)
			}
		}
	}
	if found != keys {
		t.Errorf("found %d keys, not %d", found, keys)
	}
}

// smallWriter writes two segments and then the manifest.
func smallWriter(t *testing.T, destination storage.Storage) *offline.Writer {
	writer := newWriter(t, destination, offline.WriterOptions{})
	for _, name := range []string{"a", "b"} {
		specimen.Do(must(state.NewValue(must(writer.Operator(t.Context(), name)), "counts", codec.Int, codec.Int)).Set(1, 2))
	}
	return writer
}

func TestAFailedSaveLeavesNothingAndCanBeRepeated(t *testing.T) {
	for name, cancels := range map[string]bool{"lost reply": false, "cancelled": true} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			destination, creates := faultstore.New(storage.NewMemory()), 0
			writer := smallWriter(t, destination)
			destination.SetHook(func(ctx context.Context, call faultstore.Call) error {
				err := errors.Join(ctx.Err(), call.Do())
				if call.Op != faultstore.Create {
					return err
				} else if creates++; creates == 2 && cancels {
					cancel()
				} else if creates == 2 {
					return faultstore.ErrInjected
				}
				return err
			})
			err := writer.Save(ctx)
			if left := must(destination.List(t.Context(), "")); err == nil || len(left) > 0 {
				t.Fatalf("got %v, and %v is left", err, left)
			}
			specimen.Do(writer.Save(t.Context()), must(verify.Check(t.Context(), destination, verify.Options{})).Err())
		})
	}
}

func TestFilesStayWhenTheManifestMayHaveLanded(t *testing.T) {
	destination := faultstore.New(storage.NewMemory())
	writer := smallWriter(t, destination)
	destination.SetHook(func(_ context.Context, call faultstore.Call) error {
		if call.Is(faultstore.Create, checkpoint.SavepointManifest) {
			return errors.Join(call.Do(), faultstore.ErrInjected)
		}
		return call.Do()
	})
	if err := writer.Save(t.Context()); err == nil || !strings.Contains(err.Error(), "outcome is unknown") {
		t.Errorf("got %v", err)
	}
	specimen.Do(must(verify.Check(t.Context(), destination, verify.Options{})).Err())
}

func TestOfTwoWritersOnlyOneSaves(t *testing.T) {
	inner := storage.NewMemory()
	destination := faultstore.New(inner)
	loser, winner := smallWriter(t, destination), smallWriter(t, inner)
	destination.SetHook(func(ctx context.Context, call faultstore.Call) error {
		if call.Op == faultstore.Create && winner != nil {
			specimen.Do(winner.Save(ctx))
			winner = nil
		}
		return call.Do()
	})
	if err := loser.Save(t.Context()); !errors.Is(err, storage.ErrExists) {
		t.Errorf("the second save gave %v", err)
	}
	specimen.Do(must(verify.Check(t.Context(), inner, verify.Options{})).Err())
	if _, err := offline.NewWriter(t.Context(), inner, offline.WriterOptions{}); !errors.Is(err, storage.ErrExists) {
		t.Errorf("a writer for a full destination gave %v", err)
	}
}

func TestAWriterThatHasSavedRefusesMore(t *testing.T) {
	writer := smallWriter(t, storage.NewMemory())
	counts := must(state.NewValue(must(writer.Operator(t.Context(), "a")), "counts", codec.Int, codec.Int))
	specimen.Do(writer.Save(t.Context()))
	_, known := writer.Operator(t.Context(), "a")
	_, unknown := writer.Operator(t.Context(), "c")
	for _, err := range []error{counts.Set(1, 3), known, unknown, writer.Save(t.Context())} {
		if !errors.Is(err, cairn.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
}
