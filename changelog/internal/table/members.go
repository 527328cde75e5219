package table

import "github.com/cairn-state/cairn/internal/format/segment"

func (t *Table) writeMember(s *shard, w *queuedWrite) {
	var m member
	m.name, m.value = w.key[w.rowSize:], w.value
	var r row
	r.at(t, s, t.openRow(s, w.row(), w.rowHash(), m.size()))
	r.write(r.locateNear(w.page, m.name), w)
}

// write makes a write in page i, which has its name.
func (r *row) write(i int, w *queuedWrite) {
	var m member
	m.name = w.key[w.rowSize:]
	t, s, p := r.t, r.s, r.page(i)
	guess := p.length() - 1
	if w.deleted {
		guess = 0 // the oldest member is the most likely to go
	}
	j, found := p.searchFrom(guess, m.name)
	old := p.cellAt(j, found)
	next, changed := t.record(s, old, w.key, w.value, w.deleted)
	if !changed {
		if p.length() == 0 {
			r.tidy(i)
		}
		return
	}
	m.value, m.word = old.value, old.word
	s.count(&m, -1)
	m.value, m.word = next.value, next.word
	s.count(&m, +1)
	r.store(i, j, found, &m)
}

// ClearPage deletes the members of the page in which Scan has just found one. It returns
// how many there were, and the name at which the row goes on, or nil at its end.
func (t *Table) ClearPage(key, name []byte) (deleted int, rest []byte) {
	s := t.shardOf(key)
	var r row
	r.at(t, s, t.find(s, key))
	i := r.locate(name)
	p := r.page(i)
	kept := t.members[:0]
	t.key = append(t.key[:0], key...)
	for j := range p.length() {
		var m member
		if m.name, m.value, m.word = p.read(j); m.present() {
			deleted++
			s.count(&m, -1)
			t.key = append(t.key[:len(key)], m.name...)
			next, _ := t.record(s, cell{m.value, m.word}, t.key, nil, true)
			m.value, m.word = next.value, next.word
			s.count(&m, +1)
		}
		if m.stamp() >= s.applied {
			kept = append(kept, m)
		}
	}
	t.members = kept
	rest = r.bound(i + 1)
	r.rewrite(i, stretch{lower: r.bound(i), complete: true, members: kept})
	return deleted, rest
}

// count adds a member to the dirty ones, or takes it from them, if it is one.
func (s *shard) count(m *member, sign int) {
	if m.stamp() >= s.frozen {
		s.dirty += sign * m.size()
	}
}

// spareMembers is how many more members a short page gets room for, or it would move at every write.
const spareMembers = 4

// roomFor leaves a page that has so much in so many members room to grow, but no more than to double.
func (r *row) roomFor(used, members int) int {
	spare := max(used/4, min(used, spareMembers*used/max(1, members)))
	return max(used, min(used+spare, r.pageSize()))
}

// store puts a member at index j of page i, or removes the one there for an unknown cell.
func (r *row) store(i, j int, replaces bool, m *member) {
	at := r.spot(i)
	p, end, size := pageOf(at.entry), j, m.size()
	if replaces {
		end++
	}
	// The scans of a long row must not slow down as it is emptied, so it keeps no absences.
	buried := m.is(absent) && p.has(complete) && r.fences != nil
	if buried {
		r.bury(m)
	}
	if buried || m.is(unknown) {
		size = 0
	}
	need := p.used() + size - (p.edge(end) - p.edge(j) + edgeSize*(end-j))
	outgrown := need > p.room()
	if outgrown && (need > r.pageSize() && p.length() > end-j || p.has(complete) && p.hasCleanAbsence(r.s.applied)) {
		r.repack(i, j, end, *m)
		return
	}
	if outgrown || r.t.isFrozen(r.s, at.addr) {
		p = r.move(i, max(p.used(), r.roomFor(need, p.length()+1)))
		at = r.spot(i)
	}
	if gap := p.splice(j, end, size); size > 0 {
		m.put(gap)
		p.note(m.word, p.length() > 1 && min(m.stamp(), p.word().stamp()) < r.s.frozen)
	}
	r.touch(at, m.word, buried)
	if p.length() == 0 {
		r.tidy(i)
	} else if p.room() > 2*need+minPage && r.fences == nil {
		r.move(i, r.roomFor(need, p.length()))
	}
}

func (p page) hasCleanAbsence(applied segment.Stamp) bool {
	if !p.has(absences) {
		return false
	}
	for i := range p.length() {
		if _, _, w := p.read(i); w.is(absent) && w.stamp() < applied {
			return true
		}
	}
	return false
}

// bury takes an absent member out of its page's care. The caller pins the page.
func (r *row) bury(m *member) {
	if t := r.t; m.stamp() >= r.s.frozen {
		r.s.count(m, -1)
		t.key = append(append(t.key[:0], r.first.key()...), m.name...)
		t.stamp(r.s, t.alloc(r.s, t.key, entrySize(len(t.key), 0)), m.word|grave)
	}
}

// note tags a page that has been given a member.
func (p page) note(w word, mixes bool) {
	if w.is(absent) {
		p.tag(absences)
	}
	if mixes {
		p.tag(mixed)
	}
}
