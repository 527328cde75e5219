package replica

import (
	"fmt"
	"time"

	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/internal/sentinel"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// Checkpoint is a task's share of a checkpoint, but for its keyed state.
type Checkpoint struct {
	ID        ref.CheckpointID
	Lineage   ref.Lineage
	Time      time.Time
	KeyGroups int
	Groups    ref.Range
	Unkeyed   taskstate.Unkeyed
}

// version is the copy at one checkpoint.
type version struct {
	Checkpoint
	position position
	database *database
	view     statebackend.View
	// users counts the reads, and the replica while it shows this version. The replica's mutex guards it.
	users int
}

// Read lends the latest copied checkpoint to read. It waits for nothing.
func (r *Replica) Read(read func(Checkpoint, statebackend.Keyed) error) error {
	r.mu.Lock()
	v := r.version
	if v != nil {
		v.users++
	}
	r.mu.Unlock()
	defer r.release(v)
	if err := r.Err(); err != nil {
		return err
	}
	if v == nil {
		return fmt.Errorf("%s: %w yet", r.config.Storage.Location(), sentinel.ErrNoState)
	}
	reader := v.view.NewReader()
	defer reader.Close()
	return read(v.Checkpoint, &keyed{reader: reader, groups: v.Groups})
}

// show publishes a version that the current database has reached, unless reads see that already.
func (r *Replica) show(v *version) (err error) {
	if shown := r.version; shown != nil && shown.database == r.current && shown.ID == v.ID {
		return nil
	}
	if v.view, err = r.current.delegate.View(); err == nil {
		v.database = r.current
		r.publish(v)
	}
	return err
}

// publish replaces what reads see. v may be nil.
func (r *Replica) publish(v *version) {
	r.mu.Lock()
	former := r.version
	if r.version = v; v != nil {
		v.users++
		v.database.users++
	}
	r.mu.Unlock()
	r.release(former)
}

// release ends one use of a version, which may be nil.
func (r *Replica) release(v *version) {
	if v == nil {
		return
	}
	r.mu.Lock()
	v.users--
	last := v.users == 0
	r.mu.Unlock()
	if !last {
		return
	}
	if err := v.view.Close(); err != nil {
		r.config.Logger.Warn("could not release a follower's former checkpoint", "error", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leave(v.database)
}
