package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/examples/internal/e2e"
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { e2e.Main(m, main) }

const (
	header   = "time,carrier,tailnum,origin,dest,delay,distance\n"
	row      = "2013-01-01T10:15:00Z,UA,N1,EWR,IAH,-2,100\n"
	outStart = "tailnum,flights,miles,max_delay\n"
)

func wantFile(t *testing.T, m *e2e.Machine, name, want string) {
	t.Helper()
	if got := m.Read(name); got != want {
		t.Errorf("%s has %d bytes, want %d:\n%.200s", name, len(got), len(want), got)
	}
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestWithNoFlagsItMaterializesAfterTheSavepointAndLeavesNothing(t *testing.T) {
	t.Parallel()
	m := e2e.NewMachine(t)
	output := m.Start("").Output()
	// One run may have begun before the savepoint; a second proves that the guard has opened.
	if _, after, _ := strings.Cut(output, "row   8955  SAVEPOINT"); strings.Count(after, "materialized base") < 2 {
		t.Errorf("no materializations after a savepoint:\n%s", output)
	}
	if strings.ContainsAny(output, "\r\x1b") {
		t.Errorf("terminal codes in a pipe: %q", output)
	}
	wantEmpty(t, m.Dir)
	wantEmpty(t, m.Temp)
}

// killUntilDone also checks that the savepoint, taken somewhere among the kills, gives the same result.
func killUntilDone(t *testing.T, m *e2e.Machine, state storage.Storage, savepoint string, patience int) {
	random, want := rand.New(rand.NewPCG(1, 2)), e2e.Aircraft(t)
	flags := fmt.Sprintf("-state %s -savepoint-to %s -out out.csv -json -checkpoint-every 50ms -materialize-every 20ms", state.Location(), savepoint)
	wholeOrAbsent := func() {
		if got, err := os.ReadFile(filepath.Join(m.Dir, "out.csv")); err == nil && string(got) != want {
			t.Fatalf("out.csv is visible with %d of %d bytes", len(got), len(want))
		}
	}
	// Each run lives longer than the one before, so that one finishes on any machine. More patience means more kills.
	kills, child := 0, m.Start(flags+" -rate 20000")
	for child.KillAtRandom(random, state, 1+kills*kills/patience, wholeOrAbsent) {
		kills++
		child = m.Start(flags + " -rate 20000")
	}
	last := child.Summary()
	t.Logf("%d kills; the last run resumed at row %d", kills, last.ResumedAt)
	if kills < 2 || last.ResumedAt == 0 || last.Rows != flightdata.BundledRows {
		t.Errorf("%d kills, then %+v", kills, last)
	}
	wantFile(t, m, "out.csv", want)

	from := m.Start("-rate 0 -json -out from.csv -from " + savepoint).Summary()
	if from.ResumedAt != flightdata.BundledRows/3 {
		t.Errorf("from the savepoint: %+v", from)
	}
	wantFile(t, m, "from.csv", want)
}

func TestKilledAtRandomItWritesTheExactResult(t *testing.T) {
	t.Parallel()
	m := e2e.NewMachine(t)
	killUntilDone(t, m, m.Store("state"), "savepoint", 4)
}

func TestKilledAtRandomOnS3(t *testing.T) {
	t.Parallel()
	m, state := e2e.NewMachine(t), s3test.New(t)
	m.Env = state.Env()
	killUntilDone(t, m, state.Store(), s3test.New(t).URL(), 1)
}

func TestCtrlCLeavesNothing(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a test cannot send Ctrl-C here")
	}
	m := e2e.NewMachine(t)
	child := m.Start("-rate 10 -out out.csv")
	child.Await(func() bool {
		made, _ := filepath.Glob(filepath.Join(m.Temp, "*", "work"))
		return len(made) > 0
	})
	child.Signal(os.Interrupt)
	child.Fails("interrupted")
	wantEmpty(t, m.Dir)
	wantEmpty(t, m.Temp)
}

