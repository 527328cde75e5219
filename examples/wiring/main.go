// Wiring puts Cairn's five core packages together by hand, as an engine's author
// might: statebackend, changelog, materializer, savepoint and registry. It prints
// the materializer's ledger on the way through a native savepoint.
//
// It keeps its checkpoints in memory and writes no manifest, so it cannot restore
// them; that is the job of package checkpoint. Most programs want cairn.Open.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/cairn-state/cairn/materializer"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/storage"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "cairn-wiring-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	t, err := openTask(ctx, dir)
	if err != nil {
		return err
	}
	defer t.close()

	destination := newHeldStorage()
	var saving *savepoint.Savepoint
	for _, step := range []struct {
		name string
		do   func(context.Context) error
	}{
		{"write, checkpoint", t.writeAndCheckpoint},
		{"materialize", t.materialize},
		{"write, checkpoint", t.writeAndCheckpoint},
		{"savepoint begins", func(ctx context.Context) (err error) {
			saving, err = t.startSavepoint(ctx, destination)
			return err
		}},
		{"write, checkpoint", t.writeAndCheckpoint},
		{"materialize: skipped", func(ctx context.Context) error {
			if err := t.materializer.Materialize(ctx); !errors.Is(err, materializer.ErrSkipped) {
				return errors.Join(errors.New("the guard let a run in"), err)
			}
			return nil
		}},
		// Nobody tells the ledger that the savepoint is complete, or asks for the skipped run again.
		{"savepoint ends; owed run", func(context.Context) error {
			close(destination.release)
			if _, err := saving.Wait(); err != nil {
				return err
			}
			return (<-t.materialized).Err
		}},
		{"write, checkpoint", t.writeAndCheckpoint},
	} {
		if err := step.do(ctx); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		fmt.Printf("%-25s log: %d  %s\n", step.name, t.backend.Stats().LogSegments, ledger(t.materializer.Stats()))
	}

	stored, err := t.storage.List(ctx, "")
	fmt.Println("objects that the latest checkpoint does not need:", len(stored)-len(t.latest))
	return err
}

func ledger(stats materializer.Stats) string {
	var open []string
	for _, entry := range stats.Open {
		open = append(open, fmt.Sprintf("%d is %s", entry.ID, entry.Phase))
	}
	if open == nil {
		open = []string{"none"}
	}
	return fmt.Sprintf("confirmed: %d  retired: %d  open: %s", stats.Confirmed, stats.Retired, strings.Join(open, ", "))
}

// heldStorage stands for a slow destination: it stores nothing until release is closed.
type heldStorage struct {
	storage.Storage
	release chan struct{}
}

func newHeldStorage() heldStorage { return heldStorage{storage.NewMemory(), make(chan struct{})} }

func (s heldStorage) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	select {
	case <-s.release:
		return s.Storage.Create(ctx, name, data, size)
	case <-ctx.Done():
		return ctx.Err()
	}
}
