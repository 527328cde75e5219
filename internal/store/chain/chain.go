// Package chain keeps a location's consecutively numbered head records. It adds
// the next one, finds the newest, and deletes the old ones.
//
// Of two writers of one number only one succeeds. But a deleted record frees its
// name, and a writer who is far behind can fill it with a stray. Two rules tell a
// stray from the real record, by reads of single names:
//
//  1. Each record names the one that it follows, which its writer knew to be real.
//  2. Real records are deleted oldest first, and the newest two are kept.
//
// So while a record's predecessor stands, its own name has never been freed. The
// first record has no predecessor. It is real while mark 0 is absent, which is
// created before any delete and stays for good.
//
// A listing only suggests where to look, since it is no snapshot.
package chain

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// Prefix begins the name of every record.
const Prefix = "heads/"

// tailSize covers the checksum with which a record ends.
const tailSize = 8

// ErrBehind is wrapped by the error for a record that is not, or no longer, at the end of the chain.
var ErrBehind = errors.New("a later head record exists")

// Link identifies one record, and not only its name. No two writes may have the
// same bytes, or a late one could stand in for a record that has been deleted.
// The zero Link is what the first record follows.
type Link struct {
	Number uint64         `cbor:"1,keyasint"`
	Size   int64          `cbor:"2,keyasint"`
	Tail   [tailSize]byte `cbor:"3,keyasint"`
}

// LinkTo returns the link to a record.
func LinkTo(number uint64, record []byte) Link {
	link := Link{Number: number, Size: int64(len(record))}
	copy(link.Tail[:], record[max(0, len(record)-tailSize):])
	return link
}

// Chain is the records of one location. Any goroutine may call it.
type Chain struct {
	Store storage.Storage
	// Follows returns the link that a record holds. For a damaged record the error is a *ref.DamageError.
	Follows func(number uint64, record []byte) (Link, error)
}

// Name returns the name of a record.
func Name(number uint64) string { return fmt.Sprintf("%s%020d", Prefix, number) }

// parseName reports false for a name that is not Cairn's, and for the barrier.
func parseName(name string) (uint64, bool) {
	number, err := strconv.ParseUint(strings.TrimPrefix(name, Prefix), 10, 64)
	return number, err == nil && Name(number) == name && name != barrierName
}

// Append creates the record that comes after follows, and returns the real record
// of that number: this one, or whichever took the name first. If the name may have
// been a freed one, the error wraps ErrBehind. After any other, record may yet land.
func (c Chain) Append(ctx context.Context, follows Link, record []byte) (occupant []byte, err error) {
	name := Name(follows.Number + 1)
	if err = objects.CreateRecord(ctx, c.Store, name, record); errors.Is(err, storage.ErrExists) {
		if record, err = objects.ReadRecord(ctx, c.Store, name); errors.Is(err, storage.ErrNotFound) {
			return nil, fmt.Errorf("%s has come and gone: %w", name, ErrBehind)
		}
	}
	if err != nil {
		return nil, err
	}
	if stands, err := c.stands(ctx, follows); err != nil {
		return nil, err
	} else if !stands {
		return nil, fmt.Errorf("the record before %s is gone: %w", name, ErrBehind)
	}
	return record, nil
}

// IsNewest reports whether nothing has followed a real record. It makes two small reads.
func (c Chain) IsNewest(ctx context.Context, link Link) (bool, error) {
	if followed, err := exists(ctx, c.Store, Name(link.Number+1)); followed || err != nil {
		return false, err
	}
	return c.stands(ctx, link)
}

// stands reports whether a real record is still stored, so that no later name has been freed.
func (c Chain) stands(ctx context.Context, link Link) (bool, error) {
	if link.Number == 0 {
		trimmed, err := exists(ctx, c.Store, markName(0))
		return !trimmed && err == nil, err
	}
	name := Name(link.Number)
	tail, err := objects.ReadRange(ctx, c.Store, name, max(0, link.Size-tailSize), tailSize+1)
	if err == nil && int64(len(tail)) == min(link.Size, tailSize) && LinkTo(0, tail).Tail == link.Tail {
		return true, nil
	}
	var record []byte
	if err == nil {
		record, err = objects.ReadRecord(ctx, c.Store, name)
	}
	if err != nil {
		return false, unlessAbsent(err)
	}
	// Nobody writes a damaged record, so it is the real one. A sound one with other bytes is a stray.
	_, err = c.Follows(link.Number, record)
	return isDamage(err), nil
}

func exists(ctx context.Context, store storage.Storage, name string) (bool, error) {
	_, err := objects.ReadRange(ctx, store, name, 0, 1)
	return err == nil, unlessAbsent(err)
}

func unlessAbsent(err error) error {
	if errors.Is(err, storage.ErrNotFound) {
		return nil
	}
	return err
}

func isDamage(err error) bool {
	_, damage := errors.AsType[*ref.DamageError](err)
	return damage
}
