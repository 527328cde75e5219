// Package receipts records that a sink's output was drained after a job's last checkpoint.
//
// That checkpoint, and the savepoint of a stop, hold the last output as pending, and
// no later one says otherwise. Without a receipt only the same target could confirm it.
// A receipt is always true, and a lost one only means that the target is asked.
package receipts

import (
	"context"
	"errors"
	"strings"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

const prefix = "drained/"

var format = wire.Format[struct{}]{Magic: "CAIRNDRN", Version: 1}

// Receipt says that a sink has made a commit, and all before it.
type Receipt struct{ Sink, Commit string }

func (r Receipt) dir() string { return prefix + r.Sink + "/" }

func (r Receipt) name() string { return r.dir() + r.Commit }

// precedes reports whether a name is that of a later receipt in r's lineage, with which a commit's ID begins.
func (r Receipt) precedes(name string) bool {
	lineage, _, _ := strings.Cut(r.Commit, "-")
	return strings.HasPrefix(name, r.dir()+lineage) && r.name() < name
}

// Book is where a job's receipts are. Any goroutine may call it.
type Book struct {
	// Location is the job's. Origin is the savepoint that it was asked to start from, or nil.
	Location, Origin storage.Storage

	stop atomic.Pointer[stop]
}

type stop struct {
	cut         ref.CheckpointID
	destination storage.Storage
}

// Stopping says where the savepoint of a stop goes.
func (b *Book) Stopping(cut ref.CheckpointID, destination storage.Storage) {
	b.stop.Store(&stop{cut, destination})
}

// Has reports whether the receipt was written. One that is only in the savepoint is copied, so that the savepoint may go.
func (b *Book) Has(ctx context.Context, r Receipt) (bool, error) {
	found, err := objects.Exists(ctx, b.Location, r.name())
	if found || err != nil || b.Origin == nil {
		return found, err
	}
	// The savepoint is the user's, and may be anywhere by now.
	if found, _ = objects.Exists(ctx, b.Origin, r.name()); found {
		err = create(ctx, b.Location, r)
	}
	return found, err
}

// Write replaces a sink's receipt, after the output up to a cut has been drained. If that
// cut was a stop, its savepoint gets the receipt too. previous is what the caller wrote last, if anything.
func (b *Book) Write(ctx context.Context, r, previous Receipt, cut ref.CheckpointID) error {
	if stop := b.stop.Load(); stop != nil && stop.cut == cut {
		complete, err := objects.Exists(ctx, stop.destination, checkpoint.SavepointManifest)
		if complete {
			err = create(ctx, stop.destination, r)
		}
		if err != nil {
			return err
		}
	}
	if previous == r {
		return nil
	}
	if err := create(ctx, b.Location, r); err != nil {
		return err
	}
	if previous != (Receipt{}) {
		return b.Location.Delete(ctx, previous.name())
	}
	entries, err := b.Location.List(ctx, r.dir())
	for _, entry := range entries {
		// A later one is a successor's.
		if entry.Name != r.name() && !r.precedes(entry.Name) && err == nil {
			err = b.Location.Delete(ctx, entry.Name)
		}
	}
	return err
}

func create(ctx context.Context, store storage.Storage, r Receipt) error {
	record, err := format.Encode(&struct{}{})
	if err == nil {
		err = objects.CreateRecord(ctx, store, r.name(), record)
	}
	if errors.Is(err, storage.ErrExists) {
		return nil
	}
	return err
}

// Keeper gives the struct that embeds it a Book, and adds nothing to its exported methods.
type Keeper struct{ kept *Book }

func (k Keeper) book() *Book { return k.kept }

// Keep returns a keeper of b.
func Keep(b *Book) Keeper { return Keeper{b} }

// Of returns the book of something that embeds a Keeper.
func Of(keeper interface{ book() *Book }) *Book { return keeper.book() }
