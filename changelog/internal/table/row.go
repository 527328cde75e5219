package table

import (
	"bytes"
	"math"
	"slices"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/sys/keysort"
)

// fenceCost is the memory of a fence, with spare capacity and the collector's headroom.
const fenceCost = 96

// fence is a page in a directory, with the start of its lowest name.
type fence struct {
	prefix
	addr address
}

// prefix is the first sixteen bytes of a name: enough for a timer's time and some of its key.
type prefix struct{ high, low uint64 }

func prefixOf(name []byte) prefix {
	return prefix{keysort.Word(name), keysort.Word(name[min(8, len(name)):])}
}

// row is a view of the pages that divide the names of one row between them.
// Most rows have one. It holds until the table changes by other means.
type row struct {
	t *Table
	s *shard
	// first is the page that the index has.
	first spot
	// fences is the directory, or nil if there is one page.
	fences []fence
}

// at sets the view on a row. It works in place, since a row is too large for
// registers, and a copy would wait for the stores that have just made it.
func (r *row) at(t *Table, s *shard, first spot) {
	r.t, r.s, r.first, r.fences = t, s, first, nil
	if number := pageOf(first.entry).directory(); number != 0 {
		r.fences = t.directories.values[number]
	}
}

// around sets the view on the row of a page, and returns the page's place in it.
func (r *row) around(t *Table, s *shard, page entry) int {
	key := page.key()
	rowSize, _ := bytekey.RowSize(key)
	r.at(t, s, t.find(s, key[:rowSize]))
	return r.locate(key[rowSize:])
}

// openRow returns the first page of a row, which it adds if need be, with so much room.
func (t *Table) openRow(s *shard, key []byte, hash uint32, room int) spot {
	at := t.probe(s, key, hash, 0)
	if at.entry == nil {
		at = t.replace(s, at, t.newPage(s, key, room))
		if !s.filter.mayHold(at.hash) {
			at.tag(complete)
		}
	}
	return at
}

func (t *Table) newPage(s *shard, key []byte, room int) spot {
	at := t.alloc(s, key, entrySize(len(key), pageHeaderSize+room))
	at.setWord(paged)
	clear(at.entry[at.keyEnd():][:pageHeaderSize])
	return at
}

func (r *row) pages() int { return max(1, len(r.fences)) }

func (r *row) spot(i int) spot {
	if i == 0 {
		return r.first
	}
	return spot{entry: r.t.arena.at(r.fences[i].addr), addr: r.fences[i].addr}
}

func (r *row) page(i int) page { return pageOf(r.spot(i).entry) }

// bound returns the lowest name of a page, which is nil for the first and for the one after the last.
func (r *row) bound(i int) []byte {
	if i == 0 || i == len(r.fences) || r.fences == nil {
		return nil
	}
	e := r.t.arena.at(r.fences[i].addr)
	return e[r.first.keyEnd():e.keyEnd()]
}

const (
	// frontPage is where a row that is emptied from the front begins, since its first page stays.
	frontPage = 1
	// lastPage stands for that of any row.
	lastPage = math.MaxInt
)

// locate returns the page whose range has name. It tries the ends first.
func (r *row) locate(name []byte) int { return r.locateNear(lastPage, name) }

// locateNear is locate, and quick if the guess is right.
func (r *row) locateNear(guess int, name []byte) int {
	if r.fences == nil {
		return 0
	}
	p, low, high := prefixOf(name), 0, len(r.fences)-1
	for try, probes := min(guess, high), 0; low < high; probes++ {
		f := &r.fences[try]
		if f.high > p.high || f.high == p.high && (f.low > p.low || f.low == p.low && bytes.Compare(r.bound(try), name) > 0) {
			high = try - 1
		} else {
			low = try
		}
		if try = (low + high + 1) / 2; probes == 0 {
			try = min(max(low, frontPage)+1, high)
		}
	}
	return low
}

// pageSize returns the size at which a page splits.
func (r *row) pageSize() int {
	if isQueue(r.first.key()) {
		return min(r.t.pageSize, queuePage)
	}
	return r.t.pageSize
}

