package table

import (
	"bytes"
	"slices"
	"sort"

	"github.com/cairn-state/cairn/internal/format/segment"
)

const (
	// heapFactor allows for the collector's headroom over what lives on the Go heap.
	heapFactor   = 2
	leafOverhead = 64
	rowOverhead  = 128
	maxSpare     = 8
)

// leaf is one page of a long row. It is never empty.
type leaf struct {
	page
	present int
	newest  segment.Stamp
}

func (l *leaf) cost() int { return heapFactor * (leafOverhead + cap(l.data)) }

// recount derives the other fields from the data.
func (l *leaf) recount() {
	l.present, l.newest, l.finger = 0, 0, 0
	for at := 0; at < len(l.data); at = l.end(at) {
		l.last, l.newest = at, max(l.newest, l.stamp(at))
		if !l.absent(at) {
			l.present++
		}
	}
}

// pagedRow is a long row.
type pagedRow struct {
	key    []byte
	leaves []*leaf
	// The row has all its members if it is complete, and else all below frontier.
	complete bool
	frontier []byte
	// At least this many leaves at either end hold only absences, so that taking
	// members from an end does not slow down as their tombstones gather.
	emptyHead, emptyTail int
}

func (r *pagedRow) cost() int { return heapFactor * (rowOverhead + len(r.key) + len(r.frontier)) }

func (r *pagedRow) covers(name []byte) bool { return r.complete || compare(name, r.frontier) < 0 }

// leafOf returns the last leaf that starts at or below name, or else the first.
func (r *pagedRow) leafOf(name []byte) int {
	startsAbove := func(i int) bool { return compare(r.leaves[i].name(0), name) > 0 }
	last := len(r.leaves) - 1
	if !startsAbove(last) {
		return last
	}
	if head := r.emptyHead; head < last && startsAbove(head+1) && !startsAbove(head) {
		return head
	}
	return max(0, sort.Search(last, startsAbove)-1)
}

// liveLeaves returns the range of leaves outside which no member is present.
func (r *pagedRow) liveLeaves() (first, end int) {
	n := len(r.leaves)
	for r.emptyHead < n && r.leaves[r.emptyHead].present == 0 {
		r.emptyHead++
	}
	for n-r.emptyTail > r.emptyHead && r.leaves[n-1-r.emptyTail].present == 0 {
		r.emptyTail++
	}
	return r.emptyHead, max(r.emptyHead, n-r.emptyTail)
}

// disturb notes that the leaves from first up to end may have gained members, or moved.
func (r *pagedRow) disturb(first, end int) {
	r.emptyHead, r.emptyTail = min(r.emptyHead, first), min(r.emptyTail, len(r.leaves)-end)
}

// longRows holds the long rows of a table, and accounts for their memory.
type longRows struct {
	rows   []*pagedRow // by number; nil where unused
	unused []int
	spare  []*leaf
	size   int
	// hand is the next row to thin out, and debt how many bytes of rows are due for it.
	hand, debt int
}

func (s *longRows) of(e entry) *pagedRow { return s.rows[e.word()] }

// add returns the number of a new row with a copy of p.
func (s *longRows) add(key []byte, p page, complete bool) int {
	r := &pagedRow{key: bytes.Clone(key), complete: complete}
	if len(p.data) > 0 {
		r.leaves = append(r.leaves, s.newLeaf(p.data, 0))
	}
	s.size += r.cost()
	if len(s.unused) == 0 {
		s.unused, s.rows = append(s.unused, len(s.rows)), append(s.rows, nil)
	}
	number := s.unused[len(s.unused)-1]
	s.unused, s.rows[number] = s.unused[:len(s.unused)-1], r
	return number
}

// drop forgets a row that has no leaves.
func (s *longRows) drop(number int) {
	s.size -= s.rows[number].cost()
	s.rows[number], s.unused = nil, append(s.unused, number)
}

func (s *longRows) setFrontier(r *pagedRow, frontier []byte, complete bool) {
	s.size -= r.cost()
	r.frontier, r.complete = bytes.Clone(frontier), complete
	s.size += r.cost()
}

