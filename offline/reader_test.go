package offline_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/offline"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T { return specimen.Must(value, err) }

// openReader fails the test if the reader writes to source, or leaves local files behind.
func openReader(t *testing.T, source storage.Storage, options offline.ReaderOptions) (*offline.Reader, error) {
	watched := faultstore.New(source)
	watched.SetHook(func(_ context.Context, call faultstore.Call) error {
		if call.Op != faultstore.Read && call.Op != faultstore.List {
			t.Errorf("the reader called %s on %s", call.Op, call.Name)
		}
		return call.Do()
	})
	options.WorkDir, options.Clock = t.TempDir(), func() time.Time { return specimen.ReadTime }
	reader, err := offline.OpenReader(t.Context(), watched, options)
	t.Cleanup(func() {
		if reader != nil {
			specimen.Do(reader.Close())
		}
		if left := must(os.ReadDir(options.WorkDir)); len(left) > 0 {
			t.Errorf("the working directory still holds %v", left)
		}
	})
	return reader, err
}

func TestReaderSeesEveryKindOfStateInEveryFormat(t *testing.T) {
	for _, delegate := range []statebackend.Provider{lsm.New(), memory.New()} {
		location, native, canonical := storage.NewMemory(), storage.NewMemory(), storage.NewMemory()
		job := specimen.Write(t, location, delegate)
		job.Savepoint(native, false)
		job.Savepoint(canonical, true)
		for name, source := range map[string]storage.Storage{"checkpoint": location, "native": native, "canonical": canonical} {
			t.Run(delegate.Format()+" "+name, func(t *testing.T) {
				reader, saved := must(openReader(t, source, offline.ReaderOptions{})), storage.NewMemory()
				if info := reader.Info(); info.KeyGroups != specimen.KeyGroups || !slices.Equal(info.Operators, []string{specimen.Operator}) {
					t.Errorf("the info is %+v", info)
				}
				specimen.Do(reader.Save(t.Context(), saved))
				specimen.Check(t, must(reader.Operator(t.Context(), specimen.Operator)))
				specimen.CheckSavepoint(t, saved, lsm.New(), 3)
				specimen.CheckSavepoint(t, saved, memory.New(), 1)
			})
		}
		job.Checkpoint() // it has not been fenced
	}
}

func TestABaseOfTheMemoryDelegateIsNotHeldInMemory(t *testing.T) {
	const keys, valueSize = 96, 256 << 10
	location := must(storage.NewDir(t.TempDir()))
	job := specimen.Open(t, cairn.Options{Storage: location, Delegate: memory.New()}, "main", 1)
	blobs := must(state.NewValue(job.Tasks[0], "blobs", codec.Int, codec.Bytes))
	for key := range keys {
		specimen.Do(blobs.Set(key, make([]byte, valueSize)))
	}
	job.Materialize()
	job.Close()

	liveHeap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the first only ages the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	reader := must(openReader(t, location, offline.ReaderOptions{Memory: 1 << 20}))
	found := 0
	for entry, err := range must(state.NewValue(must(reader.Operator(t.Context(), "main")), "blobs", codec.Int, codec.Bytes)).All() {
		found += len(must(entry, err).Value)
	}
	open := liveHeap()
	specimen.Do(reader.Close())
	if held := open - liveHeap(); found != keys*valueSize || held > keys*valueSize*3/4 {
		t.Errorf("the reader found %d bytes of %d, and held %d in memory", found, keys*valueSize, held)
	}
}

// counter is a running job that counts its rounds in both keyed and operator state.
type counter struct {
	*specimen.Job
	location storage.Storage
	rounds   int
}

const counterKeys = 20

func newCounter(t *testing.T) *counter {
	c := &counter{location: storage.NewMemory()}
	c.Job = specimen.Open(t, cairn.Options{Storage: c.location}, "main", 1)
	c.round()
	return c
}

// round ends with a checkpoint that shares no segment with those before it.
func (c *counter) round() {
	c.rounds++
	c.Materialize()
	counts := must(state.NewValue(c.Tasks[0], "counts", codec.Int, codec.Int))
	for key := range counterKeys {
		specimen.Do(counts.Set(key, c.rounds))
	}
	specimen.Do(must(state.NewCell(c.Tasks[0], "round", codec.Int)).Set(c.rounds))
	c.Checkpoint()
}

// roundOf also checks that all of the state is of one cut.
func roundOf(t *testing.T, reader *offline.Reader) int {
	operator := must(reader.Operator(t.Context(), "main"))
	round, _, err := must(state.NewCell(operator, "round", codec.Int)).Get()
	specimen.Do(err)
	matching := 0
	for entry, err := range must(state.NewValue(operator, "counts", codec.Int, codec.Int)).All() {
		if must(entry, err).Value == round {
			matching++
		}
	}
	if matching != counterKeys {
		t.Errorf("%d of %d keys are of round %d", matching, counterKeys, round)
	}
	return round
}

// overtaken returns the job's location. Up to the given number of times, when a reader asks it for
// the latest segment, the job first moves on and deletes that segment.
func (c *counter) overtaken(t *testing.T, times int) storage.Storage {
	var mu sync.Mutex
	store := faultstore.New(c.location)
	store.SetHook(func(ctx context.Context, call faultstore.Call) error {
		mu.Lock()
		defer mu.Unlock()
		if call.Is(faultstore.Read, registry.Prefix) && times > 0 && call.Name == c.latestSegment(t) {
			times--
			c.round()
			for len(must(c.location.List(ctx, call.Name))) > 0 && must(c.location.List(ctx, call.Name))[0].Name == call.Name {
				c.Checkpoint() // deletes follow a checkpoint, in the background
			}
		}
		return call.Do()
	})
	return store
}

