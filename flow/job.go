package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

const (
	// readerName is the operator that has the sources' positions.
	readerName       = "sources"
	defaultKeyGroups = 128
)

// Job is a description of sources, stages and sinks, which runs once. The zero value is an empty job.
// A mistake in the description is reported when it starts.
type Job struct {
	// Parallelism is the number of tasks of each stage, and may differ between runs.
	// The default is the number of cores, and in a test 1.
	Parallelism int
	// Drop names sources and stages that the job no longer has. Without it, their state stops the job from starting.
	Drop []string

	reader  operator
	sources []func(*reader) error
	// stages come after those that feed them.
	stages []*operator
	names  []string
	err    error
}

// operator is the reader or a stage.
type operator struct {
	job  *Job
	name string
	// open prepares one task, and returns what its goroutine does.
	open func(*task) (work func() error, err error)
}

func (j *Job) refuse(err error) { j.err = cmp.Or(j.err, err) }

func (j *Job) claim(kind, name string) {
	if name == "" || kind == "stage" && name == readerName || slices.Contains(j.names, kind+name) {
		j.refuse(fmt.Errorf("a %s needs a name of its own, and %q is not one", kind, name))
	}
	j.names = append(j.names, kind+name)
}

// Run is [Job.Start] and then [Run.Wait].
func (j *Job) Run(ctx context.Context, options cairn.Options) error {
	run, err := j.Start(ctx, options)
	if err != nil {
		return err
	}
	return run.Wait()
}

// Start restores the job from its latest checkpoint, and runs it in the background until its
// input ends, it is stopped, it fails or ctx ends. Checkpoints are by default a second apart.
func (j *Job) Start(ctx context.Context, options cairn.Options) (*Run, error) {
	options.Checkpoints.Every = cmp.Or(options.Checkpoints.Every, time.Second)
	cores := min(runtime.GOMAXPROCS(0), cmp.Or(options.KeyGroups, defaultKeyGroups))
	run := newRun(ctx, cmp.Or(j.Parallelism, cores), roundsInFlight, options.Clock)
	if err := run.start(j, options); err != nil {
		return nil, err
	}
	return run, nil
}

// Test runs the job to the end of its input, in memory and on a clock of its own, which starts
// at the Unix epoch and moves to the time of each later record. So processing-time timers and
// TTL follow the records' times, no partition is ever idle, and nothing sleeps.
func (j *Job) Test(ctx context.Context) error {
	var clock atomic.Int64
	now := func() time.Time { return time.UnixMilli(clock.Load()) }
	run := newRun(ctx, cmp.Or(j.Parallelism, 1), 1, now) // one round at a time, so that the clock moves between two
	run.clock = &clock
	if err := run.start(j, cairn.Options{Storage: storage.NewMemory(), Delegate: memory.New(), Clock: now}); err != nil {
		return err
	}
	return run.Wait()
}

// operators returns the reader and then the stages, and uses the job up.
func (j *Job) operators() ([]*operator, error) {
	if len(j.sources) == 0 {
		j.refuse(errors.New("the job has no source"))
	}
	defer j.refuse(errors.New("a job runs once; describe it again for another run"))
	j.reader.name, j.reader.open = readerName, j.openReader
	return append([]*operator{&j.reader}, j.stages...), j.err
}
