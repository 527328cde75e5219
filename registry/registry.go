// Package registry knows who still needs which stored object, and is the only
// part of Cairn that deletes one.
//
// An object lives while a checkpoint names it, or while the live attempt that
// wrote or restored it has not released it. Its age is never considered.
//
// [Registry] is the bookkeeping, a plain state machine. [Collector] does the
// deleting. [Holder] is a task's side: it uploads objects and reports which of
// them the task still needs.
package registry

import (
	"iter"
	"maps"
	"slices"

	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/ref"
)

// Prefix begins the name of every object that an attempt writes.
const Prefix = objectname.DataPrefix

// maxReleasedAtOnce bounds the work that one report can cause. A sweep finds the rest.
const maxReleasedAtOnce = 1 << 16

// Registry tracks the objects of one location for one epoch. It does no I/O,
// and is not safe for concurrent use.
type Registry struct {
	epoch ref.Epoch
	// uses counts the checkpoints and attempts that name each object.
	uses  map[string]int
	named map[ref.CheckpointID][]string
	// collecting holds the checkpoints that may yet name more objects.
	collecting map[ref.CheckpointID]bool
	attempts   map[ref.Attempt]*attempt
	deferred   []release
	// exclusive holds the name prefix of each savepoint in progress.
	exclusive map[ref.CheckpointID]string
	garbage   map[string]bool
}

type attempt struct {
	holdings Holdings
	// nextCut is the lowest cut whose report is still news.
	nextCut ref.CheckpointID
}

type release struct {
	attempt  ref.Attempt
	cut      ref.CheckpointID
	holdings Holdings
	// early says that the holdings were taken before the cut, whose own report is still to come.
	early bool
}

// New returns the registry of a new epoch, in which every earlier attempt has
// ended. Call Name for each retained checkpoint before the first Sweep.
func New(epoch ref.Epoch) *Registry {
	return &Registry{
		epoch:      epoch,
		uses:       map[string]int{},
		named:      map[ref.CheckpointID][]string{},
		collecting: map[ref.CheckpointID]bool{},
		attempts:   map[ref.Attempt]*attempt{},
		exclusive:  map[ref.CheckpointID]string{},
		garbage:    map[string]bool{},
	}
}

// StartAttempt records a live attempt, before it writes anything, with the objects that it restores.
func (r *Registry) StartAttempt(id ref.Attempt, restored iter.Seq[ref.Object]) {
	held := namesOf(restored)
	r.use(held)
	r.attempts[id] = &attempt{holdings: Holdings{Held: held}}
}

// EndAttempt releases all that the attempt held. What it never reported is left to Sweep.
func (r *Registry) EndAttempt(id ref.Attempt) {
	if a, live := r.attempts[id]; live {
		delete(r.attempts, id)
		r.unuse(a.holdings.Held)
	}
}

// Release takes the holdings that an attempt reported for a cut. Reports may be
// lost, repeated or reordered. One takes effect only when no earlier checkpoint
// is still collecting, as that one may name what the later cut no longer needs.
// Call Name for the same cut first.
func (r *Registry) Release(id ref.Attempt, cut ref.CheckpointID, holdings Holdings) {
	r.release(release{attempt: id, cut: cut, holdings: holdings})
}

// ReleaseBefore is Release for holdings that were taken between cuts. Every cut from next on is later.
func (r *Registry) ReleaseBefore(id ref.Attempt, next ref.CheckpointID, holdings Holdings) {
	r.release(release{attempt: id, cut: next, holdings: holdings, early: true})
}

func (r *Registry) release(report release) {
	if !r.apply(report) {
		r.deferred = append(r.deferred, report)
	}
}

