package specimen

import (
	"fmt"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// KeyGroups is the number that Write gives the job.
const KeyGroups = 16

// Job is an open job of one operator, whose tasks the test's goroutine owns. It ends with the test.
type Job struct {
	*cairn.Job
	Tasks []*cairn.Store
	t     testing.TB
}

// Open opens a job. By default it has a location in memory, and its clock says ReadTime.
func Open(t testing.TB, options cairn.Options, operator string, parallelism int) *Job {
	options.WorkDir = t.TempDir()
	if options.Storage == nil && options.Location == "" {
		options.Storage = storage.NewMemory()
	}
	if options.Clock == nil {
		options.Clock = func() time.Time { return ReadTime }
	}
	shape := cairn.JobOptions{Operators: []cairn.Operator{{Name: operator, Parallelism: parallelism, Source: true}}}
	for _, other := range storedOperators(t, options.Start.Savepoint) {
		if other != operator {
			shape.DropOperators = append(shape.DropOperators, other)
		}
	}
	j := &Job{Job: Must(cairn.OpenJob(t.Context(), options, shape)), t: t}
	t.Cleanup(j.Close)
	for i := range parallelism {
		j.Tasks = append(j.Tasks, Must(j.OpenTask(t.Context(), cairn.TaskID{Operator: operator, Index: i})))
	}
	return j
}

func storedOperators(t testing.TB, saved storage.Storage) (names []string) {
	if saved != nil {
		for _, operator := range sealed.Open(Must(savepoint.Read(t.Context(), saved))).Operators {
			names = append(names, operator.Name)
		}
	}
	return names
}

// Close closes the tasks and the job.
func (j *Job) Close() {
	for _, task := range j.Tasks {
		Do(task.Close())
	}
	Do(j.Job.Close())
}

// Checkpoint completes a checkpoint.
func (j *Job) Checkpoint() cairn.CheckpointID { return j.complete(Must(j.Job.Checkpoint())) }

// Savepoint completes a savepoint.
func (j *Job) Savepoint(destination storage.Storage, canonical bool) {
	j.complete(Must(j.Job.Savepoint(j.t.Context(), destination, cairn.SavepointOptions{Canonical: canonical})))
}

// Materialize gives every task a base with all that it has written, and completes a checkpoint on it.
func (j *Job) Materialize() {
	j.Checkpoint()
	for _, task := range j.Tasks {
		Do(task.Materialize(j.t.Context()))
	}
	j.Checkpoint()
}

func (j *Job) complete(pending *cairn.Pending) cairn.CheckpointID {
	for _, task := range j.Tasks {
		for len(Must(task.RunDue())) == 0 {
			<-task.Due()
		}
	}
	return Must(pending.Wait(j.t.Context())).ID
}

// Check is the package's Check on all tasks.
func (j *Job) Check() {
	j.t.Helper()
	handles := make([]state.Handle, len(j.Tasks))
	for i, task := range j.Tasks {
		handles[i] = task
	}
	Check(j.t, handles...)
}

// Write runs the job twice at an empty location, with two tasks, and returns it
// still open. Its checkpoint has bases from the first run and a log from the second.
func Write(t testing.TB, location storage.Storage, delegate statebackend.Provider) *Job {
	const parallelism = 2
	router := Must(state.NewRouter(codec.String, KeyGroups, parallelism))
	run := func(now time.Time, write func(task state.Handle, s *states, i int, key string)) *Job {
		options := cairn.Options{Storage: location, Delegate: delegate, KeyGroups: KeyGroups, Clock: func() time.Time { return now }}
		j := Open(t, options, Operator, parallelism)
		for index, task := range j.Tasks {
			s := declare(task)
			Do(state.AdvanceWatermark(task, now.UnixMilli()), s.rules.Put(300, "allow"), s.rules.Put(-1, "deny"))
			Do(s.splits.Set([]string{fmt.Sprint("split ", index)}), s.offsets.Set([]string{"small", bulk}[index:index+1]))
			for i, key := range keys {
				if Must(router.Task(key)) == index {
					write(task, s, i, key)
				}
			}
		}
		return j
	}
	first := run(firstRun, func(task state.Handle, s *states, i int, key string) {
		s.writeFirst(i, key)
		Do(Must(state.NewValue(task, "versions", codec.String, codec.Int32)).Set(key, int32(i)))
	})
	first.Materialize()
	first.Close()
	second := run(secondRun, func(task state.Handle, s *states, i int, key string) {
		if s.writeSecond(i, key); i%2 == 1 {
			Do(Must(state.NewValue(task, "versions", codec.String, upgraded)).Set(key, "new"))
		}
	})
	second.Checkpoint()
	return second
}

// CheckSavepoint starts a job from a savepoint of the specimen, and checks its state.
func CheckSavepoint(t testing.TB, saved storage.Storage, delegate statebackend.Provider, parallelism int) {
	t.Helper()
	j := Open(t, cairn.Options{Start: cairn.Start{Savepoint: saved}, Delegate: delegate}, Operator, parallelism)
	defer j.Close()
	j.Check()
}
