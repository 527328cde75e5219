package table

import (
	"bytes"
	"slices"

	"github.com/cairn-state/cairn/statebackend"
)

// Loaded gathers members from the delegate, for Cover. The zero value is empty.
type Loaded struct {
	data    []byte
	members []member
	bound   []byte
}

// Add copies a member.
func (l *Loaded) Add(name, value []byte) {
	if size := len(name) + len(value); len(l.data)+size > cap(l.data) {
		l.data = make([]byte, 0, max(size, min(2*cap(l.data)+minPage, 4*maxPage))) // the earlier ones stay where they are
	}
	start := len(l.data)
	l.data = append(append(l.data, name...), value...)
	l.members = append(l.members, member{l.data[start:][:len(name)], cell{value: l.data[start+len(name):]}})
}

// Len returns the number of members.
func (l *Loaded) Len() int { return len(l.members) }

// Stop narrows a gap to what has been loaded of it, given the name that comes next.
// The new bound is lent until Cover.
func (l *Loaded) Stop(gap *statebackend.Span, next []byte) {
	if gap.Reverse {
		l.bound = append(append(l.bound[:0], next...), 0)
		gap.Lower = l.bound
		return
	}
	if n := len(l.members); n > 0 {
		next = between(l.members[n-1].name, next)
	}
	l.bound = append(l.bound[:0], next...)
	gap.Upper = l.bound
}

func (l *Loaded) reset() {
	clear(l.members)
	if l.data, l.members = l.data[:0], l.members[:0]; cap(l.data) > 4*maxPage {
		l.data = nil
	}
}

// Cover takes all that the delegate has in a span, which must lie within a gap that Scan
// has returned since the table last changed. The members are in the span's order. It empties loaded.
func (t *Table) Cover(key []byte, span statebackend.Span, loaded *Loaded) {
	defer loaded.reset()
	if span.Reverse {
		slices.Reverse(loaded.members)
	}
	s := t.shardOf(key)
	var r row
	r.at(t, s, t.openRow(s, key, hashOf(key), 0))
	if r.fences == nil && span.Upper == nil && len(loaded.members) == 0 {
		s.filter.futile++
	}
	i := r.locate(span.Lower)
	p := r.page(i)
	first, _ := p.search(span.Lower)
	end := p.length()
	if span.Upper != nil {
		end, _ = p.search(span.Upper)
	}

	// Where both have a member, the table's is the newer.
	all, next := p.appendTo(t.members[:0], 0, first), first
	for _, m := range loaded.members {
		order := 1
		for ; next < end; next++ {
			if order = compare(p.name(next), m.name); order >= 0 {
				break
			}
			all = p.appendTo(all, next, next+1)
		}
		if order != 0 {
			all = append(all, m)
		}
	}
	all = p.appendTo(all, next, p.length())
	t.members, end = all, len(all)-(p.length()-end)

	stretches := make([]stretch, 0, 3)
	if !bytes.Equal(span.Lower, r.bound(i)) {
		stretches = append(stretches, stretch{lower: r.bound(i), complete: p.has(complete), members: all[:first]})
	}
	covered := stretch{lower: span.Lower, complete: true, members: all[first:end]}
	covered.dropAbsences(s.applied)
	stretches = append(stretches, covered)
	if !bytes.Equal(span.Upper, r.bound(i+1)) {
		stretches = append(stretches, stretch{lower: span.Upper, complete: p.has(complete), members: all[end:]})
	}
	r.rewrite(i, stretches...)
}
