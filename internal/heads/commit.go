package heads

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/sentinel"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/storage"
)

// Outcome is what a writer knows after trying to create a head record.
type Outcome uint8

const (
	// Committed means that the record is stored, and is the real one of its number.
	Committed Outcome = iota + 1
	// Unknown means that the record may be stored, now or later.
	Unknown
	// Overtaken means that an earlier try of ours, whose outcome was unknown, is the real record of that number.
	Overtaken
	// Fenced means that somebody else owns the location.
	Fenced
)

// Result is how a Commit ended.
type Result struct {
	Outcome Outcome
	// Link is what the next record must follow, after Committed and Overtaken.
	Link chain.Link
	Err  error
}

// Commit is the commit point of checkpoints and of takeovers alike. It lists nothing.
func Commit(ctx context.Context, store storage.Storage, head *Head) Result {
	record, err := head.Encode()
	if err == nil {
		err = head.shelve(ctx, store)
	}
	var occupant []byte
	if err == nil {
		occupant, err = Chain(store).Append(ctx, head.Follows, record)
	}
	if err != nil {
		return Failed(err)
	}
	link := chain.LinkTo(head.Number, occupant)
	if bytes.Equal(occupant, record) {
		return Result{Outcome: Committed, Link: link}
	}
	if other, err := Decode(head.Number, occupant); err == nil && other.Token == head.Token {
		return Result{Outcome: Overtaken, Link: link}
	}
	return Result{Outcome: Fenced, Err: fmt.Errorf("%w: it wrote %s in %s", sentinel.ErrFenced, head.Name(), store.Location())}
}

// Failed returns the result for an error on the way to a commit.
func Failed(err error) Result {
	if errors.Is(err, chain.ErrBehind) {
		return Result{Outcome: Fenced, Err: fmt.Errorf("%w: %w", sentinel.ErrFenced, err)}
	}
	return Result{Outcome: Unknown, Err: err}
}

// Stored records that the head is stored, with its shelf.
func (h *Head) Stored(link chain.Link) { h.Link, h.Shelf.stored = link, h.Shelf.End }
