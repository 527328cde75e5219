package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/examples/internal/e2e"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
)

func TestMain(m *testing.M) { e2e.Main(m, main) }

func TestKilledAndRescaledItShowsEachRowOnce(t *testing.T) {
	t.Parallel()
	m := e2e.NewMachine(t)
	m.KillAndRescale(m.Follow("out", e2e.Routes(t)))
}

// input has a row for each "day origin delay".
func input(rows ...string) string {
	file := "time,tailnum,origin,dest,delay,distance\n"
	for _, row := range rows {
		cells := strings.Split(row, " ")
		file += fmt.Sprintf("2013-01-0%sT23:59:59Z,,%s,IAH,%s,1\n", cells[0], cells[1], cells[2])
	}
	return file
}

func TestChangedInputNeverRepeatsADay(t *testing.T) {
	t.Parallel()
	m := e2e.NewMachine(t)
	run := func(rows ...string) *e2e.Child {
		m.Write("in.csv", input(rows...))
		return m.Start("-input in.csv -state state -out out -parallelism 2")
	}
	out := m.Follow("out", "2013-01-01,EWR,IAH,2,-3\n2013-01-02,'=A1,IAH,1,5\n")
	run("1 EWR 7", "1 EWR -3", "1 LGA ").Output()

	run("1 EWR 7").Fails("has 1 rows, but the state is past that")
	run("1 EWR 7", "1 EWR -3", "1 LGA ", "1 EWR 0").Fails("line 5, column time: an earlier run has closed the day 2013-01-01")
	run("1 EWR 7", "1 EWR -3", "1 LGA ", "2 =A1 5", "1 EWR 0").Fails("line 6, column time: 2013-01-01T23:59:59Z comes after a later day")
	run("1 EWR 7", "1 EWR -3", "1 LGA ", "2 =A1 x").Fails("line 5, column 5 (delay)")
	run("1 EWR 7", "1 EWR -3", "1 LGA ", "2 =A1 5").Output()
	m.Start("-input in.csv -out out").Fails("this job is new")
	m.Start("-input in.csv -state fresh -out first").Output() // Its last checkpoint holds output.
	if output := m.Start("-input in.csv -state fresh -out other").Output(); !strings.Contains(output, "not written again") {
		t.Errorf("a new -out passed without a word:\n%s", output)
	}
	out.WantAll()
}

func TestWithoutStateOrOutItLeavesNothing(t *testing.T) {
	m := e2e.NewMachine(t)
	m.Write("in.csv", input("1 EWR 7"))
	m.Start("-input in.csv").Output()
	m.Start("-parallelism 0").Fails("-parallelism must be from 1 to 128")
	m.Start("-out in.csv/out").Fails("-out:")
	if left, _ := filepath.Glob(filepath.Join(m.Temp, "*")); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestStateOfTheFirstReleaseIsRefusedWithTheWayOut(t *testing.T) {
	m := e2e.NewMachine(t)
	job, err := cairn.OpenJob(t.Context(), cairn.Options{Storage: m.Store("state"), Delegate: memory.New()},
		cairn.JobOptions{Operators: []cairn.Operator{{Name: "read", Parallelism: 1, Source: true}}})
	e2e.Check(t, err)
	store, err := job.OpenTask(t.Context(), cairn.TaskID{Operator: "read"})
	e2e.Check(t, err)
	positions, err := state.NewSplitList(store, "positions", codec.Int64)
	e2e.Check(t, err)
	e2e.Check(t, cmp.Or(positions.Append(1), store.Finish(t.Context())))
	last, err := job.Checkpoint()
	e2e.Check(t, err)
	_, err = last.Wait(t.Context())
	e2e.Check(t, cmp.Or(err, store.Close(), job.Close()))

	m.Start("-state state -out out").Fails("finish the job with that, or give a new -state and -out")
}