// newLeaf returns a leaf with a copy of members, and room for extra bytes more.
func (s *longRows) newLeaf(members []byte, extra int) *leaf {
	var l *leaf
	if size := len(members) + extra; size <= pageSize && len(s.spare) > 0 {
		l, s.spare = s.spare[len(s.spare)-1], s.spare[:len(s.spare)-1]
	} else {
		l = &leaf{page: page{data: make([]byte, 0, max(size, pageSize))}}
	}
	l.page = page{data: append(l.data[:0], members...)}
	l.recount()
	s.size += l.cost()
	return l
}

func (s *longRows) freeLeaf(l *leaf) {
	s.size -= l.cost()
	if cap(l.data) == pageSize && len(s.spare) < maxSpare {
		s.spare = append(s.spare, l)
	}
}

func (s *longRows) put(m *memberRef, name []byte, c cell) {
	r, size := m.row, memberSize(name, c.value)
	if len(r.leaves) == 0 {
		r.leaves = append(r.leaves, s.newLeaf(nil, size))
	}
	l := r.leaves[m.leaf]
	for len(l.data)+size-m.size > cap(l.data) {
		s.makeRoom(m, size)
		l = r.leaves[m.leaf]
	}
	if m.size > 0 && !l.absent(m.at) {
		l.present--
	}
	if c.flags&absent == 0 {
		l.present++
		r.disturb(m.leaf, m.leaf+1)
	}
	l.newest = max(l.newest, c.stamp)
	if l.put(m.at, m.size, name, c); l.present == 0 {
		r.liveLeaves() // so that leafOf finds the new head at once
	}
}

// makeRoom takes a step towards a leaf with room for size bytes at m, and keeps m up to date.
func (s *longRows) makeRoom(m *memberRef, size int) {
	r, l := m.row, m.row.leaves[m.leaf]
	if m.size == len(l.data) { // the member is alone
		r.leaves[m.leaf] = s.newLeaf(nil, size)
		s.freeLeaf(l)
		m.at, m.size = 0, 0
		return
	}
	// Rising or falling names start a new leaf, and so leave full ones behind.
	split, extra := m.at, size
	if atEdge := m.size == 0 && (m.at == len(l.data) || m.at == 0); !atEdge {
		split, extra = l.end(0), 0
		for split < len(l.data)/2 && split < l.last {
			split = l.end(split)
		}
	}
	if split == 0 {
		r.leaves = slices.Insert(r.leaves, m.leaf, s.newLeaf(nil, size))
		r.disturb(m.leaf, m.leaf+1)
		return
	}
	r.leaves = slices.Insert(r.leaves, m.leaf+1, s.newLeaf(l.data[split:], extra))
	r.disturb(m.leaf, m.leaf+2)
	if split < len(l.data) {
		l.data = l.data[:split]
		l.recount()
	}
	if m.at >= split {
		m.leaf, m.at = m.leaf+1, m.at-split
	}
}

func (s *longRows) remove(m *memberRef) {
	r, l := m.row, m.row.leaves[m.leaf]
	if !l.absent(m.at) {
		l.present--
	}
	if l.remove(m.at, m.size); len(l.data) > 0 {
		return
	}
	if m.leaf == 0 {
		s.dropFirst(r)
		return
	}
	r.leaves = slices.Delete(r.leaves, m.leaf, m.leaf+1)
	r.disturb(m.leaf, m.leaf)
	s.freeLeaf(l)
}

func (s *longRows) dropFirst(r *pagedRow) {
	s.freeLeaf(r.leaves[0])
	r.leaves[0], r.leaves = nil, r.leaves[1:]
	r.emptyHead, r.emptyTail = max(0, r.emptyHead-1), min(r.emptyTail, len(r.leaves))
}

// dropSettledHead frees the leading leaves that hold only deletes which the delegate has.
func (s *longRows) dropSettledHead(r *pagedRow, applied segment.Stamp) {
	for len(r.leaves) > 1 && r.leaves[0].present == 0 && r.leaves[0].newest < applied {
		s.dropFirst(r)
	}
}
