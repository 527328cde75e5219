// Package sinktest runs a sink in a job of real stores, and has the scenarios that every target must pass.
package sinktest

import (
	"context"
	"encoding"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"testing"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

// Quiet is the policy for tests whose failures are intended.
var Quiet = sink.Policy{Logger: slog.New(slog.DiscardHandler)}

// Writer is one task's end of a sink of text rows.
type Writer struct {
	Write  func(row string) error
	Answer func(sink.Request) (sink.Report, error)
}

// Target is a sink under test.
type Target interface {
	NewWriter(store *cairn.Store) (Writer, error)
	NewCommitter(store *cairn.Store, ask sink.AskFunc) (*sink.Committer, error)
	// Commits returns the rows that a reader sees, commit by commit.
	Commits() [][]string
	// LoseReply makes the next commit take effect and yet fail.
	LoseReply()
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Options returns quiet options for a new location in memory.
func Options() cairn.Options {
	return cairn.Options{
		Storage: storage.NewMemory(), Delegate: memory.New(), KeyGroups: 8, Logger: Quiet.Logger,
		Resources: cairn.NewResources(cairn.ResourceOptions{}), Checkpoints: cairn.CheckpointPolicy{FailureLimit: math.MaxInt},
	}
}

// Job is writer tasks and a committer task, whose messages are serialized. The test's goroutine owns them all.
type Job struct {
	*cairn.Job
	Stores    []*cairn.Store
	Committer *sink.Committer
	// LoseNotices keeps completion notices from the committer.
	LoseNotices atomic.Bool

	t       testing.TB
	options cairn.Options
	target  Target
	writers []Writer
	local   sink.Local
	// host is the committer's store, and the job's only source of barriers.
	host    *cairn.Store
	transit atomic.Pointer[Transit]
}

// Transit runs before a request reaches a writer, and again before the report returns. It may delay or lose either.
type Transit func(ctx context.Context, writer int) error

var hostTask = cairn.TaskID{Operator: "commit"}

func writerTask(i int) cairn.TaskID { return cairn.TaskID{Operator: "write", Index: i} }

// Start opens a job with unaligned checkpoints, which the end of the test closes.
func Start(t testing.TB, options cairn.Options, target Target, writers int) *Job {
	t.Helper()
	job, err := cairn.OpenJob(t.Context(), options, cairn.JobOptions{Unaligned: true, Operators: []cairn.Operator{
		{Name: hostTask.Operator, Parallelism: 1, Source: true}, {Name: writerTask(0).Operator, Parallelism: writers},
	}})
	Check(t, err)
	j := &Job{Job: job, t: t, options: options, target: target, Stores: make([]*cairn.Store, writers), writers: make([]Writer, writers)}
	t.Cleanup(j.Crash)
	j.openCommitter()
	for i := range writers {
		j.openWriter(i)
	}
	return j
}

func (j *Job) openWriter(i int) {
	var err error
	j.Stores[i], err = j.OpenTask(j.t.Context(), writerTask(i))
	Check(j.t, err)
	j.writers[i], err = j.target.NewWriter(j.Stores[i])
	Check(j.t, err)
	j.local.Serve(i, j.writers[i].Answer)
}

func (j *Job) openCommitter() {
	assignment, err := j.Assign(j.t.Context(), hostTask)
	Check(j.t, err)
	host, err := cairn.OpenTask(j.t.Context(), j.options, assignment, func(report cairn.Report) { _ = j.Receive(report) })
	Check(j.t, err)
	j.host = host
	j.Committer, err = j.target.NewCommitter(host, j.ask)
	Check(j.t, err)
	Check(j.t, j.Connect(assignment, func(command cairn.Command) {
		if sealed.Open(command).Completed == nil || !j.LoseNotices.Load() {
			host.Receive(command)
		}
	}))
}

// SetTransit replaces what happens to messages; nil delivers them.
func (j *Job) SetTransit(transit Transit) { j.transit.Store(&transit) }

// Hold keeps a writer's messages back, and so every commit, until release is called.
func (j *Job) Hold(held int) (release func()) {
	released := make(chan struct{})
	j.SetTransit(func(ctx context.Context, writer int) error {
		if writer == held {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	return func() { close(released) }
}

func (j *Job) ask(ctx context.Context, writer int, sent sink.Request) (report sink.Report, err error) {
	var request sink.Request
	if err := j.carry(ctx, writer, sent, &request); err != nil {
		return report, err
	}
	answer, err := j.local.Ask(ctx, writer, request)
	if err == nil {
		err = j.carry(ctx, writer, answer, &report)
	}
	return report, err
}

func (j *Job) carry(ctx context.Context, writer int, from encoding.BinaryMarshaler, to encoding.BinaryUnmarshaler) error {
	data, err := from.MarshalBinary()
	if transit := j.transit.Load(); err == nil && transit != nil && *transit != nil {
		err = (*transit)(ctx, writer)
	}
	if err != nil {
		return err
	}
	return to.UnmarshalBinary(data)
}

// Write hands rows to a writer.
func (j *Job) Write(writer int, rows ...string) {
	j.t.Helper()
	for _, row := range rows {
		Check(j.t, j.writers[writer].Write(row))
	}
}

// Cut is a checkpoint or savepoint whose barrier has yet to reach the writers.
type Cut struct {
	*cairn.Pending
	barrier cairn.Trigger
	job     *Job
}

// Trigger starts a checkpoint, which the committer's task cuts at once.
func (j *Job) Trigger() Cut { return j.cutHost(j.Job.Checkpoint()) }

func (j *Job) cutHost(pending *cairn.Pending, err error) Cut {
	Check(j.t, err)
	for {
		<-j.host.Due()
		barriers, err := j.host.RunDue()
		Check(j.t, err)
		if i := slices.IndexFunc(barriers, func(b cairn.Trigger) bool { return b.ID == pending.ID() }); i >= 0 {
			return Cut{pending, barriers[i], j}
		}
	}
}

// Reach delivers the barrier to the given writers, or else to all.
func (c Cut) Reach(writers ...int) Cut {
	for i, store := range c.job.Stores {
		if len(writers) == 0 || slices.Contains(writers, i) {
			Check(c.job.t, store.Cut(c.barrier))
		}
	}
	return c
}

// Complete waits for the cut to succeed.
func (c Cut) Complete() Cut {
	c.job.t.Helper()
	_, err := c.Wait(c.job.t.Context())
	Check(c.job.t, err)
	return c
}

// Checkpoint completes a checkpoint, and does not wait for its output.
func (j *Job) Checkpoint() Cut { return j.Trigger().Reach().Complete() }

// Abort takes a checkpoint that every writer cuts, and that never completes.
func (j *Job) Abort() {
	cut := j.Trigger()
	cut.Cancel()
	cut.Reach()
}

// Commit completes a checkpoint, and waits for its output.
func (j *Job) Commit() {
	j.t.Helper()
	Check(j.t, j.Committer.Drain(j.t.Context(), j.Checkpoint().Pending))
}

// Save completes a savepoint, and returns options that start from it at the same location.
func (j *Job) Save(options cairn.SavepointOptions) (Cut, cairn.Options) {
	from := j.options
	destination := storage.NewMemory()
	cut := j.cutHost(j.Savepoint(j.t.Context(), destination, options)).Reach().Complete()
	from.Start = cairn.Start{Savepoint: destination, Label: fmt.Sprint(cut.ID())}
	return cut, from
}

// FailOver restarts one writer, while the other tasks keep running.
func (j *Job) FailOver(writer int) {
	Check(j.t, j.Failover(writerTask(writer)))
	Check(j.t, j.Stores[writer].Close())
	j.openWriter(writer)
}

// FailOverCommitter restarts the committer, while the writers keep running.
func (j *Job) FailOverCommitter() {
	Check(j.t, j.Failover(hostTask))
	Check(j.t, j.host.Close())
	j.openCommitter()
}

// Crash ends the job without a checkpoint, and in the middle of any commit.
func (j *Job) Crash() {
	for _, store := range append([]*cairn.Store{j.host}, j.Stores...) {
		if store != nil {
			Check(j.t, store.Close())
		}
	}
	Check(j.t, j.Close())
}

// Restart crashes the job, and opens it again with the given number of writers. It
// loses the receipts of drains, so that the target itself must recognize what it has.
func (j *Job) Restart(writers int) *Job {
	j.Crash()
	receipts, err := j.options.Storage.List(j.t.Context(), "drained/")
	for _, receipt := range receipts {
		err = errors.Join(err, j.options.Storage.Delete(j.t.Context(), receipt.Name))
	}
	Check(j.t, err)
	return Start(j.t, j.options, j.target, writers)
}
