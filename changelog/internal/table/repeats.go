package table

import (
	"bytes"
	"encoding/binary"

	"github.com/cairn-state/cairn/internal/sys/prefetch"
)

const (
	minRepeatPairs = 16
	// repeatsShare is the part of the table's limit that repeats may take.
	repeatsShare = 12
	// maxRepeats keeps short the write that waits for new slots to be cleared.
	maxRepeats = 32 << 20
	// setsPerReview is the fewest sets that say anything about a job.
	setsPerReview = 1 << 10
	keySizeSize   = 2
)

// repeats knows some of the timers that are set. Each record of a window sets the window's timer
// again, and here that takes one look instead of a search of its row. Like a clean cell, a timer may go at any time.
//
//	slot  key size (2), which is 0 if it is free | key | room
type repeats struct {
	// slots has a pair for each hash. It is empty unless most sets are repeats.
	slots        []byte
	pairs, width int
	since        repeatCounts
}

// repeatCounts is what has happened since the last review.
type repeatCounts struct {
	// Of the sets, repeated ones found their timer there, and crowded ones took the slot of another.
	sets, repeated, crowded, tooLong int
}

func (r *repeats) fits(key []byte) bool { return keySizeSize+len(key) <= r.width }

func (r *repeats) pairOf(hash uint32) []byte {
	return r.slots[int(uint64(hash)*uint64(r.pairs)>>32)*2*r.width:][:2*r.width]
}

func keyIn(slot []byte) []byte { return slot[keySizeSize:][:binary.LittleEndian.Uint16(slot)] }

// slotOf returns the slot that has a key, or nil.
func (r *repeats) slotOf(key []byte, hash uint32) []byte {
	for pair := r.pairOf(hash); len(pair) > 0; pair = pair[r.width:] {
		if bytes.Equal(keyIn(pair), key) {
			return pair
		}
	}
	return nil
}

// absorbs reports whether a write sets a timer that is known to be there, and so need not be made.
func (r *repeats) absorbs(w *queuedWrite) bool {
	return w.repeatHash != 0 && !w.deleted && len(w.value) == 0 && r.slotOf(w.key, w.repeatHash) != nil
}

// add takes note of a set that was not absorbed.
func (r *repeats) add(key []byte, repeated bool) {
	r.since.sets++
	if repeated {
		r.since.repeated++
	}
	if !r.fits(key) {
		r.since.tooLong++
		return
	}
	hash := hashOf(key)
	if r.slotOf(key, hash) != nil {
		return
	}
	first, second := r.pairOf(hash)[:r.width], r.pairOf(hash)[r.width:]
	if len(keyIn(first)) > 0 {
		if len(keyIn(second)) > 0 {
			r.since.crowded++
		}
		copy(second, first)
	}
	binary.LittleEndian.PutUint16(first, uint16(len(key)))
	copy(first[keySizeSize:], key)
}

func (r *repeats) remove(key []byte) {
	if !r.fits(key) {
		return
	}
	if slot := r.slotOf(key, hashOf(key)); slot != nil {
		clear(slot[:keySizeSize])
	}
}

// reviewRepeats widens or doubles the slots while that would absorb more, and gives them up if they are of little use or past their share.
func (t *Table) reviewRepeats(limit int) {
	r, most := &t.repeats, min(limit/repeatsShare, maxRepeats)
	if len(r.slots) > most+most/2 { // the limit moves with the log
		t.resizeRepeats(0, 0)
	}
	since := r.since
	if since.sets < max(setsPerReview, 4*r.pairs) {
		return
	}
	r.since = repeatCounts{}
	switch {
	case 3*since.repeated < since.sets:
		t.resizeRepeats(0, 0)
	case 2*since.repeated < since.sets: // too few to pay for more
	case 8*since.tooLong > since.sets && r.width < maxQueued:
		width := r.width + prefetch.Line
		t.resizeRepeats(min(max(r.pairs, minRepeatPairs), most/(2*width)), width)
	case 16*since.crowded > since.sets && 3*r.pairs*r.width < most:
		t.resizeRepeats(min(2*r.pairs, most/(2*r.width)), r.width)
	}
}

// resizeRepeats forgets every timer.
func (t *Table) resizeRepeats(pairs, width int) {
	t.overhead += 2*pairs*width - len(t.repeats.slots)
	t.arena.Random.Free(t.repeats.slots)
	if t.repeats = (repeats{}); pairs > 0 {
		t.repeats = repeats{slots: t.arena.Random.Alloc(2 * pairs * width), pairs: pairs, width: width}
		clear(t.repeats.slots)
	}
}
