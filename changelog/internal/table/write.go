package table

import (
	"bytes"

	"github.com/cairn-state/cairn/internal/format/bytekey"
)

const (
	// stride is how many later writes come in while one waits for memory.
	stride      = 4
	queueLength = 4 * stride
	// maxQueued is the size of the largest key and value that are worth a copy.
	maxQueued = 512
	// unplaced is the page of a write that has not been located. The last is the best guess.
	unplaced = lastPage
)

// writeQueue holds writes that have not been made yet. A write that no read came before
// would spend most of its time waiting for memory: for the index, then for the entry.
// In the queue it asks for each in turn, while the owner goes on.
type writeQueue struct {
	// writes is a ring, which has those from first up to end.
	writes     [queueLength]queuedWrite
	first, end uint
	// headers counts the writes by key group and state, so that most reads can pass them.
	headers [256]uint8
}

type queuedWrite struct {
	key, value []byte
	// data has the copies of those two, while the write waits.
	data    []byte
	rowSize int
	// page is where in its row the write is likely to go.
	page    int
	deleted bool
	// hash is that of the row, and sought that of the entry that the write is expected to find.
	hash, sought uint32
}

func (q *writeQueue) at(n uint) *queuedWrite { return &q.writes[n%queueLength] }

func (q *writeQueue) countOf(key []byte) *uint8 {
	return &q.headers[uint8(bytekey.GroupOf(key))^uint8(bytekey.StateOf(key))]
}

// Write logs and caches a put or a delete, at the latest in the next Flush.
// The value may be one that the table lent.
func (t *Table) Write(key []byte, rowSize int, value []byte, deleted bool) {
	if at := t.last; at.entry != nil && !at.has(dead) && bytes.Equal(at.key(), key) {
		t.writePoint(t.shardOf(key), at, key, value, deleted)
		return
	}
	hash := hashOf(key[:rowSize])
	if len(key)+len(value) > maxQueued {
		t.flushFor(key)
		t.write(&queuedWrite{key: key, value: value, rowSize: rowSize, page: unplaced, deleted: deleted, hash: hash})
		return
	}
	q := &t.queue
	n, w := q.end, q.at(q.end)
	w.key, w.value, w.rowSize, w.page, w.deleted, w.hash = key, value, rowSize, unplaced, deleted, hash
	if isTimer(key) && t.writeAtEnd(w) {
		return
	}
	w.data = append(append(w.data[:0], key...), value...)
	w.key, w.value = w.data[:len(key)], w.data[len(key):]
	*q.countOf(key)++
	q.end++
	t.fetchSlot(w)
	if n-q.first >= stride {
		t.fetchEntry(q.at(n - stride))
	}
	if n-q.first >= 2*stride {
		t.writeFirst()
	}
}

// workWhileFetching makes the write that the next would push out of the queue, while the memory for a read is on its way.
func (t *Table) workWhileFetching(key []byte, hash uint32) {
	if q := &t.queue; q.end-q.first >= 2*stride {
		t.fetchSlot(&queuedWrite{key: key, page: unplaced, hash: hash})
		t.writeFirst()
	}
}

// holds reports whether a write to a key is waiting.
func (q *writeQueue) holds(key []byte) bool {
	count := q.countOf(key)
	for n, left := q.end-1, *count; left > 0; n-- {
		if other := q.at(n).key; q.countOf(other) == count {
			if left--; bytes.Equal(other, key) {
				return true
			}
		}
	}
	return false
}

// flushFor makes the writes that may matter to a key.
func (t *Table) flushFor(key []byte) {
	for *t.queue.countOf(key) > 0 {
		t.writeFirst()
	}
}

// Flush makes the writes that are waiting. The log is complete only after it.
func (t *Table) Flush() {
	for t.queue.first != t.queue.end {
		t.writeFirst()
	}
}

func (t *Table) writeFirst() {
	q := &t.queue
	w := q.at(q.first)
	*q.countOf(w.key)--
	q.first++
	t.write(w)
}

func (t *Table) write(w *queuedWrite) {
	s := t.shardOf(w.key)
	switch {
	case isPoint(w.key):
		t.writePoint(s, t.findPoint(s, w.key, w.hash), w.key, w.value, w.deleted)
	case isTimer(w.key):
		t.writeTimer(s, w)
	default:
		t.writeMember(s, w)
	}
}
