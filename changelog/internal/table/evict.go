package table

import "slices"

// Trim works towards a size of at most limit, and clears out garbage. It looks at
// about effort bytes, and reports whether that was too few. Dirty cells stay, whatever the limit.
//
// It takes the chunks in turn, as the hand of a clock. While memory is short it evicts
// what has not been read since the last turn. A chunk with much garbage is
// emptied and freed; the entries of any other stay where they are.
func (t *Table) Trim(limit, effort int) (unfinished bool) {
	a := &t.arena
	t.reviewRepeats(limit)
	for i := range t.shards {
		effort -= t.reviewSeating(&t.shards[i], limit, effort)
		if f := &t.shards[i].filter; len(f.words) > t.filterSize {
			t.overhead += f.resize(t.arena.Random, t.filterSize)
		}
	}
	for ; len(t.unpruned) > 0 && effort > 0; t.unpruned = t.unpruned[1:] {
		effort -= t.prune(t.unpruned[0])
	}
	const laps = maxHeat + 1
	// A whole lap of chunks that it must pass by would only be repeated.
	for turns, passed := laps*a.queued, 0; turns > 0 && passed < a.queued; turns-- {
		if t.Size() <= limit && a.garbage <= max((a.size-a.seats)/2, a.maxChunk) {
			return false
		} else if effort <= 0 {
			return true
		}
		number := a.dequeue()
		looked, freed := t.trimChunk(number, limit)
		if effort -= looked + minChunk; !freed {
			a.enqueue(number)
		}
		if passed++; looked > 0 || freed {
			passed = 0
		}
	}
	return false
}

// IsFarOver reports whether the table is not merely waiting for its next Trim.
func (t *Table) IsFarOver(limit int) bool { return t.Size() > limit+limit/16 }

// prune clears away what the applied deletes have left in a chunk, which may have gone since.
func (t *Table) prune(number int) (looked int) {
	c := &t.arena.chunks.values[number]
	s, looked := &t.shards[c.shard], min(len(c.data), maxChunk)
	t.arena.eachEntry(number, func(at spot) {
		if w := at.word(); w.is(absent) {
			t.evict(s, at)
		} else if w.is(paged) && at.has(complete) && (at.length() == 0 || at.has(absences)) {
			var r row
			i := r.around(t, s, at.entry)
			if p := r.page(i); p.hasCleanAbsence(s.applied) {
				t.members = p.appendTo(t.members[:0], 0, p.length())
				rest := stretch{lower: r.bound(i), complete: true, members: t.members}
				rest.dropAbsences(s.applied)
				r.rewrite(i, rest)
			} else if p.length() == 0 {
				r.tidy(i)
			}
		}
	})
	return looked
}

func (t *Table) trimChunk(number, limit int) (looked int, freed bool) {
	a := &t.arena
	c := a.chunks.values[number]
	s := &t.shards[c.shard]
	if c.seats || c.frozenUntil > s.applied || number == t.lent.chunk() {
		return 0, false
	}
	// Far over the limit, entries are being read faster than the clock can cool them.
	if urgent := t.IsFarOver(limit); t.Size() > limit && t.Live() > limit/5*4 && (c.dirtyAt != s.applied || urgent) {
		t.sweep(s, number, urgent)
		c, looked = a.chunks.values[number], min(len(c.data), maxChunk)
	}
	if oversized := int(c.size) > a.maxChunk && !c.alone; !a.isWorthEmptying(&c) && !oversized {
		return looked, false
	}
	if i := slices.Index(s.heads[:], number); i >= 0 {
		s.heads[i] = 0
	}
	a.eachEntry(number, func(at spot) { t.relocate(s, at) })
	a.dropChunk(number)
	return looked + len(c.data) - int(c.garbage), true
}

// sweep cools the entries of a chunk, and evicts those that are cold.
func (t *Table) sweep(s *shard, number int, urgent bool) {
	again := slices.Contains(s.heads[:], number)
	ahead := scout{s: s, data: t.arena.chunks.values[number].data}
	t.arena.eachEntry(number, func(at spot) {
		if ahead.pass(at.addr.offset()); at.cool() && !urgent {
			again = true
		} else if t.evict(s, at); !at.has(dead) && at.word().stamp() < s.applied {
			again = true
		}
	})
	if !again {
		t.arena.chunks.values[number].dirtyAt = s.applied
	}
}

// evict drops the clean cells of an entry.
func (t *Table) evict(s *shard, at spot) {
	w, applied := at.word(), s.applied
	switch {
	case w.is(paged):
		if w.stamp() < applied || at.has(mixed) && !at.has(pinned) {
			t.evictMembers(s, pageOf(at.entry))
		}
	case w.stamp() >= applied:
	case w.is(grave):
		t.kill(s, at)
	default:
		if at.hash = hashOf(at.key()); w.is(absent) {
			t.remove(s, at)
		} else {
			t.forget(s, at)
		}
	}
}

func (t *Table) evictMembers(s *shard, p page) {
	kept, applied := t.members[:0], s.applied
	// whole stays set if the delegate has none of what goes.
	whole := p.has(complete)
	// Of a clean page nothing is kept, so its members matter only for whole.
	for i := 0; i < p.length() && (whole || p.word().stamp() >= applied); i++ {
		if name, value, w := p.read(i); w.stamp() >= applied {
			kept = append(kept, member{name, cell{value, w}})
		} else if w.present() {
			whole = false
		}
	}
	if t.members = kept; len(kept) > 0 && len(kept) == p.length() {
		clear(kept)
		return
	}
	var r row
	switch i := r.around(t, s, p.entry); {
	case len(kept) > 0:
		r.rewrite(i, stretch{lower: r.bound(i), complete: whole, members: kept})
	case r.fences == nil && whole:
		t.remove(s, r.first)
	case r.fences == nil:
		t.forget(s, r.first)
	case p.length() > 0 || p.has(complete):
		r.rewrite(i, stretch{lower: r.bound(i)})
	}
}

// relocate moves an entry out of a chunk that is about to be freed, unless it is of no more use.
func (t *Table) relocate(s *shard, at spot) {
	w := at.word()
	switch {
	case w.is(paged):
		var r row
		i := r.around(t, s, at.entry)
		p := r.page(i)
		if r.move(i, min(p.room(), r.roomFor(p.used(), p.length()))); p.length() == 0 {
			r.tidy(i)
		}
	case !w.is(grave):
		at.hash = hashOf(at.key())
		t.movePoint(s, at, t.alloc(s, at.key(), at.size()))
	default:
		if w.stamp() >= s.frozen {
			t.stamp(s, t.alloc(s, at.key(), at.size()), w)
		}
		t.kill(s, at)
	}
}
