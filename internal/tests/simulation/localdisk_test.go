package simulation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/testkit/vfsdir"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

const (
	// shelfKeys fill several blocks of a table, so that some reads hit neither its index nor its first keys.
	shelfKeys = 120
	// shelfRounds is how many bases lie on top of each other. If a table is lost, older values come back.
	shelfRounds = 2
)

// TestLocalFaultAtEveryCall fails each call of the lsm delegate to the local disk in turn. The
// run must give the right state or that error, and whatever it has stored must be right too.
// Without -thorough only the reads of tables are failed, whose errors are the ones that get lost.
func TestLocalFaultAtEveryCall(t *testing.T) {
	one, two, inMemory := stock(t, lsm.New(), 1), stock(t, lsm.New(), 2), stock(t, memory.New(), 2)
	for _, scenario := range []struct {
		name string
		from shelf
		run  func(*localRun) error
	}{
		{"scale out", one, func(r *localRun) error { return r.rescale(2) }},
		{"scale in", two, func(r *localRun) error { return r.rescale(1) }},
		{"local recovery", one, (*localRun).recoverLocally},
		{"native savepoint", one, func(r *localRun) error { return r.save(cairn.SavepointOptions{}) }},
		{"canonical savepoint", one, func(r *localRun) error { return r.save(cairn.SavepointOptions{Canonical: true}) }},
		{"offline rewrite", two, (*localRun).rewrite},
		{"offline rewrite of the memory delegate's state", inMemory, (*localRun).rewrite},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			failures := 0
			for failing, fired := int64(1), true; fired; failing += int64(callStride()) {
				r := newLocalRun(t, scenario.from, failing)
				err := scenario.run(r)
				call := r.failed.Load()
				if fired = call != ""; err != nil && (!fired || !errors.Is(err, syscall.EIO) || errors.Is(err, errWrongState)) {
					t.Fatalf("failing call %d, %s: %v", failing, call, err)
				} else if err != nil {
					failures++
				}
				for _, stored := range r.stored {
					if err := stored.use(t.Context(), 1, (*shelfJob).check); err != nil {
						t.Fatalf("after call %d, %s, had failed: %v", failing, call, err)
					}
				}
			}
			if t.Logf("%d faults gave an error", failures); failures == 0 {
				t.Error("no fault had an effect")
			}
		})
	}
}

// shelf is the options of a job whose keys have known values.
type shelf struct{ cairn.Options }

func newShelf(t *testing.T, delegate statebackend.Provider) shelf {
	return shelf{cairn.Options{Storage: storage.NewMemory(), Delegate: delegate, WorkDir: t.TempDir(), Logger: silent}}
}

func shelfValue(key int64, round int) string {
	return fmt.Sprint(key, "/", round, strings.Repeat(".", 200))
}

// stock returns a shelf whose checkpoint has all of its keys in bases.
func stock(t *testing.T, delegate statebackend.Provider, tasks int) shelf {
	s := newShelf(t, delegate)
	s.KeyGroups = 6
	must(t, s.use(t.Context(), tasks, func(j *shelfJob) error {
		for round := range shelfRounds {
			if err := errors.Join(j.write(round, 1), j.materialize()); err != nil {
				return err
			}
		}
		return nil
	}))
	return s
}

type shelfJob struct {
	*cairn.Job
	ctx    context.Context
	router *state.Router[int64]
	stores []*cairn.Store
	values []*state.Value[int64, string]
}

// use opens the job with a cache of its own, so that it reads from the disk, and closes it after do.
func (s shelf) use(ctx context.Context, tasks int, do func(*shelfJob) error) error {
	s.Resources = cairn.NewResources(cairn.ResourceOptions{Memory: 8 << 20})
	job, err := cairn.OpenJob(ctx, s.Options, cairn.JobOptions{Operators: []cairn.Operator{{Name: "shelf", Parallelism: tasks, Source: true}}})
	if err != nil {
		return err
	}
	defer job.Close()
	j := &shelfJob{Job: job, ctx: ctx}
	if j.router, err = state.NewRouter(codec.Int64, job.KeyGroups(), tasks); err != nil {
		return err
	}
	for i := range tasks {
		store, err := job.OpenTask(ctx, cairn.TaskID{Operator: "shelf", Index: i})
		if err != nil {
			return err
		}
		defer store.Close()
		values, err := state.NewValue(store, "values", codec.Int64, codec.String)
		if err != nil {
			return err
		}
		j.stores, j.values = append(j.stores, store), append(j.values, values)
	}
	return do(j)
}

