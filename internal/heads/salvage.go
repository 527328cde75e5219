package heads

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// salvage returns a *Damage with what the shelf and the last sound record still have,
// unless storage fails. end is the record that came with the damage.
func salvage(ctx context.Context, store storage.Storage, end chain.Record, damage *ref.DamageError) error {
	head, err := lastSoundHead(ctx, store, end)
	if err != nil {
		return err
	}
	entries, err := store.List(ctx, ShelfPrefix)
	if err != nil {
		return fmt.Errorf("list %s: %w", store.Location(), err)
	}
	var names []string
	for _, entry := range entries {
		if _, _, ours := parseShelved(entry.Name); ours {
			names = append(names, entry.Name)
		}
	}
	found, damaged, err := NewReader(store).readShelved(ctx, names)
	if err != nil {
		return err
	}
	data, err := listData(ctx, store)
	if err != nil {
		return err
	}

	// The damaged record may have dropped some of them, whose objects have then gone.
	found = slices.DeleteFunc(append(found, head.Checkpoints...), func(manifest *manifests.Manifest) bool {
		for object := range manifest.Objects() {
			if _, stored := data[object.Name]; !stored {
				return true
			}
		}
		return false
	})
	slices.SortStableFunc(found, func(a, b *manifests.Manifest) int { return cmp.Compare(a.ID, b.ID) })
	result := &Damage{End: end.Link, Lost: end.Data == nil, Salvaged: &Head{
		Number: end.Number, Origins: head.Origins, NextCheckpoint: head.NextCheckpoint + 1,
		Checkpoints: slices.CompactFunc(found, func(a, b *manifests.Manifest) bool { return a.ID == b.ID }),
		Damaged:     append([]*ref.DamageError{damage}, damaged...),
	}}
	if n := len(result.Salvaged.Checkpoints); n > 0 {
		// The ID after it is likely to be that of the checkpoint that has been lost.
		result.Salvaged.NextCheckpoint = max(result.Salvaged.NextCheckpoint, result.Salvaged.Checkpoints[n-1].ID+2)
	}
	// The next number becomes an epoch, which no stored object may have already.
	for _, writer := range data {
		if uint64(writer.Epoch) > result.End.Number {
			result.End, result.Lost = chain.Link{Number: uint64(writer.Epoch)}, true
		}
	}
	return result
}

// lastSoundHead returns end or the record before it, or else an empty head.
func lastSoundHead(ctx context.Context, store storage.Storage, end chain.Record) (*Head, error) {
	if head, err := Decode(end.Number, end.Data); err == nil {
		return head, nil
	}
	record, err := objects.ReadRecord(ctx, store, chain.Name(end.Number-1))
	if err != nil && !errors.Is(err, storage.ErrNotFound) {
		return nil, err
	}
	if head, err := Decode(end.Number-1, record); err == nil {
		return head, nil
	}
	return &Head{}, nil
}
