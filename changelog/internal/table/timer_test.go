package table

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/cairn-state/cairn/statebackend"
)

func TestATimerThatIsSetAgainIsLoggedOnceAndCanBeDeleted(t *testing.T) {
	for name, pairs := range map[string]int{"found in its row": 0, "absorbed": 1} {
		t.Run(name, func(t *testing.T) {
			m := newModel(t, 0, 1<<20)
			row := statebackend.AppendHeader(nil, groups.Start, queues)
			key := append(slices.Clip(row), 1)
			m.resizeRepeats(pairs, 64)
			for _, remove := range []func(){
				func() { m.Write(key, len(row), nil, true) },
				func() { m.ClearPage(row, key[len(row):]) },
			} {
				for range 3 {
					m.Write(key, len(row), nil, false)
				}
				if m.Flush(); m.log.Records() != 1 {
					t.Fatalf("%d records", m.log.Records())
				}
				remove()
				if _, found, _ := m.Get(key, len(row)); found {
					t.Fatal("the timer is still there")
				}
			}
		})
	}
}

func TestAWriteToATimerOvertakesNoneToTheSameTimer(t *testing.T) {
	m := newModel(t, 0, 1<<20)
	row := statebackend.AppendHeader(nil, groups.Start, queues)
	kept, deleted := append(slices.Clip(row), 1), append(slices.Clip(row), 2)
	m.Write(kept, len(row), nil, false) // both wait, since there is no row yet
	m.Write(deleted, len(row), nil, false)
	if m.flushTo(m.queue.first + 1); m.queue.end-m.queue.first != 1 {
		t.Fatal("the second write is not waiting")
	}
	m.Write(deleted, len(row), nil, true)
	if _, found, _ := m.Get(deleted, len(row)); found {
		t.Error("the deleted timer is there")
	}
	if _, found, _ := m.Get(kept, len(row)); !found {
		t.Error("the other timer is not there")
	}
}

// setTimers sets one timer for each number that next gives, with names of a size. It deletes one in fifty.
func (m *model) setTimers(sets, nameSize int, next func() int) {
	for range sets {
		key := binary.BigEndian.AppendUint32(statebackend.AppendHeader(nil, groups.Start, queues), uint32(next()))
		change := statebackend.Change{Key: append(key, make([]byte, nameSize-4)...), Delete: m.IntN(50) == 0}
		m.Write(change.Key, rowSize(key), nil, change.Delete)
		m.want.apply(change)
		m.trim()
	}
	m.drain()
	m.audit()
}

// knownTimers counts the timers that the repeats have.
func (m *model) knownTimers() (known int) {
	for key := range m.want {
		if m.repeats.slotOf([]byte(key), hashOf([]byte(key))) != nil {
			known++
		}
	}
	return known
}

func TestRepeatsGrowToFitTheTimersAndGoWhenThoseStopRepeating(t *testing.T) {
	const timers = 1000
	for _, nameSize := range []int{8, 56, 57, 300} {
		t.Run(fmt.Sprint(nameSize), func(t *testing.T) {
			m := newModel(t, 0, 64<<20)
			m.setTimers(30*timers, nameSize, func() int { return m.IntN(timers) })
			if known := m.knownTimers(); known < timers*3/4 || m.repeats.pairs > 3*timers {
				t.Errorf("%d pairs know %d of %d timers", m.repeats.pairs, known, timers)
			}
			m.setTimers(20*timers, nameSize, m.Int)
			if len(m.repeats.slots) > 0 {
				t.Errorf("%d bytes are kept for timers that do not repeat", len(m.repeats.slots))
			}
		})
	}
}

func TestRepeatsKeepToTheirShareOfTheLimit(t *testing.T) {
	m := newModel(t, 0, 1<<20)
	m.setTimers(40_000, 8, func() int { return m.IntN(4000) })
	if size := len(m.repeats.slots); size == 0 || size > m.limit/repeatsShare {
		t.Errorf("they take %d bytes of %d", size, m.limit)
	}
	if m.Trim(m.limit/2, 0); len(m.repeats.slots) > 0 {
		t.Errorf("they keep %d bytes of half the limit", len(m.repeats.slots))
	}
}

func TestARepeatIsNotLoggedThoughItsRowHasBeenEvicted(t *testing.T) {
	m := newModel(t, 0, 1<<20)
	row := statebackend.AppendHeader(nil, groups.Start, queues)
	key := append(slices.Clip(row), 1)
	m.resizeRepeats(1, 64)
	m.Write(key, len(row), nil, false)
	m.want.apply(statebackend.Change{Key: key})
	m.drain()
	m.evict(&m.shards[0], m.find(&m.shards[0], row))
	if _, _, known := m.Peek(key, len(row)); known {
		t.Fatal("the row is still there")
	}
	m.Write(key, len(row), nil, false)
	if m.Flush(); m.log.Records() != 0 {
		t.Errorf("%d records", m.log.Records())
	}
}

func TestATimerThatHasBeenGivenAValueIsNoRepeat(t *testing.T) {
	m := newModel(t, 0, 1<<20)
	row := statebackend.AppendHeader(nil, groups.Start, queues)
	key := append(slices.Clip(row), 1)
	m.resizeRepeats(1, 64)
	for _, want := range []string{"", "a", ""} {
		m.Write(key, len(row), []byte(want), false)
		if value, found, _ := m.Get(key, len(row)); !found || string(value) != want {
			t.Fatalf("got %q (found %v), want %q", value, found, want)
		}
	}
}
