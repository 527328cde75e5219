package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/storage"
)

// headOutcome is what a writer knows after trying to create a head record.
type headOutcome uint8

const (
	// headCommitted: the record is stored, and was then seen to be the highest.
	headCommitted headOutcome = iota + 1
	// headUnknown: the record may be stored, now or later.
	headUnknown
	// headOvertaken: an earlier try of ours, whose outcome was unknown, holds the number.
	headOvertaken
	// headFenced: somebody else owns the location.
	headFenced
)

type headResult struct {
	outcome headOutcome
	// superseded names the lower records, after headCommitted.
	superseded []string
	err        error
}

// commitHead is the commit point of checkpoints and of takeovers alike.
func commitHead(ctx context.Context, store storage.Storage, head *Head) headResult {
	record, err := headFormat.Encode(head)
	if err != nil {
		return headResult{outcome: headUnknown, err: err}
	}
	// A store that retries can lose the reply to its first try, so a taken name may be our own doing.
	if err := createRecord(ctx, store, head.Name(), record); errors.Is(err, storage.ErrExists) {
		if result := inspectOccupant(ctx, store, head, record); result.outcome != headCommitted {
			return result
		}
	} else if err != nil {
		return headResult{outcome: headUnknown, err: err}
	}

	// Old records are deleted, so the name may have been free because a successor is far ahead.
	numbers, err := listHeads(ctx, store)
	if err != nil {
		return headResult{outcome: headUnknown, err: err}
	}
	result := headResult{outcome: headCommitted}
	for _, number := range numbers {
		if number > head.Number {
			return fencedAt(store, number)
		}
		if number < head.Number {
			result.superseded = append(result.superseded, headName(number))
		}
	}
	return result
}

// inspectOccupant finds out whose record holds the number that head wanted.
func inspectOccupant(ctx context.Context, store storage.Storage, head *Head, record []byte) headResult {
	occupant, err := readRecord(ctx, store, head.Name())
	switch {
	case errors.Is(err, storage.ErrNotFound):
		return fencedAt(store, head.Number) // only a successor would have deleted it
	case err != nil:
		return headResult{outcome: headUnknown, err: err}
	case bytes.Equal(occupant, record):
		return headResult{outcome: headCommitted}
	}
	if other, err := decodeHead(occupant); err == nil && other.Token == head.Token {
		return headResult{outcome: headOvertaken}
	}
	return fencedAt(store, head.Number)
}

func fencedAt(store storage.Storage, number uint64) headResult {
	return headResult{outcome: headFenced, err: fmt.Errorf("%w: it wrote %s in %s", ErrFenced, headName(number), store.Location())}
}
