package timeline

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/cairn-state/cairn/sink"
)

// TakeOver makes own.Epoch the owner of own.Stream. It lets the writers of that
// epoch begin; every later call for a lower epoch gives cairn.ErrFenced. It
// gives cairn.ErrNewerFormat if the last owner was a later release of Cairn.
func (t *Timeline) TakeOver(ctx context.Context, own sink.Instant) error {
	v, err := t.listAs(ctx, own.Stream, own.Epoch)
	if err != nil {
		return err
	}
	// Most records are known by their names alone, so the owner's version stands for them all.
	if last := ownerRecord(own.Stream, v.owner); v.present[last] {
		if _, err := t.read(ctx, last); err != nil {
			return err
		}
	}
	return t.create(ctx, ownerRecord(own.Stream, own.Epoch), body{})
}

// Complete is a commit's one atomic step. It returns nil if the instant is
// completed, by this call or an earlier one. It gives sink.ErrLost if the instant
// was cancelled, and sink.ErrUnknownOutcome if the timeline cannot tell.
func (t *Timeline) Complete(ctx context.Context, commit sink.Identity, metadata []byte) error {
	if commit.ID == "" {
		return errors.New("a commit needs an ID")
	}
	entry, err := t.entryFor(ctx, commit)
	if err == nil && (entry.State == InFlight || entry.State == Aborted) {
		// The name may be taken, or be free only because it has been trimmed meanwhile, so look again.
		if err = t.create(ctx, record{commit.Instant, outcomeKind}, body{CommitID: commit.ID, Metadata: metadata}); err == nil {
			entry, err = t.entryFor(ctx, commit)
		}
	}
	switch {
	case err != nil:
		return err
	case entry.State == Completed && entry.CommitID == commit.ID:
		return nil
	case entry.State == Completed:
		return fmt.Errorf("its instant was completed without the output of a task that failed over: %w", sink.ErrLost)
	case entry.State == Cancelled:
		return fmt.Errorf("its instant is cancelled: %w", sink.ErrLost)
	case entry.State == Trimmed && !commit.Inherited:
		return nil // a stream's own commits are made in order, and none is left out
	}
	return fmt.Errorf("its instant is %s in the timeline at %s: %w", entry.State, t.store.Location(), sink.ErrUnknownOutcome)
}

func (t *Timeline) entryFor(ctx context.Context, commit sink.Identity) (Entry, error) {
	if commit.Inherited {
		commit.Owner = math.MaxUint64 // the epochs of another lineage say nothing about ours
	}
	v, err := t.listAs(ctx, commit.Instant.Stream, commit.Owner)
	if err != nil {
		return Entry{}, err
	}
	return t.entry(ctx, v, commit.Instant)
}

// Rollback cancels the instants before horizon that have no outcome. horizon is
// what [sink.Config.Tidy] was given. A completion may win the race for one, so ask
// Get before removing any file.
func (t *Timeline) Rollback(ctx context.Context, horizon sink.Instant) error {
	v, err := t.listAs(ctx, horizon.Stream, horizon.Epoch)
	if err != nil {
		return err
	}
	for _, r := range v.records {
		outcome := record{r.instant, outcomeKind}
		if r.kind != inFlightKind && r.kind != abortedKind || v.present[outcome] || v.trimmed(r.instant) || r.instant.Compare(horizon) >= 0 {
			continue
		}
		if err := t.create(ctx, outcome, body{}); err != nil {
			return err
		}
		v.present[outcome] = true
		// A successor may have come while the record was on its way.
		if _, err := t.listAs(ctx, horizon.Stream, horizon.Epoch); err != nil {
			return err
		}
	}
	return nil
}

// Trim forgets all but the last Options.Keep outcomes before horizon. Call it after
// Rollback, once the files of those instants have been dealt with.
func (t *Timeline) Trim(ctx context.Context, horizon sink.Instant) error {
	v, err := t.listAs(ctx, horizon.Stream, horizon.Epoch)
	if err != nil {
		return err
	}
	var decided []sink.Instant
	for _, r := range v.records {
		if r.kind == outcomeKind && !v.trimmed(r.instant) && r.instant.Compare(horizon) < 0 {
			decided = append(decided, r.instant)
		}
	}
	if len(decided) > t.keep {
		// The floor comes first, so that a missing record is never taken for an absent instant.
		v.floor = decided[len(decided)-t.keep]
		if err := t.create(ctx, record{v.floor, floorKind}, body{}); err != nil {
			return err
		}
	}
	var old []string
	for _, r := range v.records {
		if r.kind == ownerKind && r.instant.Epoch < v.owner || r.kind != ownerKind && v.trimmed(r.instant) {
			old = append(old, t.name(r))
		}
	}
	if len(old) == 0 {
		return nil
	}
	return t.store.Delete(ctx, old...)
}