func TestResuming(t *testing.T) {
	m := e2e.NewMachine(t)
	const flags = "-input in.csv -state state -out out.csv -json -rate 0"
	resume := func(rows int, resumedAt int64) {
		t.Helper()
		m.Write("in.csv", header+strings.Repeat(row, rows))
		if got := m.Start(flags).Summary(); got.ResumedAt != resumedAt || got.Rows != int64(rows) || got.AfterSavepoint != nil {
			t.Errorf("%+v, want rows %d to %d", got, resumedAt, rows)
		}
		wantFile(t, m, "out.csv", fmt.Sprintf("%sN1,%d,%d,-2\n", outStart, rows, 100*rows))
	}
	resume(2, 0)
	resume(2, 2)

	m.Write("in.csv", header+row)
	m.Start(flags).Fails("has 1 rows, but the state is at row 2")
	m.Write("in.csv", header+row+row+strings.Replace(row, "100", "far", 1))
	m.Start(flags).Fails("in.csv: line 4, column 7 (distance)")
	resume(5, 2)
}

func TestSavepointDestinations(t *testing.T) {
	m := e2e.NewMachine(t)
	const flags = "-input in.csv -json -savepoint-at 2 -savepoint-to "
	m.Write("in.csv", header+row+row)
	m.Start(flags + "saved -state a").Output()
	manifest := filepath.Join("saved", checkpoint.SavepointManifest)
	first := m.Read(manifest)

	m.Start(flags + "saved -state a").Output()
	m.Start(flags + "saved -state b").Fails("a savepoint of another job")
	wantFile(t, m, manifest, first)

	// Without its manifest it is what a kill leaves, and is written again.
	e2e.Check(t, os.Remove(filepath.Join(m.Dir, manifest)))
	m.Start("-input in.csv -from saved").Fails("not a complete savepoint")
	m.Write("in.csv", header+row+row+row)
	m.Start(flags + "saved -state a").Output()
	for _, want := range []int64{2, 3} { // the second run has a checkpoint, and ignores -from
		if got := m.Start("-input in.csv -json -state c -from saved").Summary(); got.ResumedAt != want {
			t.Errorf("resumed at %d, want %d", got.ResumedAt, want)
		}
		e2e.Check(t, os.RemoveAll(filepath.Join(m.Dir, "saved")))
	}

	m.Write("mine/notes.txt", "keep")
	m.Start(flags + "mine").Fails("is not empty")
	wantFile(t, m, "mine/notes.txt", "keep")
}

func TestTailNumbersStayText(t *testing.T) {
	m := e2e.NewMachine(t)
	m.Write("in.csv", header+strings.Replace(row, "N1", `"=SUM(1,2)"`, 1)+strings.NewReplacer("N1", "@x", "-2", "").Replace(row))
	m.Start("-input in.csv -out out.csv").Output()
	wantFile(t, m, "out.csv", outStart+"\"'=SUM(1,2)\",1,100,-2\n'@x,1,100,\n")
}

func TestBadFlagsNameTheCause(t *testing.T) {
	m := e2e.NewMachine(t)
	m.Write("in.csv", header+row)
	for flags, want := range map[string]string{
		"in.csv":                        "unexpected argument",
		"-rate -1":                      "-rate must be",
		"-checkpoint-every 0":           "-checkpoint-every must be",
		"-materialize-every -1s":        "-materialize-every must be",
		"-input absent.csv":             "-input:",
		"-state gs://bucket":            "-state: gs://",
		"-state in.csv/state":           "in.csv",
		"-out absent/out.csv":           "no directory absent",
		"-out .":                        "not a regular file",
		"-input in.csv -out ./in.csv":   "would overwrite -input",
		"-state same -out same":         "need different names",
		"-savepoint-at -1":              "-savepoint-at must be",
		"-input in.csv -savepoint-to s": "needs -savepoint-at",
		"-input in.csv -savepoint-at 2": "the input ends at row 1",
	} {
		m.Start(flags).Fails(want)
	}
}
