package replica

import (
	"context"
	"time"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/ref"
)

// Status is how far a replica has got.
type Status struct {
	// Shown is the checkpoint that reads see, and Latest the newest that is known of. Either may be nil.
	Shown, Latest *ref.CheckpointID
	// Confirmed is the last time at which Shown is known to have been the latest.
	Confirmed time.Time
	// Copies counts the databases that have been built and used.
	Copies    uint64
	DiskBytes int64
	// Err is the latest failure, until the replica has caught up since.
	Err error
}

// progress is the outcome of the rounds so far, which are numbered from 1. The replica's mutex guards it.
type progress struct {
	Status
	// The checkpoint and the base that the round settled found, or later ones, have been copied.
	begun, settled, failed uint64
	// changed is closed, and replaced, when a round ends.
	changed chan struct{}

	// latest was first seen at sighted, and interval is the time from one checkpoint to the next before that.
	latest   *manifests.Manifest
	sighted  time.Time
	interval time.Duration
}

// Status returns how far the replica has got.
func (r *Replica) Status() Status {
	r.mu.Lock()
	status, v := r.progress.Status, r.version
	r.mu.Unlock()
	if v != nil {
		status.Shown, status.DiskBytes = new(v.ID), v.database.delegate.Stats().DiskBytes
	}
	return status
}

// CatchUp waits for a round that begins after the call, and for the base that it finds.
func (r *Replica) CatchUp(ctx context.Context) error {
	r.mu.Lock()
	wanted := r.progress.begun + 1
	r.mu.Unlock()
	r.wake.Raise()
	for {
		r.mu.Lock()
		p := r.progress
		r.mu.Unlock()
		switch {
		case p.settled >= wanted:
			return nil
		case p.failed >= wanted:
			return p.Err
		}
		select {
		case <-p.changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-r.life.Done():
			return r.Err()
		}
	}
}

func (r *Replica) update(change func(*progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.progress)
}

func (r *Replica) beginRound() (round uint64, began time.Time) {
	r.update(func(p *progress) {
		p.begun++
		round = p.begun
	})
	return round, time.Now()
}

// sight notes the latest checkpoint, which may be nil.
func (r *Replica) sight(latest *manifests.Manifest) {
	r.update(func(p *progress) {
		before := p.latest
		if p.latest, p.Latest = latest, nil; latest == nil {
			return
		}
		if p.Latest = new(latest.ID); before == nil || before.ID != latest.ID {
			p.sighted = time.Now()
		}
		if before != nil && before.ID < latest.ID {
			p.interval = latest.Time.Sub(before.Time) / time.Duration(latest.ID-before.ID)
		}
	})
}

// pace returns the time from the start of one round to that of the next. It grows while no checkpoint comes.
func (r *Replica) pace() (pause time.Duration) {
	r.update(func(p *progress) { pause = max(p.interval, time.Since(p.sighted)) / looksPerCheckpoint })
	return min(max(pause, shortestPause), longestPause)
}

func (r *Replica) confirm(began time.Time) { r.update(func(p *progress) { p.Confirmed = began }) }

// settle notes that all which a round found has been copied.
func (r *Replica) settle(round uint64) {
	r.update(func(p *progress) {
		if p.settled = max(p.settled, round); p.settled > p.failed {
			p.Err = nil
		}
		p.announce()
	})
}

func (r *Replica) fail(round uint64, err error) {
	r.update(func(p *progress) {
		p.failed, p.Err = round, err
		p.announce()
	})
}

func (p *progress) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
}