func (c *counter) latest(t *testing.T) *manifests.Manifest {
	return must(heads.Read(t.Context(), c.location)).Latest()
}

func (c *counter) latestSegment(t *testing.T) string {
	log := c.latest(t).Operators[0].Tasks[0].Parts[0].Log
	return log[len(log)-1].Object.Name
}

func TestReaderOfTheLatestFollowsARunningJob(t *testing.T) {
	job := newCounter(t)
	if round := roundOf(t, must(openReader(t, job.overtaken(t, 2), offline.ReaderOptions{}))); round != 3 {
		t.Errorf("read round %d, not 3", round)
	}
}

func TestCleanUpByARunningJobIsExpiryAndNotDamage(t *testing.T) {
	for name, chosen := range map[string]bool{"a chosen checkpoint": true, "the latest, overtaken every time": false} {
		t.Run(name, func(t *testing.T) {
			job := newCounter(t)
			var options offline.ReaderOptions
			if chosen {
				options.Checkpoint = &job.latest(t).ID
			}
			_, err := openReader(t, job.overtaken(t, 1000), options)
			if _, damaged := errors.AsType[*cairn.DamageError](err); damaged || !errors.Is(err, cairn.ErrExpired) {
				t.Errorf("got %v", err)
			}
			specimen.Do(job.Health())
		})
	}
}

func TestAMissingObjectThatIsStillNeededIsDamage(t *testing.T) {
	for name, jobMovesOn := range map[string]bool{"idle job": false, "job that checkpoints on the same log": true} {
		t.Run(name, func(t *testing.T) {
			job := newCounter(t)
			lost := job.latestSegment(t)
			specimen.Do(job.location.Delete(t.Context(), lost))
			store := faultstore.New(job.location)
			store.SetHook(func(_ context.Context, call faultstore.Call) error {
				if jobMovesOn && call.Name == lost {
					job.Checkpoint()
				}
				return call.Do()
			})
			_, err := openReader(t, store, offline.ReaderOptions{})
			if damage, ok := errors.AsType[*cairn.DamageError](err); !ok || damage.Object != lost || errors.Is(err, cairn.ErrExpired) {
				t.Errorf("got %v, not damage to %s", err, lost)
			}
		})
	}
}

func TestReadersBesideABusyJobSeeWholeCuts(t *testing.T) {
	job := newCounter(t)
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			default:
				job.round()
			}
		}
	}()
	for seen := map[int]bool{}; len(seen) < 8 && !t.Failed(); {
		if reader, err := openReader(t, job.location, offline.ReaderOptions{}); err == nil {
			seen[roundOf(t, reader)] = true
			specimen.Do(reader.Close())
		} else if !errors.Is(err, cairn.ErrExpired) {
			t.Error(err)
		}
	}
	close(stop)
	<-stopped
	specimen.Do(job.Health())
}

func TestARepairMovesOnlyTheOperatorStateThatChanged(t *testing.T) {
	location, repaired := storage.NewMemory(), storage.NewMemory()
	job := specimen.Open(t, cairn.Options{Storage: location}, "read", 2)
	lists := func(task state.Handle) (kept, changed *state.OperatorList[int]) {
		return must(state.NewSplitList(task, "kept", codec.Int)), must(state.NewSplitList(task, "changed", codec.Int))
	}
	for i, task := range job.Tasks {
		kept, changed := lists(task)
		specimen.Do(kept.Append(10*i, 10*i+1), changed.Append(i), state.AdvanceWatermark(task, int64(100*(i+1))))
	}
	job.Checkpoint()

	reader := must(openReader(t, location, offline.ReaderOptions{}))
	_, changed := lists(must(reader.Operator(t.Context(), "read")))
	specimen.Do(changed.Append(2), reader.Save(t.Context(), repaired))

	var got []string
	for _, task := range specimen.Open(t, cairn.Options{Start: cairn.Start{Savepoint: repaired}}, "read", 2).Tasks {
		kept, changed := lists(task)
		watermark, _ := state.Watermark(task)
		got = append(got, fmt.Sprint(must(kept.Get()), must(changed.Get()), watermark))
	}
	if want := []string{"[0 1] [0 2] 100", "[10 11] [1] 200"}; !slices.Equal(got, want) {
		t.Errorf("the tasks have %q, not %q", got, want)
	}
}

func TestReaderNamesWhatIsNotThere(t *testing.T) {
	job, unused := newCounter(t), storage.NewMemory()
	specimen.Open(t, cairn.Options{Storage: unused}, "main", 1)
	for _, c := range []struct {
		source  storage.Storage
		options offline.ReaderOptions
		is      error
		says    string
	}{
		{storage.NewMemory(), offline.ReaderOptions{}, cairn.ErrNoState, "no checkpoint"},
		{unused, offline.ReaderOptions{}, cairn.ErrNoState, "has not completed"},
		{job.location, offline.ReaderOptions{Checkpoint: new(cairn.CheckpointID(1))}, cairn.ErrExpired, "the location has [3]"},
		{job.location, offline.ReaderOptions{Operators: []string{"mian"}}, cairn.ErrIncompatible, `only ["main"]`},
	} {
		if _, err := openReader(t, c.source, c.options); !errors.Is(err, c.is) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, which should say %q", err, c.says)
		}
	}
}
