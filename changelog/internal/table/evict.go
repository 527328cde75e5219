package table

import "math/bits"

// Trim works towards a size of at most limit, and clears out garbage. It looks at
// about effort bytes. Dirty cells stay, whatever the limit.
//
// Eviction is a clock: the oldest chunk is emptied, and those of its entries that
// are dirty or were read lately move to the newest.
func (t *Table) Trim(limit, effort int) {
	t.arena.maxChunk = min(maxChunk, max(minChunk, 1<<bits.Len(uint(limit/64))))
	t.reviewSeating(limit)
	const laps = 4 // enough to cool any entry
	for effort = min(effort, laps*t.Size()); effort > 0 && len(t.arena.queue) > 0; {
		wasteful := t.arena.garbage > t.arena.size/2 && t.arena.garbage > t.arena.maxChunk
		if t.Size() <= limit && !wasteful {
			break
		}
		total, force := t.arena.size, t.pressure(limit)
		if t.arena.garbage >= t.arena.size/4 {
			force = none // clearing it out may be enough
		}
		swept := t.sweepChunk(force)
		effort -= swept
		if t.Size() > limit {
			// Long rows age at the pace of the arena.
			t.long.debt += int(float64(t.long.size) * float64(swept) / float64(total))
			effort -= t.thinLongRows(limit)
		}
	}
	if slots := t.index.mask + 1; slots > minSlots && t.index.count < slots/8 {
		t.index.resize(max(minSlots, 2<<bits.Len(uint(t.index.count))))
	}
}

// pressure says which clean cells to evict.
type pressure uint8

const (
	none pressure = iota
	unread
	// all is for when entries are read faster than the clock can cool them.
	all
)

func (t *Table) pressure(limit int) pressure {
	switch size := t.Size(); {
	case size > limit+limit/16:
		return all
	case size > limit:
		return unread
	default:
		return none
	}
}

// evicts ages an entry, and reports whether its clean cells must go.
func (p pressure) evicts(e entry) bool { return p == all || p == unread && !e.cool() }

// sweepChunk empties the oldest chunk and returns its size.
func (t *Table) sweepChunk(force pressure) int {
	number, chunk := t.arena.takeOldest()
	for rest := entry(chunk); len(rest) > 0; rest = rest[rest.size():] {
		if rest.kind() == dead {
			continue
		}
		keep := t.survives(rest, force)
		if keep && rest.size() > maxChunk && rest.valueSize() > maxChunk/2 {
			t.arena.queue = append(t.arena.queue, number) // it is alone there, and costly to copy
			return minChunk
		}
		if at := t.find(rest.key()); !keep {
			t.remove(at)
		} else if rest.kind() == shortRow {
			t.move(&at, min(rest.room(), 2*rest.valueSize()))
		} else {
			t.move(&at, rest.valueSize())
		}
	}
	t.arena.dropChunk(number)
	return cap(chunk)
}

// survives ages an entry, and reports whether anything is left of it.
func (t *Table) survives(e entry, force pressure) bool {
	if e.kind() == longRow {
		return true
	}
	cold := force.evicts(e)
	if e.kind() == point {
		if t.dirty(e.stamp()) {
			return true
		}
		if e.flags()&absent != 0 {
			return !cold && !t.whole
		}
		t.whole = t.whole && !cold
		return !cold
	}
	p := e.page()
	p.filter(func(at int) bool {
		switch {
		case t.dirty(p.stamp(at)):
			return true
		case p.absent(at):
			return !cold && !e.has(tagComplete)
		case cold:
			t.whole = false
			e.untag(tagComplete)
		}
		return !cold
	})
	e.setPage(&p)
	return len(p.data) > 0 || !cold && !t.whole
}

// thinLongRows pays off the debt while the table is over limit, and returns the bytes it looked at.
func (t *Table) thinLongRows(limit int) (seen int) {
	s := &t.long
	s.debt = min(s.debt, s.size)
	for range s.rows {
		if s.debt <= 0 || t.Size() <= limit {
			break
		}
		s.hand = (s.hand + 1) % len(s.rows)
		r := s.rows[s.hand]
		if r == nil {
			continue
		}
		at := t.find(r.key)
		cost, clean := t.weigh(r)
		s.debt, seen = s.debt-cost, seen+cost
		if !t.pressure(limit).evicts(at.entry) {
			t.thin(r, max(pageSize, clean/2))
		} else if t.thin(r, 0); len(r.leaves) == 0 {
			t.remove(at)
			s.drop(s.hand)
		} else if len(r.leaves) == 1 && len(r.leaves[0].data) <= pageSize/2 {
			t.shorten(&at)
		}
	}
	return seen
}

// weigh returns a row's memory, and the size of its clean members that are present.
func (t *Table) weigh(r *pagedRow) (cost, clean int) {
	cost = r.cost()
	for _, l := range r.leaves {
		cost += l.cost()
		for at := 0; at < len(l.data); at = l.end(at) {
			if !l.absent(at) && !t.dirty(l.stamp(at)) {
				clean += l.end(at) - at
			}
		}
	}
	return cost, clean
}

// thin evicts a row's clean members but for the lowest allowance bytes, where a queue is read.
func (t *Table) thin(r *pagedRow, allowance int) {
	kept := r.leaves[:0]
	for _, l := range r.leaves {
		l.filter(func(at int) bool {
			if t.dirty(l.stamp(at)) {
				return true
			} else if l.absent(at) {
				return false
			} else if allowance -= l.end(at) - at; allowance >= 0 {
				return true
			}
			if r.covers(l.name(at)) {
				t.whole = false
				t.long.setFrontier(r, l.name(at), false)
			}
			return false
		})
		switch n := len(kept); {
		case len(l.data) == 0:
			t.long.freeLeaf(l)
		case n > 0 && len(kept[n-1].data)+len(l.data) <= pageSize:
			kept[n-1].data = append(kept[n-1].data, l.data...)
			t.long.freeLeaf(l)
		case cap(l.data) > max(pageSize, 2*len(l.data)):
			kept = append(kept, t.long.newLeaf(l.data, 0))
			t.long.freeLeaf(l)
		default:
			kept = append(kept, l)
		}
	}
	for _, l := range kept {
		l.recount()
	}
	r.leaves, r.emptyHead, r.emptyTail = append([]*leaf(nil), kept...), 0, 0
}
