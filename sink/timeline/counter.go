package timeline

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/store/objects"
)

const (
	digitBits     = 4
	createsAtOnce = 8
)

// counter is a stored number that only rises. Reads by name tell whether it has passed
// a value, whatever listings show and however late a create lands.
//
// It is kept as marks, each of which says that a block of values is passed: "1a2" says
// so of 0x1a2, and "1xx" of 0x100 to 0x1ff. A mark is never wrong. It is deleted only
// once a larger block around it is marked, and the blocks that begin at 0 never are.
// So there are at most 16 marks for each of the counter's digits.
type counter struct {
	*Timeline
	dir string
}

// mark stands for the values that give block when their last level digits are dropped.
type mark struct {
	level int
	block uint64
}

func markOf(value uint64, level int) mark { return mark{level, value >> (digitBits * level)} }

// below reports whether all of the mark's values are lower than value.
func (m mark) below(value uint64) bool { return m.block < markOf(value, m.level).block }

// end returns the first value after the mark's.
func (m mark) end() uint64 { return (m.block + 1) << (digitBits * m.level) }

// marksFor returns the marks of a counter that stands at value.
func marksFor(value uint64) map[mark]bool {
	marks := map[mark]bool{}
	for top := markOf(value, 0); top.block > 0; top = markOf(value, top.level+1) {
		marks[mark{top.level, 0}] = true
		for block := top.block >> digitBits << digitBits; block < top.block; block++ {
			marks[mark{top.level, block}] = true
		}
	}
	return marks
}

func (c counter) name(m mark) string {
	return fmt.Sprintf("%s%x%s", c.dir, m.block, strings.Repeat("x", m.level))
}

func (c counter) parse(name string) (m mark, ok bool) {
	digits := strings.TrimRight(name, "x")
	block, err := strconv.ParseUint(strings.TrimPrefix(digits, c.dir), 16, 64)
	m = mark{len(name) - len(digits), block}
	return m, err == nil && c.name(m) == name && m.below(m.end())
}

// passed reports whether the counter is above value. It makes a read for each digit.
func (c counter) passed(ctx context.Context, value uint64) (bool, error) {
	// Small blocks come first: if one has just been deleted, a later read finds the reason.
	for m := markOf(value, 0); ; m = markOf(value, m.level+1) {
		if found, err := objects.Exists(ctx, c.store, c.name(m)); found || err != nil || m.block == 0 {
			return found, err
		}
	}
}

// raise makes the counter at least value. known has marks that are or were stored, and
// gains the new ones. It returns the names of those that are now needless, and forgets them.
func (c counter) raise(ctx context.Context, known map[mark]bool, value uint64) (needless []string, err error) {
	wanted := marksFor(value)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(createsAtOnce)
	for m := range wanted {
		if !known[m] {
			group.Go(func() error { return c.ensure(ctx, c.name(m), layoutFormat, body{}) })
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	maps.Copy(known, wanted)
	for m := range known {
		if m.below(value) && !wanted[m] {
			needless = append(needless, c.name(m))
			delete(known, m)
		}
	}
	return needless, nil
}