func (j *shelfJob) eachKey(step int64, do func(key int64, values *state.Value[int64, string]) error) error {
	for key := int64(0); key < shelfKeys; key += step {
		task, err := j.router.Task(key)
		if err == nil {
			err = do(key, j.values[task])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (j *shelfJob) write(round int, step int64) error {
	return j.eachKey(step, func(key int64, values *state.Value[int64, string]) error {
		return values.Set(key, shelfValue(key, round))
	})
}

func (j *shelfJob) check() error {
	return j.eachKey(1, func(key int64, values *state.Value[int64, string]) error {
		value, _, err := values.Get(key)
		if err == nil && value != shelfValue(key, shelfRounds-1) {
			err = fmt.Errorf("%w: key %d has %.10q", errWrongState, key, value)
		}
		return err
	})
}

// await lets every task take the cut that has been triggered.
func (j *shelfJob) await(pending *cairn.Pending, err error) error {
	for _, store := range j.stores {
		for cut := false; err == nil && !cut; {
			select {
			case <-store.Due():
				var barriers []cairn.Trigger
				barriers, err = store.RunDue()
				cut = len(barriers) > 0
			case <-pending.Done():
				cut = true
			}
		}
	}
	if err == nil {
		_, err = pending.Wait(j.ctx)
	}
	return err
}

// materialize completes a checkpoint on a new base.
func (j *shelfJob) materialize() error {
	err := j.await(j.Checkpoint())
	for _, store := range j.stores {
		if err == nil {
			err = store.Materialize(j.ctx)
		}
	}
	if err != nil {
		return err
	}
	return j.await(j.Checkpoint())
}

// localRun is one run of a scenario, on a copy of its shelf.
type localRun struct {
	t *testing.T
	// faulty is the shelf on the disk that fails. stored has the ways to read what the run leaves, without a fault.
	faulty shelf
	stored []shelf
	// failed describes the call that has been failed, if any.
	failed atomic.String
}

func newLocalRun(t *testing.T, from shelf, failing int64) *localRun {
	sound := newShelf(t, from.Delegate)
	entries, err := from.Storage.List(t.Context(), "")
	must(t, err)
	for _, entry := range entries {
		data, err := objects.ReadRecord(t.Context(), from.Storage, entry.Name)
		must(t, errors.Join(err, objects.CreateRecord(t.Context(), sound.Storage, entry.Name, data)))
	}
	r := &localRun{t: t, faulty: sound, stored: []shelf{sound}}
	var calls atomic.Int64
	r.faulty.WorkDir = t.TempDir()
	r.faulty.Delegate = vfsdir.LSM(errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if (*thorough || op.Kind == errorfs.OpFileReadAt) && calls.Inc() == failing {
			r.failed.Store(fmt.Sprint("operation ", op.Kind, " on ", op.Path))
			return syscall.EIO
		}
		return nil
	})))
	return r
}

// rescale stores new bases before it looks at the state, as a job would that does not read every key.
func (r *localRun) rescale(tasks int) error {
	return r.faulty.use(r.t.Context(), tasks, func(j *shelfJob) error {
		if err := j.write(shelfRounds-1, 16); err != nil {
			return err
		}
		if err := j.materialize(); err != nil {
			return err
		}
		return j.check()
	})
}

func (r *localRun) recoverLocally() error {
	r.faulty.WorkDir = r.stored[0].WorkDir
	must(r.t, r.stored[0].use(r.t.Context(), 1, (*shelfJob).check))
	return r.faulty.use(r.t.Context(), 1, func(j *shelfJob) error {
		if j.stores[0].Stats().ReusedBytes == 0 {
			return errors.New("no local table was used")
		}
		return j.check()
	})
}

// keepSavepoint has a savepoint checked, once it has been reported complete.
func (r *localRun) keepSavepoint(savepoint storage.Storage, err error) error {
	if err == nil {
		restored := newShelf(r.t, lsm.New())
		restored.Start.Savepoint = savepoint
		r.stored = append(r.stored, restored)
	}
	return err
}

func (r *localRun) save(options cairn.SavepointOptions) error {
	return r.faulty.use(r.t.Context(), 1, func(j *shelfJob) error {
		if err := j.write(shelfRounds-1, 16); err != nil {
			return err
		}
		destination := storage.NewMemory()
		return r.keepSavepoint(destination, j.await(j.Savepoint(j.ctx, destination, options)))
	})
}

// rewrite does what all the offline tools are made of: it loads, scans, writes and saves.
func (r *localRun) rewrite() error {
	ctx, destination := r.t.Context(), storage.NewMemory()
	r.stored = nil // the location is only read
	loaded, _, err := workcopy.Load(ctx, r.faulty.Storage, workcopy.Selection{}, workcopy.Scratch{WorkDir: r.faulty.WorkDir, Disk: r.faulty.Delegate})
	if err != nil {
		return err
	}
	defer loaded.Close()
	regrouped, err := loaded.Regroup(ctx, 5, func(int64) {})
	if err != nil {
		return err
	}
	defer regrouped.Close()
	_, err = regrouped.Save(ctx, destination)
	return r.keepSavepoint(destination, err)
}
