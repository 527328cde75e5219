package table

import (
	"bytes"
	"encoding/binary"

	"github.com/cairn-state/cairn/internal/format/segment"
)

// pageSize is what a page holds before it splits, unless one member is larger.
const pageSize = 1 << 10

// page is a run of a row's members in ascending order, each laid out as
//
//	stamp (8) | flags (1) | name size (1) | value size (1) | name | value
//
// If either size needs more than a byte, the wide flag is set and each takes four.
type page struct {
	data []byte
	// last is the offset of the last member, so that appending needs no search.
	last int
	// finger is the offset of the member last written, where a search in order can resume.
	finger int
}

const (
	flagsAt            = 8
	narrowHeader       = 11
	wideHeader         = 17
	wide         flags = 1 << 7
)

func headerFor(name, value []byte) int {
	if len(name)|len(value) > 0xFF {
		return wideHeader
	}
	return narrowHeader
}

func memberSize(name, value []byte) int { return headerFor(name, value) + len(name) + len(value) }

// bounds returns where the name and the value of the member at an offset begin, and where it ends.
func (p *page) bounds(at int) (name, value, end int) {
	header := p.data[at : at+narrowHeader]
	if flags(header[flagsAt])&wide == 0 {
		value = at + narrowHeader + int(header[9])
		return at + narrowHeader, value, value + int(header[10])
	}
	sizes := binary.LittleEndian.Uint64(p.data[at+9:])
	value = at + wideHeader + int(uint32(sizes))
	return at + wideHeader, value, value + int(sizes>>32)
}

func (p *page) name(at int) []byte {
	name, value, _ := p.bounds(at)
	return p.data[name:value]
}

func (p *page) end(at int) int {
	_, _, end := p.bounds(at)
	return end
}

func (p *page) absent(at int) bool { return flags(p.data[at+flagsAt])&absent != 0 }

func (p *page) stamp(at int) segment.Stamp {
	return segment.Stamp(binary.LittleEndian.Uint64(p.data[at:]))
}

func (p *page) cell(at int) cell {
	_, value, end := p.bounds(at)
	return cell{value: p.data[value:end:end], stamp: p.stamp(at), flags: flags(p.data[at+flagsAt]) &^ wide}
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

// seek returns the offset of the first member at or above name, and its size if it is name.
func (p *page) seek(name []byte) (at, size int) {
	if len(p.data) == 0 || compare(p.name(p.last), name) < 0 {
		return len(p.data), 0
	}
	if p.finger > 0 && compare(p.name(p.finger), name) <= 0 {
		at = p.finger
	}
	for {
		start, value, end := p.bounds(at)
		if order := compare(p.data[start:value], name); order == 0 {
			return at, end - at
		} else if order > 0 {
			return at, 0
		}
		at = end
	}
}

// before returns the offset of the member that ends at the given one, which is not 0.
func (p *page) before(end int) (at int) {
	for next := p.end(0); next < end; next = p.end(at) {
		at = next
	}
	return at
}

// put stores a member in place of oldSize bytes. The page must have the capacity.
func (p *page) put(at, oldSize int, name []byte, c cell) {
	size, used := memberSize(name, c.value), len(p.data)
	if at+oldSize == used {
		p.data, p.last = p.data[:at+size], at
	} else if size != oldSize {
		tail := p.data[at+oldSize:]
		p.data, p.last = p.data[:used+size-oldSize], p.last+size-oldSize
		copy(p.data[at+size:], tail)
	}
	p.finger = at
	member := p.data[at : at+size]
	binary.LittleEndian.PutUint64(member, uint64(c.stamp))
	header := headerFor(name, c.value)
	if header == narrowHeader {
		member[flagsAt], member[9], member[10] = byte(c.flags), byte(len(name)), byte(len(c.value))
	} else {
		member[flagsAt] = byte(c.flags | wide)
		binary.LittleEndian.PutUint64(member[9:], uint64(len(c.value))<<32|uint64(len(name)))
	}
	copy(member[header:], name)
	copy(member[header+len(name):], c.value)
}

func (p *page) remove(at, size int) {
	switch {
	case at < p.last:
		p.last -= size
	case at > 0:
		p.last = p.before(at)
	}
	p.data, p.finger = append(p.data[:at], p.data[at+size:]...), 0
}

// filter removes the members that keep declines, given their offsets.
func (p *page) filter(keep func(at int) bool) {
	used := 0
	p.last, p.finger = 0, 0
	for at := 0; at < len(p.data); {
		end := p.end(at)
		if keep(at) {
			if used != at {
				copy(p.data[used:], p.data[at:end])
			}
			p.last, used = used, used+end-at
		}
		at = end
	}
	p.data = p.data[:used]
}
