package main

import (
	"cmp"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/examples/internal/e2e"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
)

func TestMain(m *testing.M) { e2e.Main(m, main) }

func TestItRunsWithNoSetUp(t *testing.T) {
	if output := e2e.NewMachine(t).Start("-rate 0").Output(); !strings.Contains(output, "finds 26865 rows") {
		t.Fatal(output)
	}
}

func TestKilledAtRandomTheTableHasEachFlightOnce(t *testing.T) {
	const flags = "-state state -out a?b#c%41 -checkpoint-every 50ms -json"
	machine, random := e2e.NewMachine(t), rand.New(rand.NewPCG(1, 1))
	for range 4 {
		if !machine.Start(flags+" -rate 1000").KillAtRandom(random, machine.Store("state"), 2+random.IntN(3), func() {}) {
			t.Fatal("the run ended before it was killed")
		}
	}
	if summary := machine.Start(flags + " -rate 0").Summary(); summary.ResumedAt == 0 {
		t.Fatal("the last run started from nothing")
	}
	machine.Start("-out a?b#c%41").Fails("this job is new")

	var want []row
	miles := map[string]int64{}
	for flight, err := range flightdata.Read("") {
		must(t, err)
		if flight.Tail != "" {
			miles[flight.Tail] += flight.Miles
		}
		want = append(want, row{int64(len(want) + 1), flight.Tail, miles[flight.Tail]})
	}
	got := newTestTable(t, filepath.Join(machine.Dir, "a?b#c%41")).scan()
	slices.SortFunc(got, func(a, b row) int { return cmp.Compare(a.Number, b.Number) })
	if !slices.Equal(got, want) {
		t.Fatalf("the table's %d rows differ from the %d flights", len(got), len(want))
	}
}
