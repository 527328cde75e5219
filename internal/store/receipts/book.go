package receipts

import (
	"context"
	"slices"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// Book is where a job's receipts go. Any goroutine may call it.
type Book struct {
	// Location is the job's.
	Location storage.Storage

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

// Renew reports whether r's commit has a receipt. If so it writes r, since that
// one may be of a checkpoint that the job was rewound to, and go when that does.
func (b *Book) Renew(ctx context.Context, r Receipt) (found bool, err error) {
	all, err := List(ctx, b.Location)
	if !slices.ContainsFunc(all, func(earlier Receipt) bool { return earlier.Commit == r.Commit }) {
		return false, err
	}
	return true, create(ctx, b.Location, r)
}

// Write stores a receipt, after the output up to a cut has been drained. If that cut was a stop, its
// savepoint gets the receipt too. That has to follow the manifest, since no output is committed before.
func (b *Book) Write(ctx context.Context, r Receipt, cut ref.CheckpointID) error {
	stop := b.stop.Load()
	if err := create(ctx, b.Location, r); err != nil || stop == nil || stop.cut != cut {
		return err
	}
	if complete, err := objects.Exists(ctx, stop.destination, objectname.SavepointManifest); !complete {
		return err
	}
	return create(ctx, stop.destination, r)
}

// Keeper gives the struct that embeds it a Book, and adds nothing to its exported methods.
type Keeper struct{ kept *Book }

func (k Keeper) book() *Book { return k.kept }

// Keep returns a keeper of b.
func Keep(b *Book) Keeper { return Keeper{b} }

// Of returns the book of something that embeds a Keeper.
func Of(keeper interface{ book() *Book }) *Book { return keeper.book() }
