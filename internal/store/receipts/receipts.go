// Package receipts records that a sink's output was drained after a job's last checkpoint.
//
// That checkpoint, and the savepoint of a stop, hold the last output as pending, and
// no later one says otherwise. Without a receipt only the same target could confirm it.
// A receipt is always true, and one that is lost or not listed only means that the target
// is asked. So anyone may write one, a former owner too. The registry deletes them.
package receipts

import (
	"context"
	"errors"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

var format = wire.Format[struct{}]{Magic: "CAIRNDRN", Version: 1}

// Receipt says that a sink has made a commit, and all before it.
type Receipt = objectname.Receipt

// Carry gives a copy of some state the receipts of its source. They become those of
// writer, for the checkpoint cut, since the source's epochs and IDs mean nothing elsewhere.
func Carry(ctx context.Context, all []Receipt, destination storage.Storage, writer ref.Attempt, cut ref.CheckpointID) error {
	for _, r := range all {
		r.Writer, r.Cut = writer, cut
		if err := create(ctx, destination, r); err != nil {
			return err
		}
	}
	return nil
}

// List returns the receipts of a location or a savepoint.
func List(ctx context.Context, store storage.Storage) (all []Receipt, err error) {
	entries, err := store.List(ctx, objectname.ReceiptPrefix)
	for _, entry := range entries {
		if r, ours := objectname.ParseReceipt(entry.Name); ours {
			all = append(all, r)
		}
	}
	return all, err
}

func create(ctx context.Context, store storage.Storage, r Receipt) error {
	record, err := format.Encode(&struct{}{})
	if err == nil {
		err = objects.CreateRecord(ctx, store, r.Name(), record)
	}
	if errors.Is(err, storage.ErrExists) {
		return nil
	}
	return err
}
