// Package delegatecheck holds the checks of input that every delegate makes,
// so that all of them refuse the same things in the same words.
package delegatecheck

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// Config refuses a range that cannot exist, and bases that overlap or lie outside it.
func Config(config statebackend.Config) error {
	owned := config.Groups
	if owned.Start < 0 || owned.Len() == 0 || owned.End > statebackend.MaxKeyGroups {
		return fmt.Errorf("%v is not a range of key groups", owned)
	}
	for i, base := range config.Bases {
		if base.Groups.Len() == 0 || base.Groups.Intersect(owned) != base.Groups {
			return fmt.Errorf("a base's key groups %v are not within %v", base.Groups, owned)
		}
		for _, earlier := range config.Bases[:i] {
			if earlier.Groups.Intersect(base.Groups).Len() > 0 {
				return fmt.Errorf("two bases overlap: key groups %v and %v", earlier.Groups, base.Groups)
			}
		}
	}
	return nil
}

// Span refuses a span that lacks a bound, and reports whether it can hold a key.
func Span(span statebackend.Span) (nonEmpty bool, err error) {
	if span.Lower == nil || span.Upper == nil {
		return false, errors.New("a scan of a delegate needs both bounds")
	}
	return bytes.Compare(span.Lower, span.Upper) < 0, nil
}

// Batch checks the changes of one batch, in turn.
type Batch struct {
	// Groups is the range that the delegate owns.
	Groups   ref.Range
	previous []byte
}

// Next refuses a change that is too large, out of order, or another task's.
func (b *Batch) Next(change statebackend.Change) error {
	key := change.Key
	switch {
	case len(key) < bytekey.HeaderSize:
		return fmt.Errorf("key %x is shorter than its header", key)
	case bytekey.StateOf(key).Shape() > statebackend.Queue:
		return fmt.Errorf("key %.64x has an unknown shape", key)
	case len(key) > statebackend.MaxKeySize:
		return fmt.Errorf("a key of %d bytes is %w: the limit is %d", len(key), statebackend.ErrTooLarge, statebackend.MaxKeySize)
	case len(change.Value) > statebackend.MaxValueSize:
		return fmt.Errorf("a value of %d bytes is %w: the limit is %d", len(change.Value), statebackend.ErrTooLarge, statebackend.MaxValueSize)
	case !b.Groups.Contains(bytekey.GroupOf(key)):
		return fmt.Errorf("key group %d is outside %v: %w", bytekey.GroupOf(key), b.Groups, statebackend.ErrWrongTask)
	case bytes.Compare(b.previous, key) >= 0:
		return fmt.Errorf("keys are not in ascending order: %.64x follows %.64x", key, b.previous)
	}
	b.previous = append(b.previous[:0], key...)
	return nil
}
