package timeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/storage"
)

// TakeOver makes own.Epoch the owner of own.Stream. It lets the writers of that
// epoch begin; every later call for a lower epoch gives cairn.ErrFenced. It gives
// cairn.ErrNewerFormat if the last owner was a later release of Cairn, and
// [errors.ErrUnsupported] for a store that overwrites objects.
func (t *Timeline) TakeOver(ctx context.Context, own sink.Instant) error {
	stream, v := own.Stream, newView()
	if err := t.checkOwner(ctx, stream, own.Epoch); err != nil {
		return err
	}
	if err := t.list(ctx, stream, v); err != nil {
		return err
	}
	last := ownerRecord(stream, v.latest(ownerKind).Epoch)
	if last.instant.Epoch > own.Epoch {
		return errFenced(own.Epoch)
	}
	// Most records are known by their names alone, so the owner's version stands for them all.
	if _, _, err := t.read(ctx, t.name(last)); err != nil {
		return err
	}
	if err := t.ensureLayout(ctx, own, v); err != nil {
		return err
	}
	needless, err := t.owners(stream).raise(ctx, v.fenced, uint64(own.Epoch))
	if err != nil {
		return err
	}
	if err := t.ensure(ctx, t.name(ownerRecord(stream, own.Epoch)), layoutFormat, body{}); err != nil {
		return err
	}
	if err := t.checkOwner(ctx, stream, own.Epoch); err != nil || len(needless) == 0 {
		return err
	}
	return t.store.Delete(ctx, needless...)
}

// ensureLayout gives a stream its counters, and checks that the store refuses a name that is taken.
func (t *Timeline) ensureLayout(ctx context.Context, own sink.Instant, v view) error {
	name := t.layoutName(own.Stream)
	counted, err := t.hasCounters(ctx, own.Stream)
	if err == nil && !counted {
		if _, err = t.floor(own.Stream).raise(ctx, v.trimmed, v.firstReleaseFloor(own)); err == nil {
			err = t.ensure(ctx, name, layoutFormat, body{})
		}
	}
	if err != nil {
		return err
	}
	if err := t.create(ctx, name, layoutFormat, body{}); errors.Is(err, storage.ErrExists) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%s overwrote an existing object (an S3 server must honour If-None-Match), so a commit could have two outcomes: %w",
		t.store.Location(), errors.ErrUnsupported)
}

// firstReleaseFloor turns the floor of version 1, which is an instant, into a number. The
// floor may be a dead instant, whose number a later epoch has not reached.
func (v view) firstReleaseFloor(own sink.Instant) uint64 {
	floor := v.latest(floorKind)
	number := min(floor.Number, own.Number)
	for r := range v.records {
		if r.kind != ownerKind && r.instant.Compare(floor) >= 0 {
			number = min(number, r.instant.Number)
		}
	}
	return uint64(number)
}

// Complete is a commit's one atomic step. It returns nil if the instant is
// completed, by this call or an earlier one. It gives sink.ErrLost if the instant
// was cancelled or passed over, and sink.ErrUnknownOutcome if the timeline cannot tell.
func (t *Timeline) Complete(ctx context.Context, commit sink.Identity, metadata []byte) error {
	if commit.ID == "" {
		return errors.New("a commit needs an ID")
	}
	entry, err := t.decide(ctx, commit, metadata)
	switch {
	case err != nil:
		return err
	case entry.State == Completed && entry.CommitID == commit.ID:
		return nil
	case entry.State == Completed:
		return fmt.Errorf("its instant was completed without the output of a task that failed over: %w", sink.ErrLost)
	case entry.State == Cancelled:
		return fmt.Errorf("its instant is cancelled: %w", sink.ErrLost)
	case entry.State == InFlight || entry.State == Aborted:
		return fmt.Errorf("its job has gone on without it: %w", sink.ErrLost)
	case entry.State == Trimmed && !commit.Inherited:
		return nil // a stream's own commits are made in order, and none is left out
	}
	return fmt.Errorf("its instant is %s in the timeline at %s: %w", entry.State, t.store.Location(), sink.ErrUnknownOutcome)
}

// decide completes an instant that is open, and returns what has become of it.
func (t *Timeline) decide(ctx context.Context, commit sink.Identity, metadata []byte) (Entry, error) {
	checkOwner := func() error {
		if commit.Inherited {
			return checkStream(commit.Instant.Stream) // the epochs of another lineage say nothing about ours
		}
		return t.checkOwner(ctx, commit.Instant.Stream, commit.Owner)
	}
	if err := checkOwner(); err != nil {
		return Entry{}, err
	}
	entry, err := t.recorded(ctx, commit.Instant)
	open := entry.State == InFlight || entry.State == Aborted
	if err == nil && open && commit.Inherited {
		// Commits are made in order. After a later one, this one's records have been written again.
		seen := newView()
		err = t.list(ctx, commit.Instant.Stream, seen)
		open = seen.latest(outcomeKind).Compare(commit.Instant) <= 0
	}
	// An outcome that can be read may not be durable yet. A create makes sure.
	if err == nil && (open || entry.CommitID == commit.ID) {
		if err = t.note(ctx, record{commit.Instant, outcomeKind}, body{CommitID: commit.ID, Metadata: metadata}); err == nil {
			err = checkOwner()
		}
	}
	if err != nil {
		return Entry{}, err
	}
	// The name may have been taken, or have been free only because it was trimmed.
	return t.Get(ctx, commit.Instant)
}
