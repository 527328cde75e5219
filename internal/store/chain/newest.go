package chain

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

const (
	// maxSurveys bounds how often a reader starts over because a live owner moved on.
	maxSurveys = 1000
	// surveysToBeSure is how many in a row must fail alike for that to be damage, and not a race.
	surveysToBeSure = 3
)

// ErrEmpty means that the location has no record, and that none has been deleted.
var ErrEmpty = errors.New("there is no head record")

// Record is one stored record.
type Record struct {
	Link
	Data []byte
}

// survey is the outcome of one look at the chain.
type survey struct {
	// highest is the highest record that was read, and newest says that it is the real end of the chain.
	highest Record
	newest  bool
	// damage is why the newest record cannot be decoded.
	damage error
	// trace is what a survey that found no newest record saw.
	trace trace
}

type trace struct {
	listed, read, scanned uint64
	marked                bool
}

// Newest returns a record that was the newest at some time during the call. It looks
// first at the number near, unless that is 0. With a *ref.DamageError it returns the
// highest record that is left, or else a number that no lost one had; see Resume.
func (c Chain) Newest(ctx context.Context, near uint64) (Record, error) {
	var last trace
	alike := 0
	for range maxSurveys {
		s, err := c.survey(ctx, near)
		switch {
		case err != nil:
			return Record{}, err
		case s.newest:
			return s.highest, s.damage
		case !s.trace.marked && s.trace.listed == 0 && s.trace.read == 0:
			return Record{}, ErrEmpty
		case s.trace != last:
			alike = 0
		}
		if alike++; alike == surveysToBeSure {
			return c.lost(s)
		}
		last, near = s.trace, 0
	}
	return Record{}, fmt.Errorf("the head records of %s vanish faster than they can be read", c.Store.Location())
}

func (c Chain) lost(s survey) (Record, error) {
	if s.highest.Number == 0 {
		return Record{Link: Link{Number: max(s.trace.scanned, s.trace.listed)}},
			&ref.DamageError{Object: Prefix, Err: fmt.Errorf("%s has lost its head records", c.Store.Location())}
	}
	return s.highest, &ref.DamageError{Object: Prefix, Err: fmt.Errorf("%s has lost the record before or after %s", c.Store.Location(), Name(s.highest.Number))}
}

// survey tries near, then the highest listed number, and then every number that the marks leave possible.
func (c Chain) survey(ctx context.Context, near uint64) (s survey, err error) {
	if err = c.climb(ctx, &s, near); err != nil || s.newest {
		return s, err
	}
	listed, err := c.list(ctx)
	if err != nil {
		return s, err
	}
	if len(listed) > 0 {
		s.trace.listed = listed[len(listed)-1]
	}
	if err = c.climb(ctx, &s, s.trace.listed); err != nil || s.newest {
		return s, err
	}
	// In this order, two absences prove that there has never been a record.
	if err = c.climb(ctx, &s, 1); err != nil || s.newest {
		return s, err
	}
	mark, marked, err := highestMark(ctx, c.Store)
	if s.trace.marked = marked; !marked {
		return s, err
	}
	// Deletes move the same way as this scan, so it cannot step over the records that are left.
	for s.trace.scanned = mark * markEvery; s.trace.scanned < (mark+2)*markEvery && err == nil && !s.newest; {
		s.trace.scanned++
		err = c.climb(ctx, &s, s.trace.scanned)
	}
	return s, err
}

// climb reads from a number upwards until a name is free, and sees whether the last record is real.
func (c Chain) climb(ctx context.Context, s *survey, number uint64) error {
	if number == 0 {
		return nil
	}
	var top Record
	for doubted := false; ; {
		data, err := objects.ReadRecord(ctx, c.Store, Name(number))
		if err == nil {
			top, doubted = Record{LinkTo(number, data), data}, false
			if number++; top.Number >= s.highest.Number {
				s.highest, s.trace.read = top, top.Number
			}
			continue
		}
		if !errors.Is(err, storage.ErrNotFound) || top.Number == 0 || doubted {
			return unlessAbsent(err)
		}
		witness, damage := c.Follows(top.Number, top.Data)
		if isDamage(damage) {
			witness = top.Link
		} else if damage != nil {
			return damage
		}
		stands, err := c.stands(ctx, witness)
		if err != nil || stands {
			s.highest, s.newest, s.damage = top, stands, damage
			return err
		}
		doubted = true // the owner may just have moved on, so the next name gets a second look
	}
}

// list returns the numbers in a listing, in rising order.
func (c Chain) list(ctx context.Context) ([]uint64, error) {
	entries, err := c.Store.List(ctx, Prefix)
	if err != nil {
		return nil, fmt.Errorf("list the head records of %s: %w", c.Store.Location(), err)
	}
	var numbers []uint64
	for _, entry := range entries {
		if number, ours := parseName(entry.Name); ours {
			numbers = append(numbers, number)
		}
	}
	return numbers, nil
}

// Resume lets a chain that has lost its end go on, by storing an empty record, which
// Link{Number: number} identifies. Until one follows it, the chain reads as damaged.
func (c Chain) Resume(ctx context.Context, number uint64) error {
	err := objects.CreateRecord(ctx, c.Store, Name(number), nil)
	if errors.Is(err, storage.ErrExists) {
		err = fmt.Errorf("%s has appeared: %w", Name(number), ErrBehind)
	}
	return err
}

// CheckListed gives ErrBehind if a listing shows a record above number. It is for a record
// whose predecessor proves less than usual: it is damaged, of the first format, or absent.
func (c Chain) CheckListed(ctx context.Context, number uint64) error {
	listed, err := c.list(ctx)
	if n := len(listed); n > 0 && listed[n-1] > number {
		return fmt.Errorf("%s is listed: %w", Name(listed[n-1]), ErrBehind)
	}
	return err
}
