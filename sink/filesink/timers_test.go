package filesink_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

const burstSize = 500

// openBurst opens a store with a file sink, and with many timers that are due if it is new.
func openBurst(t *testing.T, location storage.Storage, out *output) (*cairn.Store, *state.Timers[int], io.Writer) {
	store, err := cairn.Open(t.Context(), cairn.Options{
		Storage: location, Delegate: memory.New(), Logger: slog.New(slog.DiscardHandler),
		Checkpoints: cairn.CheckpointPolicy{Every: 50 * time.Millisecond},
	})
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	files, err := filesink.Attach(t.Context(), store, out.config)
	must(t, err)
	timers, err := state.NewEventTimers(store, "timers", codec.Int)
	must(t, err)
	for key := 0; store.Info().Restored == nil && key < burstSize; key++ {
		must(t, timers.Set(key, 1))
	}
	return store, timers, files
}

func TestABurstOfTimersGivesEachRowOnceThroughACrash(t *testing.T) {
	for _, buffered := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			location, out := storage.NewMemory(), newOutput(t, storage.NewMemory())
			for _, crash := range []bool{true, false} {
				store, timers, files := openBurst(t, location, out)
				if cut := store.Info().Restored != nil; !crash && cut == buffered {
					t.Errorf("buffered is %t, and the burst was cut: %t", buffered, cut)
				}
				if !buffered {
					state.BetweenTimers(store, func() error { _, err := store.RunDue(); return err })
				}
				buffer := bufio.NewWriterSize(files, 101)
				must(t, timers.Advance(1, func(key int, _ int64) error {
					time.Sleep(time.Millisecond)
					if _, err := fmt.Fprintln(buffer, key); err != nil || buffered {
						return err
					}
					return buffer.Flush()
				}))
				if !crash {
					must(t, errors.Join(buffer.Flush(), store.Finish(t.Context())))
				}
				must(t, store.Close())
			}
			var rows []string
			for _, name := range out.names("part-") {
				rows = append(rows, strings.Fields(out.read(name))...)
			}
			if slices.Sort(rows); len(rows) != burstSize || len(slices.Compact(rows)) != burstSize {
				t.Errorf("buffered is %t: %d timers gave %d rows, or some twice", buffered, burstSize, len(rows))
			}
		})
	}
}

func TestACallbackThatFailsAfterItsOutputBreaksTheStore(t *testing.T) {
	store, timers, files := openBurst(t, storage.NewMemory(), newOutput(t, storage.NewMemory()))
	err := timers.Advance(1, func(key int, _ int64) error {
		_, err := fmt.Fprintln(files, key)
		return errors.Join(err, io.ErrUnexpectedEOF)
	})
	if !errors.Is(err, io.ErrUnexpectedEOF) || !errors.Is(store.Err(), cairn.ErrBroken) {
		t.Errorf("Advance gave %v, and the store %v", err, store.Err())
	}
}
