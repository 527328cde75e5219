package table

import "github.com/cairn-state/cairn/internal/format/bytekey"

// Every record of a window sets the window's timer, and finding that in its row is a search.
// So a timer that is set again gets an echo: a clean entry under its whole key, which says
// that it is present. An echo goes when its timer changes, and may go at any other time.

// isTimer reports whether a key is a member of a queue.
func isTimer(key []byte) bool { return isQueue(key) && len(key) > bytekey.HeaderSize }

func (s *shard) mayEcho(key []byte) bool { return s.echoes > 0 && isTimer(key) }

func (w *queuedWrite) setsTimer() bool { return !w.deleted && len(w.value) == 0 }

// writeAtEnd tries to make a write to a timer at once. Most go to either end of their row, and the ends
// of so few rows stay in the processor's cache. Any other must queue, as must one that an echo may spare
// the search, or that would overtake another to the same timer.
func (t *Table) writeAtEnd(w *queuedWrite) (written bool) {
	s, hash := t.shardOf(w.key), w.rowHash()
	if s.echoes > 0 && w.setsTimer() {
		return false
	}
	first := t.probe(s, w.row(), hash, 0)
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
	if t.dropEcho(s, w.key); !r.write(w.page, w) {
		t.addEcho(s, w)
	}
	return true
}

func (t *Table) writeTimer(s *shard, w *queuedWrite) {
	if at := t.echoOf(s, w.key); at.entry != nil && w.setsTimer() {
		at.warm()
		return
	} else if at.entry != nil {
		t.remove(s, at)
	}
	if !t.writeMember(s, w) {
		t.addEcho(s, w)
	}
}

// addEcho follows a write that has changed nothing.
func (t *Table) addEcho(s *shard, w *queuedWrite) {
	if w.setsTimer() {
		at := t.alloc(s, w.key, entrySize(len(w.key), 0))
		at.setWord(echo)
		t.replace(s, spot{hash: hashOf(w.key)}, at)
		s.echoes++
	}
}

func (t *Table) dropEcho(s *shard, key []byte) {
	if at := t.echoOf(s, key); at.entry != nil {
		t.remove(s, at)
	}
}

func (t *Table) echoOf(s *shard, key []byte) spot {
	if !s.mayEcho(key) {
		return spot{}
	}
	return t.probe(s, key, hashOf(key), 0)
}
