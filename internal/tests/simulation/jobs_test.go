package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/storage"
)

var jobEvents = []string{
	"job on lsm", "job on memory",
	"storage: error", "storage: lost reply", "storage: delay", "storage: slow listing", "storage: stall that ignores its context",
	"storage: create that lands late", "storage: delete that lands late", "disk: error", "power loss", "power loss during a sync",
	"notice lost", "notice late", "notice repeated", "notice reordered", "trigger lost", "trigger late", "trigger repeated",
	"report lost", "report late", "report repeated", "report reordered", "report of an ended attempt refused",
	"sink request lost", "sink report late", "output file committed",
	"crash", "second owner", "owner fenced", "region failover", "failure limit reached",
	"scale out", "scale in", "restore of several parts", "task finished", "restore of a finished task",
	"checkpoint completed", "restored a checkpoint that was never acknowledged", "materialization", "materialization failed",
	"savepoint completed", "stop", "started from a savepoint", "started from an older checkpoint", "started from nothing",
	"cut failed: upload_failed", "cut failed: declined", "cut failed: timed_out", "cut failed: commit_failed",
	"cut failed: subsumed", "cut failed: failover", "cut failed: savepoint_failed",
	"recovered without a restart", "follower read", "promotion", "two promotions at once",
	"checkpoint unchanged", "purge", "purge failed", "local disk: read error",
	"tumbling result", "sliding result", "session result", "joined pair", "outer result", "table join result", "late record", "expired by event time",
}

// patience bounds each wait for the job to do something by itself.
const patience = 10 * time.Minute

func TestSimulatedJobs(t *testing.T) {
	const usualSeeds = 80
	forEachSeed(t, usualSeeds, jobEvents, func(r *run) {
		synctest.Test(t, func(t *testing.T) {
			r.t = t
			w := newWorld(r)
			defer func() {
				w.killAll()
				w.background.Wait()
				time.Sleep(2 * longestDelay) // for requests that were abandoned
			}()
			w.storm()
			w.recover(w.survivor())
			w.finish()
		})
	})
}

// await polls until nothing is wrong.
func (w *world) await(what string, wrong func() error) {
	w.t.Helper()
	for end := time.Now().Add(patience); ; time.Sleep(3 * tick) {
		err := wrong()
		if w.t.Failed() {
			w.t.FailNow()
		} else if err == nil {
			return
		} else if time.Now().After(end) {
			w.failf("waited in vain for %s: %v", what, err)
		}
	}
}

// survivor lets the last faults take effect, and returns the one process that owns the location after them.
func (w *world) survivor() (p *process) {
	launched := len(w.processes)
	w.pass(longestDelay + cutTimeout)
	w.await("a single owner", func() error {
		alive := w.alive()
		if len(alive) == 0 || alive[len(alive)-1].asked != w.wanted() {
			w.launch()
			return errors.New("the job is starting")
		}
		if p = alive[0]; len(alive) > 1 || p.owner.Load() == nil || p.superseded() {
			return fmt.Errorf("%d processes are alive", len(alive))
		}
		if stats := p.job.Stats().Checkpoints; stats.Completed == 0 || stats.ConsecutiveFailures > 0 {
			return p.trouble()
		}
		return nil
	})
	if len(w.processes) == launched {
		w.note("recovered without a restart")
	}
	w.steady.Store(true)
	return p
}

func (p *process) trouble() error {
	return errors.Join(fmt.Errorf("%s has not completed a checkpoint", p.name), p.job.Health())
}

// recover requires the job to checkpoint, materialize and clean up, with no help.
func (w *world) recover(p *process) {
	old, err := w.site.inspect(stateLocation).List(w.t.Context(), "")
	must(w.t, err)
	completed, confirmed := p.job.Stats().Checkpoints.Completed, map[*task]uint64{}
	for _, t := range p.allTasks() {
		confirmed[t] = t.Stats().Materializer.Confirmed
	}
	w.await("the job to recover", func() error {
		if p.ended.Load() {
			w.failf("%s ended long after the last fault", p.name)
		}
		failures := []error{p.job.Health()}
		if p.job.Stats().Checkpoints.Completed == completed {
			failures = append(failures, p.trouble())
		}
		for t, before := range confirmed {
			if _, finished := w.finishers.Load(t.Info().Attempt); finished {
				continue
			}
			stats := t.Stats()
			idle := !stats.Changelog.Unmaterialized && len(stats.Materializer.Open) == 0
			if failures = append(failures, t.Health()); stats.Materializer.Confirmed == before && !idle {
				failures = append(failures, fmt.Errorf("task %s has confirmed no new base: %+v", t.Info().Task, stats.Materializer))
			}
		}
		if err := errors.Join(failures...); err != nil {
			return err
		}
		return errors.Join(w.leftovers(old), p.abandonedFiles())
	})
}

// leftovers names the old objects that are still stored although no checkpoint needs them.
func (w *world) leftovers(old []storage.Entry) error {
	location := w.site.inspect(stateLocation)
	now, err := location.List(w.t.Context(), "")
	head, headErr := heads.Read(w.t.Context(), location)
	if err = errors.Join(err, headErr); err != nil {
		return err
	}
	needed := map[string]bool{head.Name(): true}
	for _, manifest := range head.Checkpoints {
		for object := range manifest.Objects() {
			needed[object.Name] = true
		}
	}
	for _, entry := range now {
		// A finished attempt reports no more releases, so it keeps what it had.
		writer, _ := objectname.Writer(entry.Name)
		_, finished := w.finishers.Load(writer)
		// The check of the location at rest covers the marks, some of which stay for good. A receipt stays until the next.
		lasting := strings.HasPrefix(entry.Name, "marks/") || strings.HasPrefix(entry.Name, "drained/")
		if !finished && !needed[entry.Name] && !lasting && slices.Contains(old, entry) {
			err = errors.Join(err, fmt.Errorf("%s is leaked", entry.Name))
		}
	}
	return err
}

// abandonedFiles names what is left of the process's savepoints that are known to have failed.
func (p *process) abandonedFiles() (err error) {
	for location := range p.abandoned.Range {
		if _, usersNow := p.handedOver.Load(location); usersNow {
			continue
		}
		entries, listErr := p.access.site.inspect(fmt.Sprint(location)).List(p.t.Context(), "")
		if err = errors.Join(err, listErr); len(entries) > 0 {
			err = errors.Join(err, fmt.Errorf("the failed savepoint %s has left %v", location, entries))
		}
	}
	return err
}

// finish ends the input, and checks what the job leaves behind.
func (w *world) finish() {
	for partition := range w.input.partitions {
		w.input.end(partition)
	}
	w.await("the job to finish", func() error {
		if alive := w.alive(); len(alive) > 0 {
			return errors.Join(errors.New("it is still running"), alive[0].job.Health())
		}
		return nil
	})
	w.background.Wait()
	if !w.complete.Load() {
		w.failf("the job ended before its input did")
	}
	must(w.t, errors.Join(w.site.checkAtRest(w.history), w.checkOutput()))
}
