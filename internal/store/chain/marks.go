package chain

import (
	"context"
	"errors"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// Mark m says that the records up to m*markEvery are gone. Beside a busy owner, a
// slow listing misses every record every time, and the marks then lead to them by name.
const (
	markPrefix = "marks/"
	markEvery  = 32
)

var (
	markFormat = wire.Format[struct{}]{Magic: "CAIRNMRK", Version: 1}
	// The barrier is a head record that the first release takes for the newest, and cannot read.
	barrierFormat = wire.Format[struct{}]{Magic: "CAIRNHED", Version: 2}
	barrierName   = Name(math.MaxUint64)
)

func markName(mark uint64) string { return markPrefix + strconv.FormatUint(mark, 10) }

func parseMarkName(name string) (uint64, bool) {
	mark, err := strconv.ParseUint(strings.TrimPrefix(name, markPrefix), 10, 64)
	return mark, err == nil && markName(mark) == name
}

// pathTo returns, in rising order, the marks by which highestMark finds this one: 0, the
// powers of two, and its own leading bits. A mark that leaves the path never comes back.
func pathTo(mark uint64) []uint64 {
	path := []uint64{0}
	for bit := range bits.Len64(mark) {
		path = append(path, 1<<bit, mark>>bit<<bit)
	}
	slices.Sort(path)
	return slices.Compact(path)
}

// highestMark may give too low a mark while new ones are made. It reports false if there is none.
func highestMark(ctx context.Context, store storage.Storage) (mark uint64, marked bool, err error) {
	if marked, err = exists(ctx, store, markName(0)); !marked {
		return 0, false, err
	}
	for next, found := uint64(1), true; found && next != 0; next *= 2 {
		if found, err = exists(ctx, store, markName(next)); found {
			mark = next
		}
	}
	for step := mark / 2; step > 0 && err == nil; step /= 2 {
		var found bool
		if found, err = exists(ctx, store, markName(mark+step)); found {
			mark += step
		}
	}
	return mark, true, err
}

// ensure creates one of the objects whose name is all that they say, unless it is there.
func ensure(ctx context.Context, store storage.Storage, name string, format wire.Format[struct{}]) error {
	record, err := format.Encode(&struct{}{})
	if err == nil {
		err = objects.CreateRecord(ctx, store, name, record)
	}
	if errors.Is(err, storage.ErrExists) {
		return nil
	}
	return err
}

// BarFirstRelease shuts the processes of the first release out for good. They trust the
// highest name in a listing, and this one never changes, so no listing misses it.
func (c Chain) BarFirstRelease(ctx context.Context) error {
	return ensure(ctx, c.Store, barrierName, barrierFormat)
}

// Check returns the damage to the objects that the newest record rests on, but for that record itself.
func (c Chain) Check(ctx context.Context, newest uint64) (damaged []*ref.DamageError, err error) {
	entries, err := c.Store.List(ctx, markPrefix)
	if err != nil {
		return nil, err
	}
	decodeMark := func(record []byte) error { return markFormat.Decode(record, new(struct{})) }
	check := func(name string, decode func([]byte) error) {
		record, readErr := objects.ReadRecord(ctx, c.Store, name)
		if err = errors.Join(err, unlessAbsent(readErr)); readErr != nil {
			return
		}
		if cause := decode(record); errors.Is(cause, ref.ErrNewerFormat) {
			err = errors.Join(err, objects.Unreadable(name, cause))
		} else if cause != nil {
			damage, ok := errors.AsType[*ref.DamageError](cause)
			if !ok {
				damage = &ref.DamageError{Object: name, Err: cause}
			}
			damaged = append(damaged, damage)
		}
	}
	for _, entry := range entries {
		if _, ours := parseMarkName(entry.Name); ours {
			check(entry.Name, decodeMark)
		}
	}
	check(Name(newest-1), func(record []byte) error {
		_, err := c.Follows(newest-1, record)
		return err
	})
	return damaged, err
}
