package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// errWrongState marks a difference from the model, which no fault excuses.
var errWrongState = errors.New("the state differs from the model")

// reader is a source: its share of the partitions, and how far it has read each.
type reader struct {
	input   *input
	info    cairn.Info
	cursors []cursor
}

type cursor struct{ partition, offset int }

// openReader restores the cursors, or takes a share of partitions if the job starts empty.
// ballast is added to each stored cursor, so that operator state can outgrow the manifest.
func openReader(store *cairn.Store, h *history, partitions []int, ballast int) (*reader, error) {
	r := &reader{input: h.input, info: store.Info()}
	list, err := state.NewSplitList(store, "cursors", codec.String)
	if err != nil {
		return nil, err
	}
	stored, err := list.Get()
	if err != nil {
		return nil, err
	}
	for _, element := range stored {
		var c cursor
		if _, err := fmt.Sscanf(element, "%d %d;", &c.partition, &c.offset); err != nil {
			return nil, fmt.Errorf("%w: the cursor %.20q", errWrongState, element)
		}
		r.cursors = append(r.cursors, c)
	}
	for i := r.info.Task.Index; r.info.Restored == nil && i < len(partitions); i += r.info.Parallelism {
		r.cursors = append(r.cursors, cursor{partition: partitions[i]})
	}
	if r.info.Finished && !r.exhausted() {
		return nil, fmt.Errorf("%w: task %s is restored as finished, at %v", errWrongState, r.info.Task, r.cursors)
	}
	store.AddHooks(cairn.Hooks{Cut: func(trigger cairn.Trigger, final bool) (func(context.Context) error, error) {
		h.cut(trigger, final, r.places())
		elements := make([]string, len(r.cursors))
		for i, c := range r.cursors {
			elements[i] = fmt.Sprintf("%d %d;%s", c.partition, c.offset, strings.Repeat(" ", ballast))
		}
		return nil, list.Set(elements)
	}})
	return r, nil
}

func (r *reader) places() places {
	at := places{}
	for _, c := range r.cursors {
		at[c.partition] = place{offset: c.offset, task: r.info.Task.Index, parallelism: r.info.Parallelism}
	}
	return at
}

