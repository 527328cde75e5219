package table

import (
	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/statebackend"
)

// Every record of a window sets the window's timer, and finding that in its row is a search.
// So a timer that is set again gets an echo: a clean entry under its whole key, which says
// that it is present. An echo goes when its timer changes, and may go at any other time.

// isTimer reports whether a key is a member of a queue.
func isTimer(key []byte) bool {
	return bytekey.StateOf(key).Shape() == statebackend.Queue && len(key) > bytekey.HeaderSize
}

func (s *shard) mayEcho(key []byte) bool { return s.echoes > 0 && isTimer(key) }

func (t *Table) writeTimer(s *shard, w *queuedWrite) {
	sets := !w.deleted && len(w.value) == 0
	if at := t.echoOf(s, w.key); at.entry != nil && sets {
		at.warm()
		return
	} else if at.entry != nil {
		t.remove(s, at)
	}
	if changed := t.writeMember(s, w); sets && !changed {
		at := t.alloc(s, w.key, entrySize(len(w.key), 0))
		at.setWord(echo)
		t.replace(s, spot{hash: hashOf(w.key)}, at)
		s.echoes++
	}
}

func (t *Table) echoOf(s *shard, key []byte) spot {
	if !s.mayEcho(key) {
		return spot{}
	}
	return t.probe(s, key, hashOf(key), 0)
}
