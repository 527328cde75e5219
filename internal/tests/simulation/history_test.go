package simulation

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/ref"
)

// place is how far a partition had been read at a cut, and by which task.
type place struct{ offset, task, parallelism int }

// places is by partition.
type places map[int]place

// agrees reports whether each partition is where it was at a cut, and on the same task unless the job was rescaled.
func (at places) agrees(cut places) bool {
	for partition, got := range at {
		want, known := cut[partition]
		if !known || got.offset != want.offset || got.parallelism == want.parallelism && got.task != want.task {
			return false
		}
	}
	return true
}

// cutName tells cuts apart. An ID that no head has recorded is used again by the next owner.
type cutName struct {
	epoch ref.Epoch
	id    cairn.CheckpointID
}

// lineage is one start of the job: the first, or a rewind.
type lineage struct {
	// start has no Savepoint, which each process opens for itself at savepoint.
	start     cairn.Start
	savepoint string
	// origin is where the readers must begin. It is nil for an empty start.
	origin places
	// askers counts the running processes that ask for it.
	askers int

	// These are set by the first restore. A first of 0 stands for no checkpoint.
	name  ref.Lineage
	first cairn.CheckpointID
	// acknowledged has the checkpoints reported complete, and restored what each owner restored.
	acknowledged, restored []cutName
}

// saved is a savepoint that was reported complete.
type saved struct {
	location string
	at       places
}

// history remembers what each cut held and what users were told, and judges
// every restore by that. Any goroutine may call it.
type history struct {
	*run
	input *input

	mu   sync.Mutex
	cuts map[cutName]places
	// finals has the places of the readers that finished in each epoch.
	finals map[ref.Epoch]places
	// lineages ends with the one that new processes ask for.
	lineages   []*lineage
	rewinds    int
	savepoints []saved
}

func newHistory(r *run, in *input) *history {
	return &history{run: r, input: in, cuts: map[cutName]places{}, finals: map[ref.Epoch]places{}, lineages: []*lineage{{}}}
}

// noteFolds is for a store that is about to be closed.
func (h *history) noteFolds(store *cairn.Store) {
	if folds := store.Stats().Materializer.Folds; folds > 0 {
		h.note("log folded", folds)
	}
}

// fork returns a copy, for another future than h's.
func (h *history) fork() *history {
	h.mu.Lock()
	defer h.mu.Unlock()
	fork := &history{run: h.run, input: h.input, cuts: maps.Clone(h.cuts), finals: maps.Clone(h.finals), rewinds: h.rewinds, savepoints: slices.Clone(h.savepoints)}
	for _, l := range h.lineages {
		copied := *l
		copied.acknowledged, copied.restored = slices.Clone(l.acknowledged), slices.Clone(l.restored)
		fork.lineages = append(fork.lineages, &copied)
	}
	return fork
}

func (h *history) cut(trigger cairn.Trigger, final bool, at places) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.log("cut", trigger.Epoch, trigger.ID, final, at)
	if name := (cutName{trigger.Epoch, trigger.ID}); final {
		h.finals[name.epoch] = merged(h.finals[name.epoch], at)
	} else {
		h.cuts[name] = merged(h.cuts[name], at)
	}
}

func merged(a, b places) places {
	both := places{}
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}

// placesAt needs h.mu.
func (h *history) placesAt(name cutName) places { return merged(h.finals[name.epoch], h.cuts[name]) }