// apply reports false if the release has to wait.
func (r *Registry) apply(report release) bool {
	a, live := r.attempts[report.attempt]
	if !live || report.cut < a.nextCut || report.early && report.holdings.Next < a.holdings.Next {
		return true
	}
	for id := range r.collecting {
		if id < report.cut {
			return false
		}
	}
	before := a.holdings
	a.holdings, a.nextCut = report.holdings, report.cut+1
	if report.early {
		a.nextCut = report.cut
	}
	r.use(a.holdings.Held)
	r.unuse(before.Held)
	for serial := before.Next; serial < min(a.holdings.Next, before.Next+maxReleasedAtOnce); serial++ {
		r.consider(objectname.Data(report.attempt, serial))
	}
	return true
}

// Begin records a checkpoint that is collecting acknowledgements.
func (r *Registry) Begin(id ref.CheckpointID) { r.collecting[id] = true }

// Name keeps objects alive until the checkpoint is dropped. A savepoint uses it
// to pin what it copies.
func (r *Registry) Name(id ref.CheckpointID, objects iter.Seq[ref.Object]) {
	names := namesOf(objects)
	r.use(names)
	r.named[id] = append(r.named[id], names...)
}

// Seal records that the checkpoint will name no more objects.
func (r *Registry) Seal(id ref.CheckpointID) {
	delete(r.collecting, id)
	r.deferred = slices.DeleteFunc(r.deferred, r.apply)
}

// Drop forgets a checkpoint that no head record names, or ever will.
func (r *Registry) Drop(id ref.CheckpointID) {
	r.Seal(id)
	r.unuse(r.named[id])
	delete(r.named, id)
}

// BeginSavepoint records that the files with the given prefix, at the
// savepoint's own destination, are exclusive to it.
func (r *Registry) BeginSavepoint(id ref.CheckpointID, prefix string) { r.exclusive[id] = prefix }

// HandOver gives a savepoint's files to the user, because its manifest was or may have been written.
func (r *Registry) HandOver(id ref.CheckpointID) { delete(r.exclusive, id) }

// Abandon returns the prefix to purge for a savepoint that failed. It reports
// false if the files have been handed over.
func (r *Registry) Abandon(id ref.CheckpointID) (prefix string, ok bool) {
	prefix, ok = r.exclusive[id]
	delete(r.exclusive, id)
	return prefix, ok
}

// Supersede marks as garbage the records that a committed head has replaced.
func (r *Registry) Supersede(records ...string) {
	for _, name := range records {
		r.garbage[name] = true
	}
}

// Sweep takes the names in a listing, of any age, and marks the leftovers of
// lower epochs and ended attempts. It also repeats the delete of a released
// object, whose upload may have landed after the first.
func (r *Registry) Sweep(names ...string) {
	for _, name := range names {
		r.consider(name)
	}
	r.considerReceipts(names)
}

// Garbage returns the objects to delete, sorted. They stay in it until Deleted.
func (r *Registry) Garbage() []string { return slices.Sorted(maps.Keys(r.garbage)) }

// Deleted records that the objects are gone.
func (r *Registry) Deleted(names ...string) {
	for _, name := range names {
		delete(r.garbage, name)
	}
}

func (r *Registry) use(names []string) {
	for _, name := range names {
		r.uses[name]++
	}
}

func (r *Registry) unuse(names []string) {
	for _, name := range names {
		if r.uses[name]--; r.uses[name] == 0 {
			delete(r.uses, name)
			r.consider(name)
		}
	}
}

// consider is the one place that decides that a data object is no longer needed.
func (r *Registry) consider(name string) {
	if r.uses[name] > 0 {
		return
	}
	writer, serial, ours := objectname.ParseData(name)
	if !ours || writer.Epoch > r.epoch {
		return // a higher epoch is a successor that we have not noticed yet
	}
	if a, live := r.attempts[writer]; live && serial >= a.holdings.Next {
		return
	}
	r.garbage[name] = true
}

func namesOf(objects iter.Seq[ref.Object]) []string {
	var names []string
	for object := range objects {
		names = append(names, object.Name)
	}
	return names
}
