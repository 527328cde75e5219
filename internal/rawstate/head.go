package rawstate

import (
	"bytes"
	"math"
	"slices"
	"unsafe"

	"github.com/cairn-state/cairn/internal/format/layout"
)

// head holds copies of the first timers of one key group, in order: exactly
// those below rest, or all of them if complete is set. The backend is only ever
// scanned from rest, and so not over the tombstones of the timers that have fired.
type head struct {
	slots []slot
	// first is the index of the first slot in use.
	first int
	// data holds the members, and gaps where removed ones were.
	data []byte
	// size is the memory that the timers in use take.
	size     int
	rest     []byte
	complete bool
}

// slot is the place of a member in the data.
type slot struct{ start, end uint32 }

const slotSize = int(unsafe.Sizeof(slot{}))

func (h *head) empty() bool { return h.first == len(h.slots) }

func (h *head) member(s slot) []byte { return h.data[s.start:s.end] }

// front returns the first member of a head that is not empty.
func (h *head) front() []byte { return h.member(h.slots[h.first]) }

// contender gives the time of the group's first timer. For an empty head that
// is only a lower bound, to be made exact when it wins.
func (h *head) contender(group int) contender {
	switch {
	case !h.empty():
		return contender{layout.TimerTime(h.front()), group}
	case h.complete:
		return nobody
	case len(h.rest) == 0:
		return contender{math.MinInt64, group}
	default:
		return contender{layout.TimerTime(h.rest), group}
	}
}

func (h *head) covers(member []byte) bool { return h.complete || bytes.Compare(member, h.rest) < 0 }

func (h *head) search(member []byte) (index int, found bool) {
	index, found = slices.BinarySearchFunc(h.slots[h.first:], member, func(s slot, member []byte) int {
		return bytes.Compare(h.member(s), member)
	})
	return h.first + index, found
}

// insertAt copies a member in, to be the one at index.
func (h *head) insertAt(index int, member []byte) {
	start := len(h.data)
	h.data = append(h.data, member...)
	h.slots = slices.Insert(h.slots, index, slot{uint32(start), uint32(len(h.data))})
	h.size += len(member) + slotSize
}

func (h *head) removeAt(index int) {
	h.size -= len(h.member(h.slots[index])) + slotSize
	if index == h.first {
		h.first++
	} else {
		h.slots = slices.Delete(h.slots, index, index+1)
	}
	if h.empty() {
		h.slots, h.first, h.data = h.slots[:0], 0, h.data[:0]
	}
}

// trim leaves the last timers to the backend until the others fit the limit.
func (h *head) trim(limit int) {
	for h.size > limit && len(h.slots)-h.first > 1 {
		last := len(h.slots) - 1
		h.rest, h.complete = append(h.rest[:0], h.member(h.slots[last])...), false
		h.removeAt(last)
	}
}

// compact closes the gaps, by way of scratch, which it returns for reuse.
func (h *head) compact(scratch []byte) []byte {
	scratch = scratch[:0]
	for i, s := range h.slots[h.first:] {
		start := len(scratch)
		scratch = append(scratch, h.member(s)...)
		h.slots[i] = slot{uint32(start), uint32(len(scratch))}
	}
	h.slots, h.first = h.slots[:len(h.slots)-h.first], 0
	h.data = append(h.data[:0], scratch...)
	return scratch
}
