package flow

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/state"
)

const (
	// patience is how long the other partitions wait for the one that is furthest behind.
	// After that their records go ahead, though event time does not.
	patience = 5 * time.Second
	// farFuture is how far ahead of the clock a record's time is still believed.
	farFuture = 24 * time.Hour
	never     = time.Duration(math.MaxInt64)
)

// reader is the job's one source task. It begins every round.
type reader struct {
	*task
	partitions []*partition
	// triggers have been cut, and wait for a round.
	triggers []cairn.Trigger
	queue    byWatermark
}

func (j *Job) openReader(t *task) (func() error, error) {
	r := &reader{task: t}
	for _, open := range j.sources {
		if err := open(r); err != nil {
			return nil, err
		}
	}
	// A source that has only been renamed would be read again from its start.
	for _, info := range state.Describe(t.store) {
		name, ok := strings.CutPrefix(info.Name, positionsPrefix)
		if !ok || info.Declared {
			continue
		}
		if !slices.Contains(j.Drop, name) {
			return nil, fmt.Errorf("%w: it has positions of the source %q, which the job lacks; restore that name, or put it in Drop", cairn.ErrIncompatible, name)
		}
		if err := state.Drop(t.store, info.Name); err != nil {
			return nil, err
		}
	}
	return r.work, nil
}

func (r *reader) work() error {
	for _, p := range r.partitions {
		r.run.pumps.Go(func() { p.feed.pump(r.run) })
	}
	for {
		if err := r.beginRound(); err != nil {
			return err
		}
		// Once a round has carried the end of the input and left no timer behind, the next is the last.
		behind := r.round.behind.Swap(false)
		last := r.round.ending && !behind
		var pause time.Duration
		var err error
		if len(r.triggers) == 0 && !behind && !r.round.ending {
			if pause, err = r.fill(); err != nil {
				return err
			}
		}
		triggers := r.triggers
		r.round.triggers, r.round.ending, r.round.last, r.triggers = triggers, r.watermark == state.EndOfInput, last, nil
		r.round.reached = r.resumeAt
		if err := r.endRound(); err != nil {
			return err
		}
		if n := len(triggers); n > 0 && triggers[n-1].IsStop() {
			if err := r.run.awaitStop(triggers[n-1]); err != nil { // duty 14
				return err
			}
		}
		if last {
			return r.finish()
		}
		if err := r.rest(pause); err != nil {
			return err
		}
	}
}

// beginRound waits for a free round, and takes the cuts that are asked for meanwhile.
func (r *reader) beginRound() (err error) {
	for r.round = nil; r.round == nil && err == nil; {
		free, wake := r.run.free, mailbox.Signal(nil)
		if len(r.triggers) == 0 && slices.ContainsFunc(r.run.stores, backlogged) {
			free, wake = nil, r.run.wake // only barriers go until the sink has caught up
		}
		select {
		case <-wake:
		case r.round = <-free:
			r.round.holders.Store(int64(len(r.run.stores)))
			select {
			case <-r.store.Due():
				err = r.runDue()
			default:
			}
		case <-r.store.Due():
			err = r.runDue()
		case <-r.run.ctx.Done():
		}
		err = cmp.Or(err, r.run.ctx.Err())
	}
	return err
}

// rest returns when there may be something to do.
func (r *reader) rest(pause time.Duration) error {
	if pause == 0 {
		return nil
	}
	select {
	case <-r.store.Due():
		return r.runDue()
	case <-r.run.wake:
	case <-time.After(pause):
	case <-r.run.ctx.Done():
	}
	return nil
}

func (r *reader) runDue() error {
	if err := r.save(); err != nil {
		return err
	}
	triggers, err := r.store.RunDue()
	r.triggers = append(r.triggers, triggers...)
	r.run.barriers.Add(int64(len(triggers)))
	return err
}

// fill takes records for a round, each from the partition with the lowest watermark, which is
// then the job's. It returns how long to rest unless something happens: 0 if there is more to do.
func (r *reader) fill() (pause time.Duration, err error) {
	if r.round.heavy.Swap(false) {
		r.round.size = max(1, r.round.size/4)
	}
	r.queue = append(r.queue[:0], r.partitions...)
	heap.Init(&r.queue)
	now, ended := r.run.now().UnixMilli(), 0
	// held is the lowest watermark of the silent partitions that event time waits for.
	held, pause := int64(math.MaxInt64), never
	for taken := 0; len(r.queue) > 0; {
		p := r.queue[0]
		r.raise(min(held, p.watermark))
		at, ready, err := p.feed.peek()
		if !p.timed {
			at = max(now, p.watermark+1)
		}
		switch silence := r.silence(p, ready); {
		case errors.Is(err, errEnded):
			ended++
		case err != nil:
			return 0, fmt.Errorf("%s: %w", p.name, err)
		case ready && taken == r.round.size:
			r.round.size = min(2*taken, roundRecords)
			return 0, nil
		case ready && at > now && r.run.clock != nil:
			if taken == 0 { // no task is at work, and the timers fire before the record comes
				r.run.clock.Store(at)
			}
			return 0, nil
		case ready:
			r.stamp = stamp{at: at, watermark: r.watermark, serial: r.stamp.serial + 1}
			if err := p.feed.take(at); err != nil {
				return 0, fmt.Errorf("%s: %w", p.name, err)
			}
			if at <= now+farFuture.Milliseconds() || r.run.clock != nil {
				p.saw(at)
			}
			taken++
			heap.Fix(&r.queue, 0)
			continue
		case !p.timed && r.run.clock == nil:
			p.saw(now)
			held = min(held, p.watermark)
		case silence < min(patience, p.idle):
			return min(pause, min(patience, p.idle)-silence), nil
		case silence < p.idle:
			held, pause = min(held, p.watermark), min(pause, p.idle-silence)
		}
		heap.Pop(&r.queue)
	}
	if ended == len(r.partitions) {
		r.raise(state.EndOfInput)
		return 0, nil
	}
	if held < math.MaxInt64 {
		r.raise(held)
	}
	return pause, nil
}

// silence returns how long a partition has had nothing. In a test no time passes.
func (r *reader) silence(p *partition, ready bool) time.Duration {
	if ready || r.run.clock != nil {
		return 0
	}
	return time.Since(p.heard)
}

// saw raises the partition's watermark to just before the earliest time that may still come.
func (p *partition) saw(at int64) {
	if watermark := at - p.disorder - 1; watermark < at { // or it has wrapped round
		p.watermark = max(p.watermark, watermark)
	}
}

// byWatermark is a heap. Its order depends only on what a checkpoint holds, so a restart does not change it.
type byWatermark []*partition

func (q byWatermark) Len() int      { return len(q) }
func (q byWatermark) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *byWatermark) Push(p any)   { *q = append(*q, p.(*partition)) }

func (q byWatermark) Less(i, j int) bool {
	a, b := q[i], q[j]
	return cmp.Or(cmp.Compare(a.watermark, b.watermark), cmp.Compare(a.position, b.position), a.order-b.order) < 0
}

func (q *byWatermark) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