// setPage puts a new page, with the same key, in place of page i.
func (r *row) setPage(i int, next spot) {
	if i > 0 {
		next.tag(r.spot(i).entry[tagsAt] & maxHeat)
		r.t.kill(r.s, r.spot(i))
		r.fences[i].addr = next.addr
		return
	}
	pageOf(next.entry).setDirectory(r.page(0).directory())
	r.first = r.t.replace(r.s, r.first, next)
}

// move gives a page a new place with so much room.
func (r *row) move(i, room int) page {
	old := r.page(i)
	next := r.t.newPage(r.s, old.key(), room)
	old.copyTo(pageOf(next.entry))
	next.tag(old.entry[tagsAt] & (complete | absences | mixed))
	if old.word().stamp() >= r.s.applied {
		next.tag(old.entry[tagsAt] & pinned)
	}
	r.t.stamp(r.s, next, old.word())
	r.setPage(i, next)
	return pageOf(next.entry)
}

// thaw returns a page that may be changed.
func (r *row) thaw(i int) page {
	if r.t.isFrozen(r.s, r.spot(i).addr) {
		return r.move(i, r.page(i).used())
	}
	return r.page(i)
}

// touch raises the stamp of a page that is not frozen to that of w, and may pin it.
func (r *row) touch(at spot, w word, pin bool) {
	s, old := r.s, at.word().stamp()
	if at.has(pinned) && old < s.applied {
		at.entry[tagsAt] &^= pinned
	}
	if pin && !at.has(pinned) {
		before := at.weight()
		if at.tag(pinned); old >= s.frozen {
			s.dirty += at.weight() - before
		}
	}
	r.t.stamp(s, at, wordOf(max(old, w.stamp()), paged))
}

// setFences stores a directory that has changed. The first page must not be frozen
// if the row goes from one page to several, or back.
func (r *row) setFences(fences []fence) {
	all, first := &r.t.directories, r.page(0)
	if len(fences) == 1 {
		fences = nil
	} else if cap(fences) > 4*len(fences)+16 {
		fences = slices.Clone(fences)
	}
	switch {
	case fences == nil:
		all.remove(first.directory())
		first.setDirectory(0)
	case r.fences == nil:
		first.setDirectory(all.add(fences))
	default:
		all.values[first.directory()] = fences
	}
	r.t.overhead += fenceCost * (len(fences) - len(r.fences))
	r.fences = fences
}

func (r *row) insertPage(i int, at spot) {
	fences := r.fences
	if fences == nil {
		fences = make([]fence, 1, 2)
	}
	r.setFences(slices.Insert(fences, i, fence{prefixOf(at.entry[r.first.keyEnd():at.keyEnd()]), at.addr}))
}

// absorb gives the range of page i to the one before, if it is empty and says the same of it.
func (r *row) absorb(i int) bool {
	if i == 0 || i >= len(r.fences) {
		return false
	}
	gone := r.spot(i)
	if gone.length() > 0 || gone.has(complete) != r.spot(i-1).has(complete) {
		return false
	}
	pin := gone.has(pinned) && gone.word().stamp() >= r.s.applied
	if pin || len(r.fences) == 2 {
		r.thaw(i - 1)
	}
	if pin {
		r.touch(r.spot(i-1), gone.word(), true)
	}
	r.t.kill(r.s, gone)
	if i < len(r.fences)/2 {
		copy(r.fences[1:], r.fences[:i])
		r.setFences(r.fences[1:])
	} else {
		r.setFences(slices.Delete(r.fences, i, i+1))
	}
	return true
}

// tidy clears away what is needless after page i has changed.
func (r *row) tidy(i int) {
	r.absorb(i + 1)
	r.absorb(i)
	first := r.first
	if r.fences == nil && first.length() == 0 && first.has(complete) && !r.s.filter.mayHold(first.hash) &&
		(!first.has(pinned) || first.word().stamp() < r.s.applied) {
		r.t.remove(r.s, first)
	}
}
