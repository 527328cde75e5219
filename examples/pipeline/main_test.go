package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/examples/internal/e2e"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
)

func TestMain(m *testing.M) { e2e.Main(m, main) }

// reader follows the output as a consumer would, taking each file once.
type reader struct {
	t       *testing.T
	machine *e2e.Machine
	files   map[string]string
	// missing has the expected rows that have not appeared yet.
	missing map[string]bool
}

func newReader(t *testing.T, m *e2e.Machine, expected string) *reader {
	r := &reader{t: t, machine: m, files: map[string]string{}, missing: map[string]bool{}}
	for row := range strings.Lines(expected) {
		r.missing[row] = true
	}
	return r
}

// poll fails at a row that is wrong or repeated. A row that was shown before its
// checkpoint completed would be one or the other, after a kill.
func (r *reader) poll() {
	paths, err := filepath.Glob(filepath.Join(r.machine.Dir, "out", "*.csv"))
	e2e.Check(r.t, err)
	for _, path := range paths {
		name := filepath.Join("out", filepath.Base(path))
		if _, seen := r.files[name]; seen {
			continue
		}
		r.files[name] = r.machine.Read(name)
		for row := range strings.Lines(r.files[name]) {
			if !r.missing[row] {
				r.t.Fatalf("%s: the row %q is wrong or repeated", name, row)
			}
			delete(r.missing, row)
		}
	}
}

// wantAll checks that every row has appeared, and that no file has changed or gone since.
func (r *reader) wantAll() {
	r.t.Helper()
	if r.poll(); len(r.missing) > 0 {
		r.t.Fatalf("%d rows are missing, from %q on", len(r.missing), slices.Min(slices.Collect(maps.Keys(r.missing))))
	}
	for name, content := range r.files {
		if r.machine.Read(name) != content {
			r.t.Errorf("%s has changed", name)
		}
	}
}

func TestKilledAndRescaledItShowsEachRowOnce(t *testing.T) {
	t.Parallel()
	m, random := e2e.NewMachine(t), rand.New(rand.NewPCG(3, 4))
	out := newReader(t, m, e2e.Routes(t))
	all := len(out.missing)
	start := func(parallelism int) *e2e.Child {
		return m.Start(fmt.Sprint("-state state -out out -json -rate 15000 -checkpoint-every 50ms -materialize-every 20ms -parallelism ", parallelism))
	}

	kills, partial := 0, false
	for ; kills < 12 && len(out.missing) > 0; kills++ {
		child := start([]int{2, 5, 1, 3, 3, 9}[kills%6])
		if kills%2 == 0 { // every other run gets somewhere, however slow the machine is
			before := len(out.missing)
			child.Await(func() bool { out.poll(); return len(out.missing) < before })
		}
		if !child.KillAtRandom(random, m.Store("state"), 1+random.IntN(3), out.poll) {
			child.Output()
			break
		}
		out.poll()
		partial = partial || 0 < len(out.missing) && len(out.missing) < all
	}
	child := start(4)
	child.Await(func() bool { out.poll(); return false })
	last := child.Summary()
	t.Logf("%d kills; the last run resumed at row %d", kills, last.ResumedAt)
	if kills < 2 || !partial || last.ResumedAt == 0 || last.Rows != flightdata.BundledRows {
		t.Errorf("%d kills, output on the way: %t, then %+v", kills, partial, last)
	}
	out.wantAll()

	if again := start(2).Summary(); again.ResumedAt != flightdata.BundledRows || again.Rows != again.ResumedAt {
		t.Errorf("after the end: %+v", again)
	}
	out.wantAll()
	if staged, err := m.Store("out").List(t.Context(), "_cairn/staged/"); err != nil || len(staged) > 0 {
		t.Errorf("left by dead attempts: %v, %v", staged, err)
	}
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
	out := newReader(t, m, "2013-01-01,EWR,IAH,2,-3\n2013-01-02,'=A1,IAH,1,5\n")
	run("1 EWR 7", "1 EWR -3", "1 LGA ").Output()

	run("1 EWR 7").Fails("has 1 rows, but the state is past that")
	run("1 EWR 7", "1 EWR -3", "1 LGA ", "1 EWR 0").Fails("line 5, column time: an earlier run has closed the day 2013-01-01")
	run("1 EWR 7", "1 EWR -3", "1 LGA ", "2 =A1 5", "1 EWR 0").Fails("line 6, column time: 2013-01-01T23:59:59Z comes after a later day")
	run("1 EWR 7", "1 EWR -3", "1 LGA ", "2 =A1 x").Fails("line 5, column 5 (delay)")
	run("1 EWR 7", "1 EWR -3", "1 LGA ", "2 =A1 5").Output()
	m.Start("-input in.csv -out out").Fails("this job is new")
	// Whether the run then succeeds depends on whether its checkpoint has output pending.
	if output, _, _ := m.Start("-input in.csv -state state -out other").Wait(); !strings.Contains(output, "not written again") {
		t.Errorf("a new -out passed without a word:\n%s", output)
	}
	out.wantAll()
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
