package workload

import (
	"errors"
	"slices"
	"testing"
)

// The sums come from the expressions of Peer.java, run on a JVM.
func TestKeysAreThePeers(t *testing.T) {
	for name, want := range map[string]int64{"large-uniform": 498396695230, "large-skewed": 510339875419} {
		w, err := Find(name)
		if err != nil {
			t.Fatal(err)
		}
		var random splitMix
		var sum int64
		for range 100_000 {
			sum += w.key(random.next())
		}
		if sum != want {
			t.Errorf("the keys of %s add up to %d, want %d", name, sum, want)
		}
	}
}

func run(t *testing.T, w Workload, state State, ticks int) *Runner {
	t.Helper()
	r := NewRunner(w, state)
	for range ticks {
		if err := r.Tick(); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func TestCheckNoticesEveryDifference(t *testing.T) {
	for _, w := range All() {
		t.Run(w.Name, func(t *testing.T) {
			w := w.WithKeys(70)
			state, stale := newModel(w), newModel(w)
			done := run(t, w, state, 10).Progress
			if err := Check(w, done, state); err != nil {
				t.Fatal(err)
			}
			wantWrong := func(what string, done Progress, state State) {
				t.Helper()
				if err := Check(w, done, state); !errors.Is(err, ErrWrongState) {
					t.Errorf("%s gave %v", what, err)
				}
			}
			wantWrong("a wrong read", Progress{done.Steps, done.ReadSum + 1}, state)
			if run(t, w, stale, 9); !w.ReadOnly {
				wantWrong("a lost tick", done, stale)
			}
			switch w.Shape {
			case Jobs:
				_ = state.SetLast("stray", 7)
			case Lists:
				_ = state.Append(7, 7)
			case Timers:
				state.timers[7].at++
			default:
				state.slots[7]++
			}
			wantWrong("one wrong entry", done, state)
		})
	}
}

type spy struct {
	State
	announced, read []int64
}

func (s *spy) Prefetch(keys []int64) error {
	s.announced = append(s.announced, keys...)
	return nil
}

func (s *spy) FirstByte(key int64) (byte, error) {
	s.read = append(s.read, key)
	return s.State.FirstByte(key)
}

func TestPrefetchAnnouncesTheKeysThatAreRead(t *testing.T) {
	w := LargeUniform.WithKeys(200)
	w.Prefetch = true
	state := &spy{State: newModel(w)}
	run(t, w, state, 5)
	if len(state.read) != 300 || !slices.Equal(state.announced, state.read) {
		t.Errorf("announced %v, read %v", state.announced, state.read)
	}
}

func TestRunnerAllocatesNothing(t *testing.T) {
	for _, w := range All() {
		w := w.WithKeys(200)
		if w.Shape == Timers || w.Shape == Jobs {
			continue // the model allocates
		}
		r := run(t, w, newModel(w), 2)
		if n := testing.AllocsPerRun(10, func() { _ = r.Tick() }); n > 0 {
			t.Errorf("a tick of %s allocates %v times", w.Name, n)
		}
	}
}
