package chain

import (
	"context"
	"slices"
)

// Trim deletes the records before the newest two, and returns the floor: the number below
// which all real records are gone. newest must be real. floor is what the last call returned,
// even with an error, or 0 at first. Several owners, former ones too, may trim at once.
func (c Chain) Trim(ctx context.Context, floor, newest uint64) (uint64, error) {
	if newest < 2 {
		return floor, nil
	}
	if floor == 0 {
		var err error
		if floor, err = c.findFloor(ctx, newest); err != nil {
			return 0, err
		}
	}
	for ; floor < newest-1; floor++ {
		// One name to a request, since a store may delete a batch in any order, or in part.
		if err := c.Store.Delete(ctx, Name(floor)); err != nil {
			return floor, err
		}
		if floor%markEvery == 0 {
			if err := c.advanceMark(ctx, floor/markEvery); err != nil {
				return floor, err
			}
		}
	}
	return floor, nil
}

// findFloor walks down to a free name, below which nothing real is left, and makes the marks for it.
func (c Chain) findFloor(ctx context.Context, newest uint64) (uint64, error) {
	floor := newest - 1
	for ; floor > 1; floor-- {
		if found, err := exists(ctx, c.Store, Name(floor-1)); err != nil {
			return 0, err
		} else if !found {
			break
		}
	}
	for _, mark := range pathTo((floor - 1) / markEvery) {
		if err := ensure(ctx, c.Store, markName(mark), markFormat); err != nil {
			return 0, err
		}
	}
	return floor, nil
}

func (c Chain) advanceMark(ctx context.Context, mark uint64) error {
	if err := ensure(ctx, c.Store, markName(mark), markFormat); err != nil {
		return err
	}
	var passed []string
	for _, earlier := range pathTo(mark - 1) {
		if !slices.Contains(pathTo(mark), earlier) {
			passed = append(passed, markName(earlier))
		}
	}
	if len(passed) == 0 {
		return nil
	}
	return c.Store.Delete(ctx, passed...)
}

// Listed are the prefixes under which IsStray can be true.
var Listed = []string{Prefix, markPrefix}

// IsStray reports whether name is a record or mark that a chain trimmed to floor does not
// need, such as one that landed late. Those may be deleted in any order.
func IsStray(name string, floor uint64) bool {
	if number, ours := parseName(name); ours {
		return number < floor
	}
	mark, ours := parseMarkName(name)
	highest := (max(floor, 1) - 1) / markEvery
	return ours && mark < highest && !slices.Contains(pathTo(highest), mark)
}
