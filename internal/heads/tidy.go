package heads

import (
	"context"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/storage"
)

// Tidy deletes the records before a committed head, and with sweep also the strays that landed
// late. It takes and returns the floor of the chain, as [chain.Chain.Trim] does.
func (h *Head) Tidy(ctx context.Context, store storage.Storage, floor uint64, sweep bool) (uint64, error) {
	floor, err := Chain(store).Trim(ctx, floor, h.Number)
	if err != nil || !sweep {
		return floor, err
	}
	strays, err := h.Leftovers(ctx, store, floor)
	if len(strays) == 0 {
		return floor, err
	}
	names := make([]string, len(strays))
	for i, stray := range strays {
		names[i] = stray.Name
	}
	return floor, store.Delete(ctx, names...)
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
