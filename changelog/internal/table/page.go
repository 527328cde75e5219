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
	queuePage = 768

	edgeSize = 4
	// pageHeaderSize has the directory and the first edge.
	pageHeaderSize = 4 + edgeSize
	wordSize       = 8
	// longName in place of a name's size says that four bytes with the size follow.
	longName = 0xFF
)

// page holds the known members of one range of a row's names. Its entry's key is
// the row and then the lowest name of the range, which is empty in the first page.
//
//	page    directory (4) | edge (4) before each member, and after the last | room | last member ... first member | room
//	member  word (8) | name size (1 or 5) | name | value
//
// An edge is a distance from the end of the page. Rows are mostly emptied from the front, and
// that moves no member. Only the first page of a row of several has the number of a directory.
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

func (p page) directory() int { return int(binary.LittleEndian.Uint32(p.entry[p.start:])) }

func (p page) setDirectory(number int) {
	binary.LittleEndian.PutUint32(p.entry[p.start:], uint32(number))
}

// edges starts with the edge before member i.
func (p page) edges(i int) []byte { return p.entry[p.start+pageHeaderSize+edgeSize*(i-1):] }

func (p page) edge(i int) int      { return int(binary.LittleEndian.Uint32(p.edges(i))) }
func (p page) setEdge(i, edge int) { binary.LittleEndian.PutUint32(p.edges(i), uint32(edge)) }

// used adds up the sizes of the members.
func (p page) used() int { return p.edge(p.length()) - p.edge(0) + edgeSize*p.length() }

// room returns how much the members may use.
func (p page) room() int { return len(p.entry) - p.start - pageHeaderSize }

// bytesOf returns the members from first up to end.
func (p page) bytesOf(first, end int) []byte {
	return p.entry[len(p.entry)-p.edge(end) : len(p.entry)-p.edge(first)]
}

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

// search returns the index of the first member at or above name. It tries the last first, where rows grow.
func (p page) search(name []byte) (i int, found bool) { return p.searchFrom(p.length()-1, name) }

// searchFrom is search, and quick if the guess is right.
func (p page) searchFrom(guess int, name []byte) (i int, found bool) {
	low, high := 0, p.length()
	for try := guess; low < high; try = (low + high) / 2 {
		switch order := compare(p.name(try), name); {
		case order == 0:
			return try, true
		case order < 0:
			low = try + 1
		default:
			high = try
		}
	}
	return low, false
}

// splice puts a gap for a member of the given size, or for none if that is 0, in
// place of the members from i up to end, which are one or none. The page must have the room.
func (p page) splice(i, end, size int) (gap []byte) {
	count, added := p.length(), min(size, 1)
	if i == 0 && end == 1 && added == 0 {
		copy(p.edges(0), p.edges(1)[:edgeSize*count])
		p.setLength(count - 1)
		return nil
	}
	if p.edge(0) > 0 && p.edge(0)+p.used()+size > p.room() {
		p.copyTo(p)
	}
	start, oldEnd, total := p.edge(i), p.edge(end), p.edge(count)
	newEnd := start + size - added*edgeSize
	if end < count {
		copy(p.entry[len(p.entry)-total-(newEnd-oldEnd):], p.bytesOf(end, count))
		shiftEdges(p.edges(i+added+1), p.edges(end + 1)[:edgeSize*(count-end)], newEnd-oldEnd)
	}
	if added > 0 {
		p.setEdge(i+1, newEnd)
	}
	p.setLength(count - (end - i) + added)
	return p.entry[len(p.entry)-newEnd : len(p.entry)-start]
}

// shiftEdges copies edges, and adds a distance to each.
func shiftEdges(to, from []byte, distance int) {
	for to = to[:copy(to, from)]; len(to) >= edgeSize; to = to[edgeSize:] {
		binary.LittleEndian.PutUint32(to, binary.LittleEndian.Uint32(to)+uint32(distance))
	}
}

// copyTo copies the members to the very end of a page, which may be p itself.
func (p page) copyTo(to page) {
	count := p.length()
	members := p.bytesOf(0, count)
	copy(to.entry[len(to.entry)-len(members):], members)
	shiftEdges(to.edges(0), p.edges(0)[:edgeSize*(count+1)], -p.edge(0))
	to.setLength(count)
}
