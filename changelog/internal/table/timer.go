package table

import "github.com/cairn-state/cairn/internal/format/bytekey"

// isTimer reports whether a key is a member of a queue.
func isTimer(key []byte) bool { return isQueue(key) && len(key) > bytekey.HeaderSize }

// writeAtEnd tries to make a write to a timer at once. Most go to either end of their row, and the ends of so few
// rows stay in the processor's cache. Any other must queue, as must one that would overtake another to the same timer.
func (t *Table) writeAtEnd(w *queuedWrite) (written bool) {
	s := t.shardOf(w.key)
	first := t.probe(s, w.row(), w.rowHash(), 0)
	if first.entry == nil {
		return false
	}
	var r row
	r.at(t, s, first)
	if w.deleted {
		w.page = frontPage
	}
	if w.page = r.locateNear(w.page, w.key[w.rowSize:]); w.page > frontPage && w.page < r.pages()-1 {
		r.spot(w.page).fetch(queueFetch)
		return false
	}
	if t.queue.holds(w) {
		return false
	}
	r.write(w.page, w)
	return true
}