// read passes on up to count records of each partition.
func (r *reader) read(count int, emit func(record) error) error {
	for i := range r.cursors {
		c := &r.cursors[i]
		for range count {
			next, found := r.input.read(c.partition, c.offset)
			if !found {
				break
			}
			c.offset++
			if err := emit(next); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) exhausted() bool {
	return !slices.ContainsFunc(r.cursors, func(c cursor) bool {
		records, ended := r.input.length(c.partition)
		return !ended || c.offset < records
	})
}

// tables is a task's keyed, broadcast and union state: to a store what a model is to a map.
type tables struct {
	store     state.Handle
	task      cairn.TaskID
	router    *state.Router[string]
	values    *state.Value[string, string]
	lists     *state.List[string, string]
	maps      *state.Map[string, int64, string]
	timers    [keyedPartitions]*state.Timers[string]
	broadcast *state.BroadcastMap[int64, string]
	clocks    *clocks
	// counts has the number of records that each task has handled; handled is this task's.
	counts  *state.OperatorList[int64]
	handled int64
	// restoredCount is the sum of the restored counts.
	restoredCount int64
}

func openTables(r *run, store *cairn.Store) (*tables, error) {
	t, err := declareTables(store, store.Info())
	if err == nil {
		t.clocks, err = openClocks(r, store, t.owns)
	}
	if err = errors.Join(err, checkShapes(store)); err != nil {
		return nil, err
	}
	if t.task.Index == 0 {
		t.handled = t.restoredCount
	}
	return t, t.counts.Set([]int64{t.handled})
}

// declareTables leaves out the clocks, and writes nothing.
func declareTables(store state.Handle, info cairn.Info) (*tables, error) {
	t := &tables{store: store, task: info.Task}
	var errs [6 + keyedPartitions]error
	t.router, errs[0] = state.NewRouter(codec.String, info.KeyGroups, info.Parallelism)
	t.values, errs[1] = state.NewValue(store, "values", codec.String, codec.String)
	t.lists, errs[2] = state.NewList(store, "lists", codec.String, codec.String)
	t.maps, errs[3] = state.NewMap(store, "maps", codec.String, codec.Int64, codec.String)
	t.broadcast, errs[4] = state.NewBroadcastMap(store, "broadcast", codec.Int64, codec.String)
	t.counts, errs[5] = state.NewUnionList(store, "counts", codec.Int64)
	for i := range t.timers {
		t.timers[i], errs[6+i] = state.NewEventTimers(store, timersName(i), codec.String)
	}
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	counts, err := t.counts.Get()
	for _, count := range counts {
		t.restoredCount += count
	}
	return t, err
}

func (t *tables) owns(key string) bool {
	owner, err := t.router.Task(key)
	return err == nil && owner == t.task.Index
}

func (t *tables) wants(r record) bool { return r.action == advance || t.owns(r.key) }

func (t *tables) apply(r record) error {
	if t.owns(r.key) {
		t.handled++
		if err := t.counts.Set([]int64{t.handled}); err != nil {
			return err
		}
	}
	switch r.action {
	case setValue:
		state.SetRecordTime(t.store, r.time())
		return errors.Join(t.values.Set(r.key, r.value), t.clocks.touch(r.key, r.time()))
	case readValue:
		value, _, err := t.values.Get(r.key)
		if err == nil && value != r.value {
			err = fmt.Errorf("%w: %s is %.20q, want %.20q", errWrongState, r.key, value, r.value)
		}
		return err
	case clearValue:
		return t.values.Clear(r.key)
	case appendToList:
		return t.lists.Append(r.key, r.value)
	case clearList:
		return t.lists.Clear(r.key)
	case putInMap:
		return t.maps.Put(r.key, r.number, r.value)
	case deleteFromMap:
		return t.maps.Delete(r.key, r.number)
	case clearMap:
		return t.maps.Clear(r.key)
	case setTimer:
		return t.setTimer(r)
	case deleteTimer:
		return t.timers[r.partition].Delete(r.key, r.number)
	default:
		return errors.Join(t.fire(r.partition, r.number, r.fires), t.clocks.noteWatermarks(), t.broadcast.Put(int64(r.partition), r.value))
	}
}

// setTimer sets some timers as often as a busy window would, so that the table begins to absorb repeats.
func (t *tables) setTimer(r record) (err error) {
	times := 1
	if r.number%4 == 0 {
		times = 1200
	}
	for ; times > 0 && err == nil; times-- {
		err = t.timers[r.partition].Set(r.key, r.number)
	}
	return err
}

// fire advances a partition's timers. Those that fire must be this task's share of want.
func (t *tables) fire(partition int, to int64, want []cell) error {
	var fired []cell
	err := t.timers[partition].Advance(to, func(key string, at int64) error {
		fired = append(fired, cell{timersName(partition), key, at})
		return t.lists.Append(key, firedElement(at))
	})
	want = slices.DeleteFunc(slices.Clone(want), func(timer cell) bool { return !t.owns(timer.key) })
	if slices.SortFunc(fired, compareCells); err == nil && !slices.Equal(fired, want) {
		err = fmt.Errorf("%w: task %s fired %v, want %v", errWrongState, t.task, fired, want)
	}
	return err
}

// dump returns the task's state. Of timers, only the time of the earliest can be seen without firing them.
func (t *tables) dump() (model, error) {
	got := model{}
	var failures []error
	for entry, err := range t.values.All() {
		got[cell{"values", entry.Key, 0}], failures = entry.Value, append(failures, err)
	}
	for key, keyErr := range t.lists.Keys() {
		elements, err := t.lists.Get(key)
		got[cell{"lists", key, 0}], failures = strings.Join(elements, ""), append(failures, keyErr, err)
	}
	for key, keyErr := range t.maps.Keys() {
		failures = append(failures, keyErr)
		for entry, err := range t.maps.All(key) {
			got[cell{"maps", key, entry.Key}], failures = entry.Value, append(failures, err)
		}
	}
	for entry, err := range t.broadcast.All() {
		got[cell{"broadcast", "", entry.Key}], failures = entry.Value, append(failures, err)
	}
	for i, timers := range t.timers {
		at, pending, err := timers.Next()
		if failures = append(failures, err); pending {
			got[cell{timersName(i), "", at}] = ""
		}
	}
	return got, errors.Join(failures...)
}

// check compares the task's state with its share of the whole.
func (t *tables) check(whole model) error { return errors.Join(t.compare(whole), t.clocks.check()) }

func (t *tables) compare(whole model) error {
	want := maps.Clone(whole)
	maps.DeleteFunc(want, func(c cell, _ string) bool { return c.state != "broadcast" && !t.owns(c.key) })
	for i := range t.timers {
		for n, timer := range want.timers(i) {
			if delete(want, timer); n == 0 {
				want[cell{timer.state, "", timer.number}] = ""
			}
		}
	}
	got, err := t.dump()
	if err == nil && !maps.Equal(got, want) {
		err = fmt.Errorf("%w on task %s: %s", errWrongState, t.task, differences(got, want))
	}
	return err
}

// checkTimers fires all that are pending, so the store is of no further use.
func (t *tables) checkTimers(whole model) error {
	for i := range t.timers {
		if err := t.fire(i, math.MaxInt32, whole.timers(i)); err != nil {
			return err
		}
	}
	return nil
}

// hasTimers looks for each pending timer, in a store that has finished and can fire none.
func (t *tables) hasTimers(whole model) error {
	for i, timers := range t.timers {
		for _, want := range whole.timers(i) {
			if !t.owns(want.key) {
				continue
			}
			if found, err := timers.Has(want.key, want.number); err != nil {
				return err
			} else if !found {
				return fmt.Errorf("%w: task %s lacks the timer %v", errWrongState, t.task, want)
			}
		}
	}
	return nil
}
