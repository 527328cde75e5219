package table

import (
	"slices"

	"github.com/cairn-state/cairn/internal/format/segment"
)

func (t *Table) writeMember(s *shard, w *queuedWrite) (changed bool) {
	var m member
	m.name, m.value = w.key[w.rowSize:], w.value
	var r row
	r.at(t, s, t.openRow(s, w.key[:w.rowSize], w.hash, m.size()))
	i := r.locateNear(w.page, m.name)
	p := r.page(i)
	j, found := p.search(m.name)
	old := p.cellAt(j, found)
	next, changed := t.record(s, old, w.key, w.value, w.deleted)
	if !changed {
		if p.length() == 0 {
			r.tidy(i)
		}
		return false
	}
	m.value, m.word = old.value, old.word
	s.count(&m, -1)
	m.value, m.word = next.value, next.word
	s.count(&m, +1)
	r.store(i, j, found, &m)
	return true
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
			if at := t.echoOf(s, t.key); at.entry != nil {
				t.remove(s, at)
			}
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
	p, end, size := r.page(i), j, m.size()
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
	if outgrown || r.t.isFrozen(r.s, r.spot(i).addr) {
		p = r.move(i, max(p.used(), r.roomFor(need, p.length()+1)))
	}
	if gap := p.splice(j, end, size); size > 0 {
		m.put(gap)
		p.note(m.word, p.length() > 1 && min(m.stamp(), p.word().stamp()) < r.s.frozen)
	}
	r.touch(i, m.word, buried)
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

// repack is store for a page that is too full. It drops needless absences, and splits if that is not enough.
func (r *row) repack(i, j, end int, m member) {
	t, p := r.t, r.page(i)
	if j == p.length() && !p.has(absences) && m.present() {
		r.extend(i, m)
		return
	}
	t.members = p.appendTo(append(p.appendTo(t.members[:0], 0, j), m), end, p.length())
	whole := stretch{lower: r.bound(i), complete: p.has(complete), members: t.members}
	whole.dropAbsences(r.s.applied)
	members := whole.members
	if sizeOf(members) <= r.pageSize() || len(members) == 1 {
		r.rewrite(i, whole)
		return
	}
	cut := len(members) / 2
	if end == p.length() {
		cut = len(members) - 1
	} else if j == 0 {
		cut = 1
	}
	rest := stretch{lower: between(members[cut-1].name, members[cut].name), complete: whole.complete, members: members[cut:]}
	whole.members = members[:cut]
	r.rewrite(i, whole, rest)
}

// extend starts a page after a full one, for a member above all of that. So rising names copy nothing.
func (r *row) extend(i int, m member) {
	p := r.page(i)
	if r.fences == nil {
		p = r.thaw(i)
	}
	var pin word
	if p.has(pinned) {
		pin = p.word()
	}
	s := stretch{lower: between(p.name(p.length()-1), m.name), complete: p.has(complete), members: []member{m}}
	if r.fences != nil {
		s.room = r.pageSize()
	}
	at, _ := r.writePage(s, pin)
	r.insertPage(i+1, at)
}

// between returns the shortest bound above one name that is not above a higher one.
func between(lower, higher []byte) []byte {
	n := 0
	for n < len(lower) && lower[n] == higher[n] {
		n++
	}
	return higher[:n+1]
}

// stretch is a range of names that is about to be written as pages.
type stretch struct {
	lower    []byte
	complete bool
	members  []member
	// room is the least that each page gets.
	room int
}

// dropAbsences leaves out those below a stamp, where completeness says as much.
func (s *stretch) dropAbsences(below segment.Stamp) {
	if s.complete {
		s.members = slices.DeleteFunc(s.members, func(m member) bool { return m.is(absent) && m.stamp() < below })
	}
}

func sizeOf(members []member) (size int) {
	for i := range members {
		size += members[i].size()
	}
	return size
}

// rewrite puts stretches, which divide its range between them, in place of page i.
func (r *row) rewrite(i int, stretches ...stretch) {
	t, old, next := r.t, r.spot(i), i
	// pin is the latest delete that only completeness will hide.
	var pin word
	if old.has(pinned) {
		pin = old.word()
	}
	long := r.fences != nil || len(stretches) > 1
	for _, s := range stretches {
		if s.complete && long {
			for k := range s.members {
				if m := &s.members[k]; m.is(absent) {
					r.bury(m)
					pin = max(pin, m.word)
				}
			}
			s.dropAbsences(pin.stamp() + 1)
		}
		for {
			at, taken := r.writePage(s, pin)
			if next == i {
				r.setPage(i, at)
			} else {
				r.insertPage(next, at)
			}
			if next++; taken == len(s.members) {
				break
			}
			s.lower, s.members = between(s.members[taken-1].name, s.members[taken].name), s.members[taken:]
		}
	}
	clear(t.members) // they would keep freed chunks from the collector
	for ; next > i+1; next-- {
		r.absorb(next)
	}
	r.tidy(i)
}

// writePage returns a new page with as many of a stretch's first members as it can take.
func (r *row) writePage(s stretch, pin word) (at spot, taken int) {
	t, used, limit := r.t, 0, r.pageSize()
	for ; taken < len(s.members) && (taken == 0 || used+s.members[taken].size() <= limit); taken++ {
		used += s.members[taken].size()
	}
	t.key = append(append(t.key[:0], r.first.key()...), s.lower...)
	at = t.newPage(r.s, t.key, max(used, s.room, min(used+used/4, limit)))
	var newest word
	if s.complete {
		if at.tag(complete); pin.stamp() >= r.s.applied {
			at.tag(pinned)
			newest = pin
		}
	}
	p := pageOf(at.entry)
	for k := range taken {
		m := &s.members[k]
		m.put(p.splice(k, k, m.size()))
		p.note(m.word, m.stamp() < r.s.frozen)
		newest = max(newest, m.word)
	}
	t.stamp(r.s, at, wordOf(newest.stamp(), paged))
	return at, taken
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
