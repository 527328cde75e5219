package changelog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/cairn-state/cairn/internal/outage"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// defaultWriteTimeout outlasts an outage, and the pause before the next upload after it.
const defaultWriteTimeout = outage.Patience + time.Minute

// Objects stores a backend's segments. Any goroutine may call it.
type Objects interface {
	// Put stores data under a new name, within a deadline of its own.
	// After an error it may still be reading data.
	Put(ctx context.Context, data io.ReaderAt, size int64) (ref.Object, error)
	// Release says that no later cut will name the objects.
	Release(objects ...ref.Object)
}

// Config says what a backend holds, and where its log goes.
type Config struct {
	// Delegate already holds the bases of Parts, and nothing else. The caller
	// closes it after the backend.
	Delegate statebackend.Delegate
	// Groups is the range of key groups that the backend owns.
	Groups ref.Range
	// Parts is the inherited state, over disjoint ranges within Groups.
	// It is empty for a fresh store.
	Parts []ref.Part
	// Replayed says that the delegate holds the logs of Parts too.
	Replayed bool
	// Storage holds the logs of Parts, and what Objects stores. Without it the log is never folded.
	Storage storage.Storage
	// Objects stores new segments. If it is nil no log is kept, and Cut fails.
	Objects Objects
	// Budget bounds memory. The backend joins it until Close.
	Budget *statebackend.Budget
	// WriteTimeout limits a write's wait for background work. The default is 6 minutes.
	WriteTimeout time.Duration
	// Logger is told of failed uploads and faults. The default discards them.
	Logger *slog.Logger
	// OnSeal, if set, is called on any goroutine after a segment with new changes
	// is sealed. It must not block, or call the backend.
	OnSeal func()
}

// coveringParts checks the configuration, and returns its parts in order with
// empty ones for the groups that inherit nothing.
func (c *Config) coveringParts() ([]ref.Part, error) {
	switch {
	case c.Delegate == nil || c.Budget == nil:
		return nil, errors.New("a delegate and a budget are required")
	case c.Groups.Len() == 0 || c.Groups.Start < 0 || c.Groups.End > statebackend.MaxKeyGroups:
		return nil, fmt.Errorf("%v is not a range of key groups", c.Groups)
	}
	var parts []ref.Part
	next := c.Groups.Start
	fillTo := func(group int) {
		if next < group {
			parts = append(parts, ref.Part{Groups: ref.Range{Start: next, End: group}})
		}
	}
	byStart := func(a, b ref.Part) int { return cmp.Compare(a.Groups.Start, b.Groups.Start) }
	for _, part := range slices.SortedFunc(slices.Values(c.Parts), byStart) {
		if part.Groups.Len() == 0 || part.Groups.Start < next || part.Groups.End > c.Groups.End {
			return nil, fmt.Errorf("part %v is empty, overlaps another or lies outside %v", part.Groups, c.Groups)
		}
		if len(part.Log) > 0 && c.Storage == nil {
			return nil, errors.New("a storage is required to replay a log")
		}
		want := ref.Part{Base: part.Base}.End()
		for i, s := range part.Log {
			if s.Position != want+ref.Position(i) {
				return nil, &ref.DamageError{Object: s.Object.Name, Err: fmt.Errorf("the log has it at position %d, not %d", s.Position, want+ref.Position(i))}
			}
		}
		fillTo(part.Groups.Start)
		parts, next = append(parts, part), part.Groups.End
	}
	fillTo(c.Groups.End)
	return parts, nil
}
