package workcopy

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/store/partitioned"
	"github.com/cairn-state/cairn/storage"
)

// GroupError says that a location or savepoint is a Kafka group's, so its state lies one level down.
type GroupError struct {
	Location   string
	Partitions int32
}

func (e *GroupError) Error() string {
	return fmt.Sprintf("%s belongs to a Kafka group of %d partitions; each, from partition-0 on, is a location of its own under it", e.Location, e.Partitions)
}

// explainNoState returns a *GroupError if that is why a location has no state of its own, and otherwise noState.
func explainNoState(ctx context.Context, store storage.Storage, noState error) error {
	count, err := partitioned.Count(ctx, store)
	if err == nil {
		return &GroupError{store.Location(), count}
	}
	stored, listErr := partitioned.Stored(ctx, store)
	switch {
	case listErr != nil:
		return listErr
	case len(stored) == 0:
		return noState
	case !errors.Is(err, storage.ErrNotFound):
		return err
	}
	// The savepoints of the first release do not record the number.
	return &GroupError{store.Location(), stored[len(stored)-1] + 1}
}
