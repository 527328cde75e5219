package table

import "github.com/cairn-state/cairn/internal/sys/prefetch"

// An entry is read line by line. Asking for its first lines at once saves a wait for each.
const (
	pointFetch = 3 * prefetch.Line
	pageFetch  = 7 * prefetch.Line
	queueFetch = queuePage + prefetch.Line
	maxFetch   = 32 * prefetch.Line
)

// fetch asks for the start of an entry, whose size it does not wait to read.
func (e entry) fetch(size int) { prefetch.Bytes(e[:min(len(e), size)]) }

// fetchMembers asks for all of a short page. Few calls reach the middle of a long one, so of that it asks for the ends.
func (p page) fetchMembers() {
	if members := p.bytesOf(0, p.length()); len(members) <= maxFetch {
		prefetch.Bytes(members)
	} else {
		prefetch.Bytes(members[:pointFetch])
		prefetch.Bytes(members[len(members)-pointFetch:])
	}
}

func (ix *index) fetch(hash uint32) {
	prefetch.Bytes(ix.slots[ix.home(uint64(hash)<<32)*slotSize:][:slotSize])
}

// scout goes ahead of a sweep through a chunk, and asks for what an eviction will touch.
type scout struct {
	s    *shard
	data []byte
	at   int
}

// pass moves the scout some way past an offset.
func (c *scout) pass(offset int) {
	const distance = 8 * prefetch.Line
	for c.at < min(offset+distance, len(c.data)) {
		e := entry(c.data[c.at:])
		c.at += e.size()
		entry(c.data[min(c.at+distance, len(c.data)):]).fetch(min(e.size(), distance))
		if e.has(dead|maxHeat) || e.word().stamp() >= c.s.applied {
			continue
		}
		hash := hashOf(e.key())
		if c.s.index.fetch(hash); len(c.s.filter.words) > 0 {
			word, _ := c.s.filter.locate(hash)
			prefetch.Bytes(word[:1])
		}
	}
}

// fetchSlot and then fetchEntry ask for what a write will look up, unless that has been done.
func (t *Table) fetchSlot(w *queuedWrite) {
	if w.page == unplaced && w.repeatHash == 0 {
		t.shardOf(w.key).fetch(w.key, w.rowHash())
	}
}

// fetch asks for the first place in which a key is looked up.
func (s *shard) fetch(key []byte, hash uint32) {
	if s.seats.serves(key) {
		s.seats.benchOf(hash).fetch(benchSize)
	} else {
		s.index.fetch(hash)
	}
}

func (t *Table) fetchEntry(w *queuedWrite) {
	if w.repeatHash != 0 {
		if !t.repeats.absorbs(w) {
			new(row).place(t, w)
		}
		return
	}
	s := t.shardOf(w.key)
	if w.page != unplaced || s.seats.serves(w.key) {
		return
	}
	ix, hash := &s.index, w.rowHash()
	for i := ix.home(uint64(hash) << 32); ix.get(i) != 0; i = (i + 1) & ix.mask {
		if slot := ix.get(i); uint32(slot>>32) == hash {
			t.arena.at(address(slot)).fetch(pageFetch)
			return
		}
	}
}
