package table

import (
	"bytes"
	"encoding/binary"
)

const (
	// A page splits at a size between these, unless it has one member.
	minPage = 256
	maxPage = 4 << 10
	// The pages of a queue are smaller, since its members are too, and are set and deleted anywhere.
	queuePage = 512

	edgeSize = 4
	wordSize = 8
	// longName in place of a name's size says that four bytes with the size follow.
	longName = 0xFF
)

// page holds the known members of one range of a row's names. Its entry's key is
// the row and then the lowest name of the range, which is empty in the first page.
//
//	page    directory (4) | edge (4) of each member | room | last member ... first member
//	member  word (8) | name size (1 or 5) | name | value
//
// An edge is the size of the members up to and including its own. Only the first
// page of a row of several has the number of a directory.
type page struct {
	entry // no longer than its size
	// start is where the key ends.
	start int
}

func pageOf(e entry) page { return page{e[:e.size()], e.keyEnd()} }

// member is a cell of a row.
type member struct {
	name []byte
	cell
}

// size includes the edge.
func (m *member) size() int {
	size := edgeSize + wordSize + 1 + len(m.name) + len(m.value)
	if len(m.name) >= longName {
		size += 4
	}
	return size
}

func (m *member) put(dst []byte) {
	binary.LittleEndian.PutUint64(dst, uint64(m.word))
	dst[wordSize], dst = byte(min(len(m.name), longName)), dst[wordSize+1:]
	if len(m.name) >= longName {
		binary.LittleEndian.PutUint32(dst, uint32(len(m.name)))
		dst = dst[4:]
	}
	copy(dst[copy(dst, m.name):], m.value)
}

// cutName returns the name at the start of b, after its size, and what follows.
func cutName(b []byte) (name, rest []byte) {
	size, b := int(b[0]), b[1:]
	if size == longName {
		size, b = int(binary.LittleEndian.Uint32(b)), b[4:]
	}
	return b[:size:size], b[size:]
}

func (p page) directory() int          { return int(binary.LittleEndian.Uint32(p.entry[p.start:])) }
func (p page) setDirectory(number int) { p.setEdge(0, number) }

// edge returns the size of the first n members.
func (p page) edge(n int) int {
	if n == 0 {
		return 0
	}
	return int(binary.LittleEndian.Uint32(p.entry[p.start+edgeSize*n:]))
}

func (p page) setEdge(n, size int) {
	binary.LittleEndian.PutUint32(p.entry[p.start+edgeSize*n:], uint32(size))
}

// used adds up the sizes of the members.
func (p page) used() int { return p.edge(p.length()) + edgeSize*p.length() }

// room returns how much the members may use.
func (p page) room() int { return len(p.entry) - p.start - edgeSize }

func (p page) name(i int) []byte {
	name, _ := cutName(p.entry[len(p.entry)-p.edge(i+1)+wordSize:])
	return name
}

// read returns the parts of a member, which stay in registers as a struct would not.
func (p page) read(i int) (name, value []byte, w word) {
	end := len(p.entry) - p.edge(i)
	data := p.entry[len(p.entry)-p.edge(i+1) : end : end]
	name, value = cutName(data[wordSize:])
	return name, value, word(binary.LittleEndian.Uint64(data))
}

// cellAt takes the result of search.
func (p page) cellAt(i int, found bool) cell {
	if !found {
		return missing(p.has(complete))
	}
	_, value, w := p.read(i)
	return cell{value, w}
}

// appendTo appends the members from first up to end.
func (p page) appendTo(members []member, first, end int) []member {
	for i := first; i < end; i++ {
		name, value, w := p.read(i)
		members = append(members, member{name, cell{value, w}})
	}
	return members
}

// compare is bytes.Compare, quicker where the first eight bytes decide.
func compare(a, b []byte) int {
	if len(a) >= 8 && len(b) >= 8 {
		if x, y := binary.BigEndian.Uint64(a), binary.BigEndian.Uint64(b); x < y {
			return -1
		} else if x > y {
			return 1
		}
	}
	return bytes.Compare(a, b)
}

// search returns the index of the first member at or above name. It tries the
// ends first, where lists grow and queues are read.
func (p page) search(name []byte) (i int, found bool) {
	low, high := 0, p.length()
	for try, probes := high-1, 0; low < high; probes++ {
		switch order := compare(p.name(try), name); {
		case order == 0:
			return try, true
		case order < 0:
			low = try + 1
		default:
			high = try
		}
		if try = (low + high) / 2; probes == 0 {
			try = low
		}
	}
	return low, false
}

// splice puts a gap for a member of the given size, or for none if that is 0, in
// place of the members from i up to end, which are one or none. The page must have the room.
func (p page) splice(i, end, size int) (gap []byte) {
	count, added := p.length(), min(size, 1)
	start, oldEnd, total := p.edge(i), p.edge(end), p.edge(count)
	newEnd := start + size - added*edgeSize
	if end < count {
		edges, shift := p.entry[p.start+edgeSize:], newEnd-oldEnd
		copy(edges[edgeSize*(i+added):], edges[edgeSize*end:edgeSize*count])
		copy(p.entry[len(p.entry)-total-shift:], p.entry[len(p.entry)-total:len(p.entry)-oldEnd])
		for rest := edges[edgeSize*(i+added):][:edgeSize*(count-end)]; len(rest) >= edgeSize; rest = rest[edgeSize:] {
			binary.LittleEndian.PutUint32(rest, binary.LittleEndian.Uint32(rest)+uint32(shift))
		}
	}
	if added > 0 {
		p.setEdge(i+1, newEnd)
	}
	p.setLength(count - (end - i) + added)
	return p.entry[len(p.entry)-newEnd : len(p.entry)-start]
}

// copyTo copies the directory and the members to a page with the same key.
func (p page) copyTo(to page) {
	count := p.length()
	to.setLength(count)
	copy(to.entry[p.start:], p.entry[p.start:][:edgeSize*(count+1)])
	copy(to.entry[len(to.entry)-p.edge(count):], p.entry[len(p.entry)-p.edge(count):])
}
