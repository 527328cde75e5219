package window_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/window"
)

var seeds = flag.Int("seeds", 25, "how many random histories each model test plays")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func inMemory() cairn.Options {
	return cairn.Options{Storage: storage.NewMemory(), Delegate: memory.New()}
}

// step is one thing that happens to a key: a record, or an advance, after which no record before its time is expected.
type step struct {
	// number is unique, and is also the record's value.
	number  int
	at      int64
	advance bool
	// side is 0 for the only or left input, 1 for the right, and 2 for a removal from a table.
	side int
}

// say notes one line of output for a key.
type say func(key int, line string) error

func lateLine[V any](say say) func(window.Late[int, V]) error {
	return func(l window.Late[int, V]) error { return say(l.Key, fmt.Sprint("late ", l.At, l.Value, l.Kept)) }
}

// subject is the windows or the join of one task.
type subject struct {
	add     func(key int, s step) error
	advance func(int64) error
}

// trial compares a subject with a model, which gives all output of one key from all its steps.
type trial struct {
	declare func(*cairn.Store, say) subject
	model   func(steps []step, say func(s step, line string))
	sides   int
	// lasting is how many entries a key may keep once all time has passed.
	lasting int
}

const (
	trialKeys      = 6
	trialKeyGroups = 8
)

// history is what has happened to each key, and what came out.
type history struct {
	steps  [trialKeys][]step
	output [trialKeys][]string
}

// cluster is a running job of a trial.
type cluster struct {
	job      *cairn.Job
	stores   []*cairn.Store
	subjects []subject
	router   *state.Router[int]
}

func (tr trial) open(t *testing.T, options cairn.Options, tasks int, say say) *cluster {
	c := &cluster{router: must(state.NewRouter(codec.Int, trialKeyGroups, tasks))}
	c.job = must(cairn.OpenJob(t.Context(), options, cairn.JobOptions{Operators: []cairn.Operator{{Name: "w", Parallelism: tasks, Source: true}}}))
	for i := range tasks {
		store := must(c.job.OpenTask(t.Context(), cairn.TaskID{Operator: "w", Index: i}))
		c.stores, c.subjects = append(c.stores, store), append(c.subjects, tr.declare(store, say))
	}
	return c
}

func (c *cluster) checkpoint(t *testing.T) {
	pending := must(c.job.Checkpoint())
	for _, store := range c.stores {
		must(store.RunDue())
	}
	must(pending.Wait(t.Context()))
}

func (c *cluster) close() {
	for _, store := range c.stores {
		check(store.Close())
	}
	check(c.job.Close())
}

// run plays random disorder, with tasks at different watermarks, and cuts, crashes and rescales.
func (tr trial) run(t *testing.T, random *rand.Rand) {
	var now, saved history
	var current step
	say := func(key int, line string) error {
		now.output[key] = append(now.output[key], fmt.Sprintf("%04d %s", current.number, line))
		return nil
	}
	options := inMemory()
	options.KeyGroups = trialKeyGroups
	c := tr.open(t, options, 1+random.IntN(3), say)
	defer func() { c.close() }()
	advance := func(task int, to int64) {
		current.advance, current.at = true, to
		for key := range trialKeys {
			if must(c.router.Task(key)) == task {
				now.steps[key] = append(now.steps[key], current)
			}
		}
		check(c.subjects[task].advance(to - 1))
	}

	clock, disorder, pace := int64(-60), 1+random.Int64N(40), 1+random.Int64N(4)
	for number := range 300 {
		current, clock = step{number: number}, clock+random.Int64N(pace+1)
		switch roll := random.IntN(100); {
		case roll < 72:
			key := random.IntN(1 + random.IntN(trialKeys))
			current.at, current.side = clock-random.Int64N(disorder), random.IntN(tr.sides)
			now.steps[key] = append(now.steps[key], current)
			check(c.subjects[must(c.router.Task(key))].add(key, current))
		case roll < 93:
			advance(random.IntN(len(c.stores)), clock-random.Int64N(10))
		case roll < 98:
			c.checkpoint(t)
			saved = now
		default:
			c.close()
			now, c = saved, tr.open(t, options, 1+random.IntN(3), say)
		}
	}

	current = step{number: 9999}
	end := clock + 2*86_400_000
	for task := range c.stores {
		advance(task, end)
	}
	for key := range trialKeys {
		var want []string
		tr.model(now.steps[key], func(s step, line string) { want = append(want, fmt.Sprintf("%04d %s", s.number, line)) })
		got := slices.Sorted(slices.Values(now.output[key]))
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Fatalf("key %d after %v\n gave %q\nwant %q", key, now.steps[key], got, want)
		}
	}
	c.checkpoint(t)
	if left := storedEntries(t, options.Storage); left > tr.lasting*trialKeys {
		t.Fatalf("%d entries are left after all time has passed", left)
	}
}

// storedEntries counts the keyed entries and timers in the latest checkpoint.
func storedEntries(t *testing.T, location storage.Storage) (count int) {
	loaded, _, err := workcopy.Load(t.Context(), location, workcopy.Selection{}, workcopy.Scratch{})
	check(err)
	defer loaded.Close()
	check(loaded.Operators()[0].Scan(t.Context(), func(entry *workcopy.Entry) error {
		if _, keyed := entry.State.ID(); keyed {
			count++
		}
		return nil
	}))
	return count
}

// eachSeed runs a trial that is drawn anew for each seed.
func eachSeed(t *testing.T, draw func(*rand.Rand) trial) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 18))
			draw(random).run(t, random)
		})
	}
}
