package table

import "github.com/cairn-state/cairn/internal/sys/prefetch"

// An entry is read line by line. Asking for its first lines at once saves a wait for each.
const (
	pointFetch = 3 * prefetch.Line
	pageFetch  = 7 * prefetch.Line
	maxFetch   = 32 * prefetch.Line
)

// fetch asks for the start of an entry, whose size it does not wait to read.
func (e entry) fetch(size int) { prefetch.Bytes(e[:min(len(e), size)]) }

func (p page) fetchMembers() {
	prefetch.Bytes(p.entry[len(p.entry)-min(p.edge(p.length()), maxFetch):])
}

// fetchSlot, fetchEntry and fetchPlace each go one step further than the one before.
func (t *Table) fetchSlot(w *queuedWrite) {
	s := t.shardOf(w.key)
	if w.sought = w.hash; s.mayEcho(w.key) {
		w.sought = hashOf(w.key)
	}
	if isPoint(w.key) && len(s.seats.chunks) > 0 {
		s.seats.pairOf(w.hash).fetch(pairSize)
	} else {
		prefetch.Bytes(s.index.slots[s.index.home(uint64(w.sought)<<32)*slotSize:][:slotSize])
	}
}

func (t *Table) fetchEntry(w *queuedWrite) {
	at := t.guess(w)
	if at.entry == nil || w.deleted {
		w.sought = w.hash // no echo spares it the row
	}
	at.fetch(pointFetch)
}

func (t *Table) fetchPlace(w *queuedWrite) {
	if w.sought != w.hash {
		return
	}
	at := t.guess(w)
	if at.entry == nil || !at.word().is(paged) {
		return
	}
	var r row
	r.at(t, t.shardOf(w.key), at)
	if w.page = r.locate(w.key[w.rowSize:]); w.page > 0 {
		if e := r.spot(w.page); w.page == len(r.fences)-1 && !w.deleted {
			e.fetch(pointFetch)
		} else {
			e.fetch(queuePage + 2*prefetch.Line)
		}
		return
	}
	p := pageOf(at.entry)
	last := len(p.entry) - p.edge(p.length())
	if w.deleted || r.fences != nil || p.used()+len(w.key)+len(w.value) > p.room() {
		p.fetchMembers()
	} else {
		// A put most likely goes after the last member.
		prefetch.Bytes(p.entry[last-len(w.key)-len(w.value) : min(len(p.entry), last+prefetch.Line)])
	}
}

// guess returns the entry that a write is most likely for, without reading that.
func (t *Table) guess(w *queuedWrite) spot {
	s := t.shardOf(w.key)
	if isPoint(w.key) && len(s.seats.chunks) > 0 {
		return spot{}
	}
	for ix, i := &s.index, s.index.home(uint64(w.sought)<<32); ix.get(i) != 0; i = (i + 1) & ix.mask {
		if slot := ix.get(i); uint32(slot>>32) == w.sought {
			return spot{t.arena.at(address(slot)), address(slot), w.sought}
		}
	}
	return spot{}
}
