package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cairn-state/cairn/examples/internal/flightdata"
)

// Follower follows a directory of output as a consumer would, taking each file once.
type Follower struct {
	machine *Machine
	dir     string
	files   map[string]string
	// missing has the expected rows that have not appeared yet.
	missing map[string]bool
}

// Follow returns a follower of a directory of the working directory, which is to get the expected lines.
func (m *Machine) Follow(dir, expected string) *Follower {
	f := &Follower{machine: m, dir: dir, files: map[string]string{}, missing: map[string]bool{}}
	for row := range strings.Lines(expected) {
		f.missing[row] = true
	}
	return f
}

// poll fails at a row that is wrong or repeated. A row that was shown before its
// checkpoint completed would be one or the other, after a kill.
func (f *Follower) poll() {
	paths, err := filepath.Glob(filepath.Join(f.machine.Dir, f.dir, "*.csv"))
	Check(f.machine.t, err)
	for _, path := range paths {
		name := filepath.Join(f.dir, filepath.Base(path))
		if _, seen := f.files[name]; seen {
			continue
		}
		f.files[name] = f.machine.Read(name)
		for row := range strings.Lines(f.files[name]) {
			if !f.missing[row] {
				f.machine.t.Fatalf("%s: the row %q is wrong or repeated", name, row)
			}
			delete(f.missing, row)
		}
	}
}

// WantAll checks that every row has appeared, and that no file has changed or gone since.
func (f *Follower) WantAll() {
	t := f.machine.t
	t.Helper()
	if f.poll(); len(f.missing) > 0 {
		t.Fatalf("%s: %d rows are missing, from %q on", f.dir, len(f.missing), slices.Min(slices.Collect(maps.Keys(f.missing))))
	}
	for name, content := range f.files {
		if f.machine.Read(name) != content {
			t.Errorf("%s has changed", name)
		}
	}
}

// KillAndRescale runs a job over the bundled month, with "-out out", through kills at
// changing parallelism. It checks that each row of the followers appears once.
func (m *Machine) KillAndRescale(followers ...*Follower) {
	t, random := m.t, rand.New(rand.NewPCG(3, 4))
	missing := func() (rows int) {
		for _, f := range followers {
			f.poll()
			rows += len(f.missing)
		}
		return rows
	}
	start := func(parallelism int) *Child {
		return m.Start(fmt.Sprint("-state state -out out -json -rate 15000 -checkpoint-every 50ms -materialize-every 20ms -parallelism ", parallelism))
	}

	all, kills, partial := missing(), 0, false
	for ; kills < 12 && missing() > 0; kills++ {
		before := missing()
		child := start([]int{2, 5, 1, 3, 3, 9}[kills%6])
		if kills%2 == 0 { // every other run gets somewhere, however slow the machine is
			child.Await(func() bool { return missing() < before })
		}
		if !child.KillAtRandom(random, m.Store("state"), 1+random.IntN(3), func() { missing() }) {
			child.Output()
			break
		}
		partial = partial || 0 < missing() && missing() < all
	}
	child := start(4)
	child.Await(func() bool { missing(); return false })
	last := child.Summary()
	t.Logf("%d kills; the last run resumed at row %d", kills, last.ResumedAt)
	if kills < 2 || !partial || last.ResumedAt == 0 || last.Rows != flightdata.BundledRows {
		t.Errorf("%d kills, output on the way: %t, then %+v", kills, partial, last)
	}
	for _, f := range followers {
		f.WantAll()
	}

	if again := start(2).Summary(); again.ResumedAt != flightdata.BundledRows || again.Rows != again.ResumedAt {
		t.Errorf("after the end: %+v", again)
	}
	for _, f := range followers {
		f.WantAll()
		if staged, err := m.Store(f.dir).List(t.Context(), "_cairn/staged/"); err != nil || len(staged) > 0 {
			t.Errorf("left by dead attempts: %v, %v", staged, err)
		}
	}
}
