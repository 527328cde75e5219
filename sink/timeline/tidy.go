package timeline

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/sink"
	"github.com/cairn-state/cairn/sink/internal/sweep"
)

// tenure is what one owner has found in its stream. A record that it has missed only stays longer.
type tenure struct {
	epoch ref.Epoch

	mu sync.Mutex // held throughout a Rollback or a Trim
	view
	schedule sweep.Schedule
	// garbage names what Trim has yet to delete.
	garbage []string
}

// tidy runs do for the owner of a horizon, on a view that reaches up to it.
func (t *Timeline) tidy(ctx context.Context, horizon sink.Instant, do func(*tenure) error) error {
	if err := t.checkOwner(ctx, horizon.Stream, horizon.Epoch); err != nil {
		return err
	}
	t.mu.Lock()
	own := t.tenures[horizon.Stream]
	if own == nil || own.epoch != horizon.Epoch {
		own = &tenure{epoch: horizon.Epoch, view: newView()}
		t.tenures[horizon.Stream] = own
	}
	t.mu.Unlock()

	own.mu.Lock()
	defer own.mu.Unlock()
	added, everything := own.schedule.Next(ctx, horizon)
	if everything {
		if err := t.list(ctx, horizon.Stream, own.view); err != nil {
			return err
		}
	}
	for _, instant := range added {
		if err := t.probe(ctx, instant, own.view); err != nil {
			return err
		}
	}
	own.schedule.Done(horizon, everything)
	return do(own)
}

// probe adds an instant's records to v. For one that nobody has begun it makes one read.
func (t *Timeline) probe(ctx context.Context, instant sink.Instant, v view) error {
	for _, k := range []kind{inFlightKind, outcomeKind, abortedKind} {
		found, err := objects.Exists(ctx, t.store, t.name(record{instant, k}))
		if err != nil || !found && k == inFlightKind {
			return err
		} else if found {
			v.records[record{instant, k}] = true
		}
	}
	return nil
}

// Rollback cancels the instants before horizon that have no outcome. horizon is
// what [sink.Config.Tidy] was given. A completion may win the race for one, so ask
// Get before removing any file. An instant that a dead writer begins after it
// has been passed is cancelled by a later call, within about ten minutes or at a drain.
func (t *Timeline) Rollback(ctx context.Context, horizon sink.Instant) error {
	return t.tidy(ctx, horizon, func(own *tenure) error {
		floor := own.floor()
		var open []sink.Instant
		for r := range own.records {
			if (r.kind == inFlightKind || r.kind == abortedKind) && !own.records[record{r.instant, outcomeKind}] &&
				uint64(r.instant.Number) >= floor && r.instant.Compare(horizon) < 0 {
				open = append(open, r.instant)
			}
		}
		slices.SortFunc(open, sink.Instant.Compare)
		for _, instant := range slices.Compact(open) {
			outcome := record{instant, outcomeKind}
			if err := t.note(ctx, outcome, body{}); err != nil {
				return err
			}
			own.records[outcome] = true
			// A successor may have come while the record was on its way.
			if err := t.checkOwner(ctx, horizon.Stream, horizon.Epoch); err != nil {
				return err
			}
		}
		return nil
	})
}

// Trim forgets all but the last Options.Keep outcomes before horizon. Call it after
// Rollback, once the files of those instants have been dealt with.
func (t *Timeline) Trim(ctx context.Context, horizon sink.Instant) error {
	return t.tidy(ctx, horizon, func(own *tenure) error {
		var decided []uint64
		for r := range own.records {
			if r.kind == outcomeKind && r.instant.Number < horizon.Number {
				decided = append(decided, uint64(r.instant.Number))
			}
		}
		floor := own.floor()
		if slices.Sort(decided); len(decided) > t.keep {
			floor = max(floor, decided[len(decided)-t.keep])
		}
		// The floor comes first, so that a missing record is never taken for an absent instant.
		needless, err := t.floor(horizon.Stream).raise(ctx, own.trimmed, floor)
		if err != nil {
			return err
		}
		own.garbage = append(own.garbage, needless...)
		maps.DeleteFunc(own.records, func(r record, _ bool) bool {
			old := uint64(r.instant.Number) < floor || r.kind == floorKind
			if r.kind == ownerKind {
				old = r.instant.Epoch < horizon.Epoch
			}
			if old {
				own.garbage = append(own.garbage, t.name(r))
			}
			return old
		})
		if len(own.garbage) == 0 {
			return nil
		}
		slices.Sort(own.garbage)
		own.garbage = slices.Compact(own.garbage)
		if err = t.store.Delete(ctx, own.garbage...); err == nil {
			own.garbage = nil
		}
		return err
	})
}
