package materializer

import (
	"fmt"
	"slices"
	"time"

	"github.com/cairn-state/cairn/ref"
)

// Phase says what an open ID is waiting for.
type Phase uint8

const (
	// Uploading is a periodic run whose base is on its way to storage.
	Uploading Phase = iota + 1
	// Adopted is a stored base that no cut has named yet.
	Adopted
	// Named is a base that a cut has named, but no completed checkpoint.
	Named
	// Saving is a savepoint in progress.
	Saving
)

// String completes the sentence "the ID is ...".
func (p Phase) String() string {
	switch p {
	case Uploading:
		return "uploading"
	case Adopted:
		return "waiting for a checkpoint to be taken"
	case Named:
		return "waiting for a checkpoint to complete"
	case Saving:
		return "a savepoint in progress"
	}
	return fmt.Sprintf("Phase(%d)", uint8(p))
}

// Entry is an open ID.
type Entry struct {
	ID    ref.MaterializationID
	Phase Phase
	// Since is when the ID was opened.
	Since time.Time
	// namedBy is the first cut that named the base, in phase Named.
	namedBy ref.CheckpointID
}

// Tally counts how a ledger's IDs have ended, and the runs that its guard skipped.
type Tally struct {
	Confirmed, Failed, Cancelled, Retired, Skipped uint64
}

// Ledger is the set of open materialization IDs, with the guard that skips a
// periodic run while any is open. Each ID ends once, and ending one never ends
// another. A call about an ID that is not in the right phase does nothing.
//
// It is a plain state machine, and is not safe for concurrent use.
type Ledger struct {
	next ref.MaterializationID
	open []Entry
	// owedSince is set from when a run is skipped until it starts.
	owedSince *time.Time
	tally     Tally
}

// NewLedger returns a ledger with nothing open, whose first ID is next.
func NewLedger(next ref.MaterializationID) *Ledger { return &Ledger{next: next} }

// Request asks for a periodic run, and reports whether it started. A skipped run
// is owed: it starts in the step that ends the last open ID.
func (l *Ledger) Request(now time.Time) bool {
	if len(l.open) == 0 {
		l.begin(Uploading, now)
		return true
	}
	if l.owedSince == nil {
		l.owedSince = &now
		l.tally.Skipped++
	}
	return false
}

// Running returns the ID whose base is to be uploaded, if there is one.
func (l *Ledger) Running() (ref.MaterializationID, bool) {
	for _, entry := range l.open {
		if entry.Phase == Uploading {
			return entry.ID, true
		}
	}
	return 0, false
}

// Fail ends a run whose upload failed.
func (l *Ledger) Fail(id ref.MaterializationID, now time.Time) {
	if l.end(id, Uploading, now) {
		l.tally.Failed++
	}
}

// cancel ends a run that was given up on purpose, and forgets one that is owed.
func (l *Ledger) cancel(id ref.MaterializationID, now time.Time) {
	if l.find(id, Uploading) >= 0 {
		l.owedSince = nil
		l.end(id, Uploading, now)
		l.tally.Cancelled++
	}
}

// Adopt records that a run's base is stored and in use. It can no longer fail.
func (l *Ledger) Adopt(id ref.MaterializationID) {
	if i := l.find(id, Uploading); i >= 0 {
		l.open[i].Phase = Adopted
	}
}

// Cut records that a checkpoint names the base id. Call it for cuts in order.
func (l *Ledger) Cut(checkpoint ref.CheckpointID, id ref.MaterializationID) {
	if i := l.find(id, Adopted); i >= 0 {
		l.open[i].Phase, l.open[i].namedBy = Named, checkpoint
	}
}

// Completed confirms the base that a completed checkpoint names, if it is open.
// Every cut after the first to name a base names it too, for as long as it
// is open, so it does not matter which of them completes.
func (l *Ledger) Completed(checkpoint ref.CheckpointID, now time.Time) (confirmed bool) {
	i := slices.IndexFunc(l.open, func(e Entry) bool { return e.Phase == Named && e.namedBy <= checkpoint })
	if i < 0 {
		return false
	}
	l.tally.Confirmed++
	return l.end(l.open[i].ID, Named, now)
}

// BeginSavepoint opens an ID for a savepoint, whatever else is open.
func (l *Ledger) BeginSavepoint(now time.Time) ref.MaterializationID { return l.begin(Saving, now) }

// Retire ends a savepoint's ID, however the savepoint ended.
func (l *Ledger) Retire(id ref.MaterializationID, now time.Time) {
	if l.end(id, Saving, now) {
		l.tally.Retired++
	}
}

// Open returns a copy of the open entries, oldest first.
func (l *Ledger) Open() []Entry { return slices.Clone(l.open) }

// Owed returns since when a skipped run has been waiting, if one is.
func (l *Ledger) Owed() (since time.Time, ok bool) {
	if l.owedSince == nil {
		return time.Time{}, false
	}
	return *l.owedSince, true
}

// Next returns an ID above all that have been opened.
func (l *Ledger) Next() ref.MaterializationID { return l.next }

// Tally returns the counts so far.
func (l *Ledger) Tally() Tally { return l.tally }

func (l *Ledger) begin(phase Phase, now time.Time) ref.MaterializationID {
	id := l.next
	l.next++
	l.open = append(l.open, Entry{ID: id, Phase: phase, Since: now})
	return id
}

func (l *Ledger) find(id ref.MaterializationID, phase Phase) int {
	return slices.IndexFunc(l.open, func(e Entry) bool { return e.ID == id && e.Phase == phase })
}

func (l *Ledger) end(id ref.MaterializationID, phase Phase, now time.Time) bool {
	i := l.find(id, phase)
	if i < 0 {
		return false
	}
	l.open = slices.Delete(l.open, i, i+1)
	// Starting here leaves no gap for the next savepoint to close the guard again.
	if len(l.open) == 0 && l.owedSince != nil {
		l.owedSince = nil
		l.begin(Uploading, now)
	}
	return true
}