// ended takes the result of a cut, as its owner's listener heard it.
func (h *history) ended(epoch ref.Epoch, in ref.Lineage, result cairn.Result, err error) {
	name := cutName{epoch, result.ID}
	if failure, failed := errors.AsType[*cairn.Failure](err); failed {
		h.note("cut failed: "+failure.Reason.String(), name, err)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if result.Savepoint != "" {
		h.note("savepoint completed", name, result.Savepoint)
		h.savepoints = append(h.savepoints, saved{result.Savepoint, h.placesAt(name)})
	}
	if result.Savepoint != "" && !result.Stopped {
		return
	}
	h.note(map[bool]string{false: "checkpoint completed", true: "checkpoint unchanged"}[result.Unchanged], name)
	l := h.lineages[h.indexOf(in)]
	l.acknowledged = append(l.acknowledged, name)
	for _, restore := range l.restored {
		if restore.epoch > name.epoch && restore.id < name.id {
			h.failf("checkpoint %v was acknowledged after a later owner had restored %v", name, restore)
		}
	}
}

// indexOf needs h.mu.
func (h *history) indexOf(name ref.Lineage) int {
	return slices.IndexFunc(h.lineages, func(l *lineage) bool { return l.name == name })
}

// checkRestore judges a restore by a process that asked for a lineage. The readers
// must have the given partitions, and the tables must match how far those were read.
func (h *history) checkRestore(asked *lineage, partitions []int, readers []*reader, keyed []*tables) error {
	at, info := places{}, readers[0].info
	var found []int
	for _, r := range readers {
		maps.Copy(at, r.places())
		for _, c := range r.cursors {
			found = append(found, c.partition)
		}
	}
	h.note("restore", info.Attempt, restoredID(info), at)
	if slices.Sort(found); !slices.Equal(found, partitions) {
		return fmt.Errorf("%w: the readers have the partitions %v, want %v", errWrongState, found, partitions)
	}
	if err := h.checkCut(asked, info, at); err != nil {
		return fmt.Errorf("%w: attempt %s restored checkpoint %d, at %v: %w", errWrongState, info.Attempt, restoredID(info), at, err)
	}
	want, records := h.input.stateAt(at)
	for _, t := range keyed {
		if t.restoredCount != int64(records) {
			return fmt.Errorf("%w: the union list of task %s adds up to %d, want %d", errWrongState, t.task, t.restoredCount, records)
		}
		if err := t.check(want); err != nil {
			return err
		}
	}
	return nil
}

func restoredID(info cairn.Info) cairn.CheckpointID {
	if info.Restored == nil {
		return 0
	}
	return *info.Restored
}

// checkCut requires a restore to be exactly the last acknowledged checkpoint, or a later one.
func (h *history) checkCut(asked *lineage, info cairn.Info, at places) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	restore := cutName{info.Attempt.Epoch, restoredID(info)}
	if newest := h.lineages[len(h.lineages)-1]; newest.name == "" && h.indexOf(info.Lineage) < 0 {
		newest.name, newest.first = info.Lineage, restore.id
		if len(h.lineages) > 1 {
			h.note("started from " + newest.source())
		}
	}
	index := h.indexOf(info.Lineage)
	if index < 0 || index < slices.Index(h.lineages, asked) {
		return errors.New("it is not of the lineage that was asked for")
	}
	l := h.lineages[index]
	// What an owner has restored, it has also built on, so it binds like an acknowledgement.
	for _, known := range slices.Concat(l.acknowledged, l.restored) {
		if known.epoch <= restore.epoch && known.id > restore.id {
			return fmt.Errorf("checkpoint %v had been acknowledged or restored", known)
		}
	}
	l.restored = append(l.restored, restore)

	if restore.id == l.first {
		if (l.origin == nil) != (restore.id == 0) || l.origin != nil && !at.agrees(l.origin) {
			return fmt.Errorf("the lineage begins at %v", l.origin)
		}
		return nil
	}
	takers := l.restored
	if i := slices.IndexFunc(l.acknowledged, func(c cutName) bool { return c.id == restore.id }); i >= 0 {
		takers = l.acknowledged[i : i+1]
	} else {
		h.note("restored a checkpoint that was never acknowledged")
	}
	if !slices.ContainsFunc(takers, func(c cutName) bool { return at.agrees(h.placesAt(cutName{c.epoch, restore.id})) }) {
		return errors.New("no such cut was taken")
	}
	return nil
}

func (l *lineage) source() string {
	switch {
	case l.savepoint != "":
		return "a savepoint"
	case l.start.Checkpoint != nil:
		return "an older checkpoint"
	}
	return "nothing"
}

// wanted returns the lineage that a new process is to ask for.
func (h *history) wanted() *lineage {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lineages[len(h.lineages)-1]
}

// countAsker is told of each process that starts or ends.
func (h *history) countAsker(l *lineage, sign int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l.askers += sign
}

// rewind makes new processes start from a savepoint, a recent checkpoint or
// nothing, unless the last start is still to be carried out.
func (h *history) rewind(d *dice) {
	h.mu.Lock()
	defer h.mu.Unlock()
	current := h.lineages[len(h.lineages)-1]
	switch recent := current.acknowledged[max(0, len(current.acknowledged)-3):]; {
	case current.name == "":
	case len(h.savepoints) > 0 && d.percent(60):
		savepoint := pick(d, h.savepoints...)
		h.begin(&lineage{savepoint: savepoint.location, origin: savepoint.at})
	case len(recent) > 0 && d.percent(85):
		checkpoint := pick(d, recent...)
		h.begin(&lineage{start: cairn.Start{Checkpoint: &checkpoint.id}, origin: h.placesAt(checkpoint)})
	default:
		h.begin(&lineage{start: cairn.Start{Empty: true}})
	}
}

// rewindTo makes new processes start from a savepoint that was reported complete.
func (h *history) rewindTo(location string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.savepoints, func(s saved) bool { return s.location == location })
	h.begin(&lineage{savepoint: location, origin: h.savepoints[i].at})
}

// begin needs h.mu.
func (h *history) begin(l *lineage) {
	h.rewinds++
	l.start.Label = fmt.Sprint("rewind ", h.rewinds)
	h.lineages = append(h.lineages, l)
	h.log("rewind", l.source(), l.savepoint, l.origin)
}

// withdraw takes back a rewind if err says that retention has dropped its checkpoint. It stands while another
// process asks for it, which may yet succeed: a commit in doubt can hide a checkpoint, and then be undone.
func (h *history) withdraw(l *lineage, err error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !errors.Is(err, cairn.ErrExpired) || l.start.Checkpoint == nil || l.name != "" {
		return false
	}
	h.note("rewind to an expired checkpoint refused")
	h.lineages = slices.DeleteFunc(h.lineages, func(other *lineage) bool { return other == l && l.askers == 0 })
	return true
}
