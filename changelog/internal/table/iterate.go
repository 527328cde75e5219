package table

import "github.com/cairn-state/cairn/statebackend"

// Item is a key that the table knows.
type Item struct {
	Key, Value []byte
	Absent     bool
}

// Members iterates over a row, until the table changes. Its keys are the members' names.
type Members struct {
	Item
	steps *uint64
	span  statebackend.Span
	page  page
	// at is the next member's offset, or in reverse its end.
	at int
	// leaves are those still to come.
	leaves      []*leaf
	presentOnly bool
}

// Members starts it on a span of a row, whose bounds may be nil.
func (t *Table) Members(it *Members, r *Row, span statebackend.Span, presentOnly bool) {
	it.steps, it.span, it.page, it.leaves, it.presentOnly = &t.Steps, span, r.short, nil, presentOnly
	start := span.Lower
	if span.Reverse {
		start = span.Upper
	}
	if r.long != nil && len(r.long.leaves) > 0 {
		first, end := 0, len(r.long.leaves)
		if presentOnly {
			first, end = r.long.liveLeaves()
		}
		if start != nil && span.Reverse {
			end = min(end, r.long.leafOf(start)+1)
		} else if start != nil {
			first = max(first, r.long.leafOf(start))
		}
		it.leaves = r.long.leaves[first:max(first, end)]
		it.nextLeaf()
	}
	switch {
	case start != nil:
		it.at, _ = it.page.seek(start)
	case span.Reverse:
		it.at = len(it.page.data)
	default:
		it.at = 0
	}
}

func (it *Members) nextLeaf() bool {
	for len(it.leaves) > 0 {
		var l *leaf
		if last := len(it.leaves) - 1; it.span.Reverse {
			l, it.leaves = it.leaves[last], it.leaves[:last]
			it.at = len(l.data)
		} else {
			l, it.leaves, it.at = it.leaves[0], it.leaves[1:], 0
		}
		if it.page = l.page; l.present > 0 || !it.presentOnly {
			return true
		}
		*it.steps++
		if it.past(l.name(0)) {
			break
		}
	}
	it.page, it.at, it.leaves = page{}, 0, nil
	return false
}

// past reports whether a name lies beyond the far bound.
func (it *Members) past(name []byte) bool {
	if it.span.Reverse {
		return compare(name, it.span.Lower) < 0
	}
	return it.span.Upper != nil && compare(name, it.span.Upper) >= 0
}

// Next returns the next member, lent until the call after, or nil at the end.
func (it *Members) Next() *Item {
	for {
		if (it.span.Reverse && it.at == 0 || !it.span.Reverse && it.at == len(it.page.data)) && !it.nextLeaf() {
			return nil
		}
		at := it.at
		if it.span.Reverse {
			at = it.page.before(at)
		}
		name, value, end := it.page.bounds(at)
		if it.at = end; it.span.Reverse {
			it.at = at
		}
		*it.steps++
		it.Key = it.page.data[name:value:value]
		if (it.span.Reverse || it.span.Upper != nil) && it.past(it.Key) {
			return nil
		}
		if it.Absent = it.page.absent(at); !it.Absent || !it.presentOnly {
			it.Value = it.page.data[value:end:end]
			return &it.Item
		}
	}
}
