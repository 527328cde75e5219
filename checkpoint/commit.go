package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/storage"
)

// headOutcome is what a writer knows after trying to create a head record.
type headOutcome uint8

const (
	// headCommitted: the record is stored, and is the real one of its number.
	headCommitted headOutcome = iota + 1
	// headUnknown: the record may be stored, now or later.
	headUnknown
	// headOvertaken: an earlier try of ours, whose outcome was unknown, is the real record of that number.
	headOvertaken
	// headFenced: somebody else owns the location.
	headFenced
)

type headResult struct {
	outcome headOutcome
	// link is what the next record must follow, after headCommitted and headOvertaken.
	link chain.Link
	err  error
}

// commitHead is the commit point of checkpoints and of takeovers alike. It lists nothing.
func commitHead(ctx context.Context, store storage.Storage, head *Head) headResult {
	record, err := head.encode()
	if err == nil {
		err = head.shelve(ctx, store)
	}
	var occupant []byte
	if err == nil {
		occupant, err = Chain(store).Append(ctx, head.Follows, record)
	}
	if err != nil {
		return failedCommit(err)
	}
	link := chain.LinkTo(head.Number, occupant)
	if bytes.Equal(occupant, record) {
		return headResult{outcome: headCommitted, link: link}
	}
	if other, err := decodeHead(head.Number, occupant); err == nil && other.Token == head.Token {
		return headResult{outcome: headOvertaken, link: link}
	}
	return headResult{outcome: headFenced, err: fmt.Errorf("%w: it wrote %s in %s", ErrFenced, head.Name(), store.Location())}
}

func failedCommit(err error) headResult {
	if errors.Is(err, chain.ErrBehind) {
		return headResult{outcome: headFenced, err: fmt.Errorf("%w: %w", ErrFenced, err)}
	}
	return headResult{outcome: headUnknown, err: err}
}

// committed records that the head is stored, with its shelf.
func (h *Head) committed(link chain.Link) { h.Link, h.Shelf.stored = link, h.Shelf.End }
