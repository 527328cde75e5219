package heads

import (
	"context"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/storage"
)

// Tidiness is how far an owner has got with deleting old records. It begins as zero.
type Tidiness struct {
	// Floor is that of the chain, and Swept the number of the head at the last sweep.
	Floor, Swept uint64
}

// Tidy deletes the records before a committed head. With sweep, it also looks for strays, unless
// it has since that head was committed. It returns how far it has got, with an error too.
func (t Tidiness) Tidy(ctx context.Context, store storage.Storage, head *Head, sweep bool) (_ Tidiness, err error) {
	if t.Floor, err = Chain(store).Trim(ctx, t.Floor, head.Number); err != nil || !sweep || t.Swept == head.Number {
		return t, err
	}
	strays, err := head.Leftovers(ctx, store, t.Floor)
	if len(strays) > 0 {
		names := make([]string, len(strays))
		for i, stray := range strays {
			names[i] = stray.Name
		}
		err = store.Delete(ctx, names...)
	}
	if err == nil {
		t.Swept = head.Number
	}
	return t, err
}

// Leftovers lists the records that nothing needs once the chain has been trimmed to floor.
func (h *Head) Leftovers(ctx context.Context, store storage.Storage, floor uint64) (leftovers []storage.Entry, err error) {
	for _, prefix := range append(slices.Clone(chain.Listed), ShelfPrefix) {
		entries, err := store.List(ctx, prefix)
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", store.Location(), err)
		}
		for _, entry := range entries {
			if chain.IsStray(entry.Name, floor) || h.hasPassed(entry.Name) {
				leftovers = append(leftovers, entry)
			}
		}
	}
	return leftovers, nil
}
