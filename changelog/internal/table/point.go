package table

func pointCell(s *shard, at spot) cell {
	if at.entry == nil {
		return missing(!s.filter.mayHold(at.hash))
	}
	return cell{at.value(), at.word()}
}

func (t *Table) writePoint(s *shard, w *queuedWrite) {
	at := t.findPoint(s, w.key, w.rowHash())
	if next, changed := t.record(s, pointCell(s, at), w.key, w.value, w.deleted); changed {
		t.setPoint(s, at, w.key, next)
	}
}

func (t *Table) setPoint(s *shard, at spot, key []byte, c cell) {
	if c.is(unknown) {
		t.remove(s, at)
		return
	}
	size := entrySize(len(key), len(c.value))
	if at.entry == nil || !at.suits(size) || t.isFrozen(s, at.addr) {
		at = t.replace(s, at, t.alloc(s, key, size))
		s.seats.count(size, +1)
	}
	at.setLength(len(c.value))
	copy(at.value(), c.value)
	t.stamp(s, at, c.word)
}

// movePoint copies a point to a new entry with its key.
func (t *Table) movePoint(s *shard, from, to spot) spot {
	w := from.word()
	to = t.replace(s, from, to)
	s.seats.count(to.size(), +1)
	to.setLength(from.length())
	copy(to.value(), from.value())
	t.stamp(s, to, w)
	return to
}
