package table

import (
	"slices"

	"github.com/cairn-state/cairn/internal/format/segment"
)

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
