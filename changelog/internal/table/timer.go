package table

import (
	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/sys/prefetch"
)

// isTimer reports whether a key is a member of a queue.
func isTimer(key []byte) bool { return isQueue(key) && len(key) > bytekey.HeaderSize }

// writeTimer tries to make a write to a timer at once. Most go to either end of their row, and the ends of so few rows stay
// in the processor's cache. Any other must queue, as must one that has to look at the repeats, or that would overtake another to the same timer.
func (t *Table) writeTimer(w *queuedWrite) (written bool) {
	if t.repeats.fits(w.key) {
		w.repeatHash = hashOf(w.key)
		prefetch.Bytes(t.repeats.pairOf(w.repeatHash))
		return false
	}
	var r row
	if !r.place(t, w) || t.queue.holds(w) {
		return false
	}
	r.write(w.page, w)
	return true
}

// place sets the view on a timer's row, and finds its page. Unless that is at an end of the row, it asks for it.
func (r *row) place(t *Table, w *queuedWrite) (atEnd bool) {
	s := t.shardOf(w.key)
	first := t.probe(s, w.row(), w.rowHash(), 0)
	if first.entry == nil {
		return false
	}
	r.at(t, s, first)
	if w.deleted {
		w.page = frontPage
	}
	if w.page = r.locateNear(w.page, w.key[w.rowSize:]); w.page > frontPage && w.page < r.pages()-1 {
		r.spot(w.page).fetch(queueFetch)
		return false
	}
	return true
}
