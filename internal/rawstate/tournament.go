package rawstate

import (
	"math"
	"math/bits"
)

// contender is a key group, by its index in the task, and the time of its first timer.
type contender struct {
	at    int64
	group int
}

// nobody stands for a group without timers, and loses to any other.
var nobody = contender{at: math.MaxInt64, group: math.MaxInt}

// tournament finds the group with the earliest timer. Its second half has a
// place for each group, and place i before that has the winner of 2i and 2i+1.
// Unlike a heap, it need not track where each group has moved to.
type tournament []contender

func newTournament(groups int) tournament {
	t := make(tournament, 2*max(1, groups))
	for i := range t {
		t[i] = nobody
	}
	return t
}

func (t tournament) first() contender { return t[1] }

// beats compares by time, then by group. It has no branch, since the processor would guess half of them wrong.
func (c contender) beats(other contender) bool {
	const sign = 1 << 63
	_, borrow := bits.Sub64(uint64(c.group), uint64(other.group), 0)
	_, borrow = bits.Sub64(uint64(c.at)^sign, uint64(other.at)^sign, borrow)
	return borrow != 0
}

// lower gives a group an earlier time, and leaves it one that is earlier still.
func (t tournament) lower(c contender) {
	if c.beats(t[len(t)/2+c.group]) {
		t.set(c.group, c)
	}
}

func (t tournament) set(group int, c contender) {
	for i := len(t)/2 + group; i > 0 && t[i] != c; i /= 2 {
		t[i] = c
		if rival := t[i^1]; rival.beats(c) {
			c = rival
		}
	}
}
