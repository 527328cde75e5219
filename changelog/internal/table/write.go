package table

import (
	"bytes"

	"github.com/cairn-state/cairn/internal/format/bytekey"
)

const (
	queueLength = 16
	// maxQueued is the size of the largest key and value that are worth a copy.
	maxQueued = 512
)

// writeQueue holds writes that have not been made yet. A write that no read came
// before spends most of its time waiting for memory: for the index, then for the entry,
// then for the place in its page. A run of them can do each of those waits together.
type writeQueue struct {
	writes [queueLength]queuedWrite
	count  int
	data   []byte
	// headers has a bit for the key group and state of each write, so that most reads can pass them.
	headers [4]uint64
	// wanted is the memory that the next step will wait for.
	wanted [queueLength][]byte
}

type queuedWrite struct {
	key, value []byte
	rowSize    int
	deleted    bool
	hash       uint32
}

func (q *writeQueue) headerBit(key []byte) (word *uint64, bit uint64) {
	n := uint8(bytekey.GroupOf(key)) ^ uint8(bytekey.StateOf(key))
	return &q.headers[n/64], 1 << (n % 64)
}

// Write logs and caches a put or a delete, at the latest in the next Flush.
// The value may be one that the table lent.
func (t *Table) Write(key []byte, rowSize int, value []byte, deleted bool) {
	q, size := &t.queue, len(key)+len(value)
	if at := t.last; at.entry != nil && !at.has(dead) && bytes.Equal(at.key(), key) {
		t.writePoint(t.shardOf(key), at, key, value, deleted)
		return
	}
	hash := hashOf(key[:rowSize])
	if size > maxQueued || hash == t.scanned {
		t.flushFor(key)
		t.write(&queuedWrite{key, value, rowSize, deleted, hash})
		return
	}
	start := len(q.data)
	q.data = append(append(q.data, key...), value...)
	q.writes[q.count] = queuedWrite{q.data[start:][:len(key)], q.data[start+len(key):], rowSize, deleted, hash}
	word, bit := q.headerBit(key)
	*word |= bit
	if q.count++; q.count == queueLength {
		t.Flush()
	}
}

// flushFor makes the writes that may matter to a key.
func (t *Table) flushFor(key []byte) {
	if word, bit := t.queue.headerBit(key); *word&bit != 0 {
		t.Flush()
	}
}

// Flush makes the writes that are waiting. The log is complete only after it.
func (t *Table) Flush() {
	q := &t.queue
	if q.count == 0 {
		return
	}
	writes, wanted := q.writes[:q.count], q.wanted[:q.count]
	for _, want := range [...]func(*Table, *queuedWrite) []byte{(*Table).wantSlot, (*Table).wantEntry, (*Table).wantPlace} {
		for i := range writes {
			wanted[i] = want(t, &writes[i])
		}
		for _, data := range wanted {
			t.fetch(data)
		}
	}
	clear(wanted)
	for i := range writes {
		t.write(&writes[i])
	}
	q.count, q.data, q.headers = 0, q.data[:0], [4]uint64{}
}

func (t *Table) wantSlot(w *queuedWrite) []byte {
	s := t.shardOf(w.key)
	if isPoint(w.key) && len(s.seats.chunks) > 0 {
		return s.seats.pairOf(w.hash).entry[:pairSize]
	}
	return s.index.slots[s.index.home(uint64(w.hash)<<32)*slotSize:][:slotSize]
}

// guess returns the entry that a write is most likely for, without reading that.
func (t *Table) guess(w *queuedWrite) spot {
	s := t.shardOf(w.key)
	if isPoint(w.key) && len(s.seats.chunks) > 0 {
		return spot{}
	}
	for ix, i := &s.index, s.index.home(uint64(w.hash)<<32); ix.get(i) != 0; i = (i + 1) & ix.mask {
		if slot := ix.get(i); uint32(slot>>32) == w.hash {
			return spot{t.arena.at(address(slot)), address(slot), w.hash}
		}
	}
	return spot{}
}

func (t *Table) wantEntry(w *queuedWrite) []byte {
	e := t.guess(w).entry
	return e[:min(len(e), pointLines*cacheLine)]
}

func (t *Table) wantPlace(w *queuedWrite) []byte {
	at := t.guess(w)
	if at.entry == nil || !at.word().is(paged) {
		return nil
	}
	r := t.rowAt(t.shardOf(w.key), at)
	if i := r.locate(w.key[w.rowSize:]); i > 0 {
		e := t.arena.at(r.fences[i].addr)
		if i == len(r.fences)-1 && !w.deleted {
			return e[:min(len(e), pointLines*cacheLine)]
		}
		return e[:min(len(e), queuePage+2*cacheLine)]
	}
	// A put most likely goes after the last member, or else into a small page.
	p := pageOf(at.entry)
	last := len(p.entry) - p.edge(p.length())
	if w.deleted {
		return p.entry[last:min(len(p.entry), last+maxFetch)]
	}
	return p.entry[max(0, last-len(w.key)-len(w.value)):min(len(p.entry), last+pointLines*cacheLine)]
}

func (t *Table) write(w *queuedWrite) {
	s := t.shardOf(w.key)
	if isPoint(w.key) {
		t.writePoint(s, t.findPoint(s, w.key, w.hash), w.key, w.value, w.deleted)
	} else {
		t.writeMember(s, w)
	}
}
