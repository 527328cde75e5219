package flow_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/flow"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/filesink"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/window"
)

// The job under test has a source of three partitions and one of two, whose records are in more disorder than they declare:
//
//	left ─► number (by key) ─► tens (by colour; late records too) ─► hundreds (one key)
//	  └───────────┐
//	right ──────► pairs (by key)
const (
	disorder = 5
	short    = 10
	long     = 100
	reach    = 4
)

type reading struct {
	Key, Colour string
	At, Number  int64
}

// world is the input of one seed: the partitions of left, and then those of right.
type world [5][]reading

func newWorld(random *rand.Rand) (w world) {
	for p := range w {
		for at := int64(0); at < 500; at += random.Int64N(int64(2 + 3*p)) {
			lag := random.Int64N(disorder + 1)
			if random.IntN(8) == 0 {
				lag = random.Int64N(40)
			}
			w[p] = append(w[p], reading{Key: fmt.Sprint("k", random.IntN(9)), Colour: fmt.Sprint("c", random.IntN(4)), At: 1000 + at - lag})
		}
	}
	return w
}

// expected works the output out from the rule alone: records come in the order of the watermarks of their own partitions.
func (w world) expected() (lines []string) {
	type arrival struct {
		reading
		watermark        int64
		index, partition int
	}
	var arrivals, lefts, rights []arrival
	for p, readings := range w {
		watermark := int64(math.MinInt64)
		for i, r := range readings {
			arrivals, watermark = append(arrivals, arrival{r, watermark, i, p}), max(watermark, r.At-disorder)
		}
	}
	slices.SortFunc(arrivals, func(a, b arrival) int {
		return cmp.Or(cmp.Compare(a.watermark, b.watermark), a.index-b.index, a.partition-b.partition)
	})
	numbers, tens, hundreds := map[string]int64{}, map[event]int64{}, map[int64]int64{}
	for _, a := range arrivals {
		switch {
		case a.At < a.watermark:
			lines = append(lines, fmt.Sprint("unpaired ", a.Key, " ", a.At))
		case a.partition < 3:
			lefts = append(lefts, a)
		default:
			rights = append(rights, a)
		}
		if a.partition >= 3 {
			continue
		}
		numbers[a.Key]++
		if start := a.At / short * short; start+short <= a.watermark {
			lines = append(lines, fmt.Sprint("late ", a.Key, " ", numbers[a.Key]))
		} else {
			tens[event{a.Colour, start}] += numbers[a.Key]
			hundreds[a.At/long*long] += numbers[a.Key]
		}
	}
	for id, sum := range tens {
		lines = append(lines, fmt.Sprint("ten ", id.Key, " ", id.At, " ", sum))
	}
	for start, sum := range hundreds {
		lines = append(lines, fmt.Sprint("hundred ", start, " ", sum))
	}
	for _, l := range lefts {
		for _, r := range rights {
			if l.Key == r.Key && l.At <= r.At && r.At <= l.At+reach {
				lines = append(lines, fmt.Sprint("pair ", l.Key, " ", l.At, " ", r.At))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// describe builds the job. pace is called before each record is read.
func (w world) describe(job *flow.Job, rows *table, files storage.Storage, pace func()) {
	read := func(name string, partitions [][]reading) *flow.Stream[reading] {
		return flow.Read(job, name, flow.Source[reading]{
			Partitions: len(partitions), Disorder: disorder * time.Millisecond, Time: func(r reading) int64 { return r.At },
			Read: func(ctx context.Context, p int, from int64, emit func(reading, int64) error) error {
				return flow.Slice(partitions[p], nil).Read(ctx, 0, from, func(r reading, next int64) error { pace(); return emit(r, next) })
			},
		})
	}
	keyed := func(s *flow.Stream[reading]) flow.Keyed[string, reading] {
		return flow.KeyBy(s, codec.String, func(r reading) string { return r.Key })
	}
	left, right := read("left", w[:3]), read("right", w[3:])

	numbered := flow.Process(keyed(left), "number", func(store *cairn.Store, emit func(reading) error) (flow.Stage[string, reading], error) {
		counts, err := state.NewValue(store, "counts", codec.String, codec.Int64)
		return flow.StageFunc[string, reading](func(key string, _ int64, r reading) error {
			n, _, err := counts.Get(key)
			r.Number = n + 1
			return cmp.Or(err, counts.Set(key, r.Number), emit(r))
		}), err
	})

	type sum struct {
		line  string
		value int64
	}
	add := state.Aggregator[reading, int64, int64]{Add: func(n int64, r reading) int64 { return n + r.Number }, Result: func(n int64) int64 { return n }}
	byColour := flow.KeyBy(numbered, codec.String, func(r reading) string { return r.Colour })
	tens := flow.Process(byColour, "tens", func(store *cairn.Store, emit func(sum) error) (flow.Stage[string, reading], error) {
		return window.Aggregate(store, "sums", codec.String, window.Tumbling(short*time.Millisecond), codec.Int64, add,
			func(r window.Result[string, int64]) error {
				return emit(sum{fmt.Sprint("ten ", r.Key, " ", r.Start, " ", r.Value), r.Value})
			},
			func(l window.Late[string, reading]) error {
				return emit(sum{line: fmt.Sprint("late ", l.Value.Key, " ", l.Value.Number)})
			})
	})
	flow.Map(tens, func(s sum) string { return s.line }).ToSink(rows.sink("tens"))

	values := flow.Map(tens, func(s sum) int64 { return s.value }).Filter(func(n int64) bool { return n > 0 })
	flow.Process(flow.KeyBy(values, codec.Int, func(int64) int { return 0 }), "hundreds", func(store *cairn.Store, emit func(string) error) (flow.Stage[int, int64], error) {
		return window.Reduce(store, "sums", codec.Int, window.Tumbling(long*time.Millisecond), codec.Int64, func(a, b int64) int64 { return a + b },
			func(r window.Result[int, int64]) error { return emit(fmt.Sprint("hundred ", r.Start, " ", r.Value)) },
			func(window.Late[int, int64]) error { return emit("a window's result is late") })
	}).ToSink(rows.sink("hundreds"))

	flow.Join(keyed(left), keyed(right), "pairs", func(store *cairn.Store, emit func(string) error) (flow.JoinStage[string, reading, reading], error) {
		side := window.Side[string, reading]{Records: codec.Struct[reading](), Late: func(l window.Late[string, reading]) error {
			return emit(fmt.Sprint("unpaired ", l.Key, " ", l.At))
		}}
		return window.NewIntervalJoin(store, "join", codec.String, window.Between(0, reach*time.Millisecond), side, side,
			func(j window.Joined[string, reading, reading]) error {
				return emit(fmt.Sprint("pair ", j.Key, " ", j.LeftAt, " ", j.RightAt))
			})
	}).ToFiles(filesink.Config{Storage: files, Suffix: ".txt", Policy: sink.Policy{Logger: quiet}}, func(w io.Writer, line string) error {
		_, err := fmt.Fprintln(w, line)
		return err
	})
}

func output(t *testing.T, rows *table, files storage.Storage) []string {
	lines := rows.all()
	entries, err := files.List(t.Context(), "part-")
	check(t, err)
	for _, entry := range entries {
		file, err := files.Read(t.Context(), entry.Name, 0, entry.Size)
		check(t, err)
		content, err := io.ReadAll(file)
		check(t, errors.Join(err, file.Close()))
		lines = append(lines, strings.Split(strings.TrimSuffix(string(content), "\n"), "\n")...)
	}
	slices.Sort(lines)
	return lines
}

func TestResultsAndLatenessDoNotDependOnParallelism(t *testing.T) {
	w := newWorld(rand.New(rand.NewPCG(1, 1)))
	for _, parallelism := range []int{1, 2, 7} {
		for _, test := range []bool{false, true} {
			job, rows, files := flow.Job{Parallelism: parallelism}, &table{}, storage.NewMemory()
			w.describe(&job, rows, files, func() {})
			if test {
				check(t, job.Test(t.Context()))
			} else {
				check(t, job.Run(t.Context(), inMemory(storage.NewMemory())))
			}
			same(t, output(t, rows, files), w.expected()...)
		}
	}
}

// dice is a seeded source that any goroutine may use.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

func (d *dice) roll(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.IntN(n)
}

func (d *dice) sleep(upTo time.Duration) { time.Sleep(time.Duration(d.roll(int(upTo)))) }

func TestEachResultComesOnceThroughFaultsCrashesStopsAndRescales(t *testing.T) {
	var crashes, stops, failures int
	for seed := range uint64(5) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := &dice{random: rand.New(rand.NewPCG(seed, 2))}
				w, rows, stored, files := newWorld(d.random), &table{}, storage.Storage(storage.NewMemory()), storage.NewMemory()
				var start cairn.Start
				for attempt, ended := 0, false; !ended; attempt++ {
					ctx, crash := context.WithCancel(t.Context())
					// A call is slow, and may fail before or after it takes effect. A process that has crashed makes none.
					faulty := func(inner storage.Storage) storage.Storage {
						store := faultstore.New(inner)
						store.SetHook(func(_ context.Context, call faultstore.Call) error {
							d.sleep(2 * time.Millisecond)
							switch fate := d.roll(30 + 10*attempt); {
							case fate == 0 || ctx.Err() != nil:
								return faultstore.ErrInjected
							case fate == 1:
								return cmp.Or(call.Do(), faultstore.ErrInjected)
							}
							return call.Do()
						})
						return store
					}
					job := flow.Job{Parallelism: 1 + d.roll(5)}
					w.describe(&job, rows, faulty(files), func() { d.sleep(4 * time.Millisecond) })
					options := inMemory(faulty(stored))
					options.Start, options.KeyGroups = start, 16
					options.Checkpoints.Every, options.Materialize.Every = 20*time.Millisecond, 50*time.Millisecond

					run, err := job.Start(ctx, options)
					if err == nil {
						savepoint, stopped := storage.NewMemory(), false
						d.sleep(time.Duration(300+20*attempt) * time.Millisecond)
						if d.roll(2) == 0 {
							_, err := run.Savepoint(ctx, savepoint, cairn.SavepointOptions{Stop: true})
							stopped = err == nil
						}
						if !stopped {
							d.sleep(50 * time.Millisecond)
							crash()
						}
						if err = run.Wait(); err == nil && stopped {
							stops, stored, start = stops+1, storage.NewMemory(), cairn.Start{Savepoint: savepoint}
						}
						ended = err == nil && !stopped
					}
					switch crash(); {
					case errors.Is(err, context.Canceled):
						crashes++
					case errors.Is(err, faultstore.ErrInjected) || errors.Is(err, cairn.ErrTooManyFailures):
						failures++
					case err != nil || attempt > 200:
						t.Fatalf("attempt %d: %v", attempt, err)
					}
				}
				same(t, output(t, rows, files), w.expected()...)
			})
		})
	}
	if t.Logf("%d crashes, %d stops, %d failures", crashes, stops, failures); min(crashes, stops, failures) == 0 {
		t.Error("one kind of ending never happened")
	}
}
