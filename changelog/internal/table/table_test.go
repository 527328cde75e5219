package table

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/statebackend"
)

// audit recounts what the table keeps count of.
func audit(t *testing.T, table *Table) {
	t.Helper()
	var live, candidates, deadBytes, size int
	for _, chunk := range table.arena.chunks {
		size += cap(chunk)
		for e := entry(chunk); len(e) > 0; e = e[e.size():] {
			if e.kind() == dead {
				deadBytes += e.size()
				continue
			}
			if live++; e.fitsSeat() {
				candidates++
			}
			if found := table.find(e.key()).entry; found == nil || &found[0] != &e[0] {
				t.Fatalf("the index has lost %x", e.key())
			}
		}
	}
	got := [...]int{table.index.count, table.seats.candidates, table.arena.garbage + table.seats.free*seatSize, table.arena.size + table.seats.size()}
	if want := [...]int{live, candidates, deadBytes, size}; got != want {
		t.Fatalf("entries, candidates, free bytes and size are %v, but count up to %v", got, want)
	}
}

// Seats need more keys than the changelog's model test has.
func TestSeatsComeAndGoWithMemory(t *testing.T) {
	const keys, plenty, little = 2 * minSeated, 64 << 20, 1 << 20
	var log segment.Buffer
	table := New(&log, true)
	defer table.Free()
	defer log.Free()
	random, want := rand.New(rand.NewPCG(3, 4)), make([][]byte, keys)
	state := statebackend.StateIDOf("points", statebackend.Point)

	run := func(limit, steps int, mayForget bool) {
		for step := range steps {
			n := random.IntN(keys)
			key := statebackend.AppendKey(nil, 0, state, binary.BigEndian.AppendUint32(nil, uint32(n)), nil)
			value, found, known := table.Get(key, len(key))
			if !known && !mayForget || known && (found != (want[n] != nil) || !bytes.Equal(value, want[n])) {
				t.Fatalf("key %d is %x (found %v, known %v), want %x", n, value, found, known, want[n])
			}
			if want[n] = bytes.Repeat([]byte{byte(step)}, random.IntN(40)); random.IntN(20) == 0 {
				want[n] = nil
			}
			if table.Write(key, len(key), want[n], want[n] == nil); step%1000 == 0 {
				draft := log.Seal()
				draft.Free()
				table.SetApplied(log.Start())
				table.Trim(limit, 1<<20)
			}
		}
		audit(t, table)
	}
	run(plenty, 5*keys, false)
	if seated := table.seats.size()/seatSize - table.seats.free; seated < keys/3 {
		t.Errorf("only %d of %d keys are seated", seated, keys)
	}
	run(little, keys, true)
	if table.seats.size() > 0 || table.Size() > little*9/8 {
		t.Errorf("%d bytes, %d of them seats, under a limit of %d", table.Size(), table.seats.size(), little)
	}
}
