package table

import "bytes"

const (
	// stride is how many later writes come in while one waits for memory.
	stride      = 4
	queueLength = 4 * stride
	// maxQueued is the size of the largest key and value that are worth a copy.
	maxQueued = 512
	// unplaced is the page of a write that has not been located. The last is the best guess.
	unplaced = lastPage
)

// writeQueue holds writes that have not been made yet, so that no call only waits for memory.
// A write asks for its index slot and then for its entry, while the owner goes on.
// A Get asks for its own slot, and makes the writes while that is on its way.
type writeQueue struct {
	// writes is a ring, which has those from first up to end.
	writes     [queueLength]queuedWrite
	first, end uint
}

type queuedWrite struct {
	key, value []byte
	// data has the copies of those two, while the write waits.
	data    []byte
	rowSize int
	// page is where in its row the write is likely to go.
	page    int
	deleted bool
	// hash is that of the row, or 0 until it is needed.
	hash uint32
	// repeatHash is that of the whole key, if the repeats may have it, or else 0.
	repeatHash uint32
}

func (w *queuedWrite) row() []byte { return w.key[:w.rowSize] }

func (w *queuedWrite) rowHash() uint32 {
	if w.hash == 0 {
		w.hash = hashOf(w.row())
	}
	return w.hash
}

func (q *writeQueue) at(n uint) *queuedWrite { return &q.writes[n%queueLength] }

// Write logs and caches a put or a delete, at the latest in the next Flush.
// The value may be one that the table lent.
func (t *Table) Write(key []byte, rowSize int, value []byte, deleted bool) {
	if len(key)+len(value) > maxQueued {
		t.Flush()
		t.write(&queuedWrite{key: key, value: value, rowSize: rowSize, page: unplaced, deleted: deleted})
		return
	}
	q := &t.queue
	n, w := q.end, q.at(q.end)
	w.key, w.value, w.rowSize, w.page, w.deleted, w.hash, w.repeatHash = key, value, rowSize, unplaced, deleted, 0, 0
	if isTimer(key) && t.writeTimer(w) {
		return
	}
	w.data = append(append(w.data[:0], key...), value...)
	w.key, w.value = w.data[:len(key)], w.data[len(key):]
	q.end++
	// The newest asks for nothing yet: a Get often follows, which has the time to spare.
	if n != q.first {
		t.fetchSlot(q.at(n - 1))
	}
	if n-q.first >= stride {
		t.fetchEntry(q.at(n - stride))
	}
	if n-q.first >= 2*stride {
		t.flushTo(q.first + 1)
	}
}

// flushRow makes the writes that may matter to the row with a hash.
func (t *Table) flushRow(hash uint32) {
	for q, n := &t.queue, t.queue.first; n != q.end; n++ {
		if q.at(n).rowHash() == hash {
			t.flushTo(n + 1)
		}
	}
}

// holds reports whether a write to the same timer is waiting.
func (q *writeQueue) holds(w *queuedWrite) bool {
	for n := q.first; n != q.end; n++ {
		if other := q.at(n); other.rowHash() == w.rowHash() && bytes.Equal(other.key, w.key) {
			return true
		}
	}
	return false
}

// Flush makes the writes that are waiting. The log is complete only after it.
func (t *Table) Flush() { t.flushTo(t.queue.end) }

func (t *Table) flushTo(end uint) {
	for q := &t.queue; q.first != end; q.first++ {
		t.write(q.at(q.first))
	}
}

func (t *Table) write(w *queuedWrite) {
	if s := t.shardOf(w.key); isPoint(w.key) {
		t.writePoint(s, w)
	} else if t.repeats.absorbs(w) {
		t.repeats.since.sets++
		t.repeats.since.repeated++
	} else {
		t.writeMember(s, w)
	}
}
