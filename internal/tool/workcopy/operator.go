package workcopy

import (
	"context"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/cohort"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// Operator is the state of one operator: keyed state for all of its tasks
// together, and the rest task by task.
type Operator struct {
	// Tasks has one entry for each task.
	Tasks []Task

	name  string
	owner *Copy
	index int

	states []*catalog.State
	byName map[string]*catalog.State
	byID   map[statebackend.StateID]*catalog.State
	// sequence is above the number of every list element.
	sequence uint64
	// broadcastKeys has the map keys that Insert has been given.
	broadcastKeys map[broadcastKey]bool

	// keyed is nil while there is no keyed state, and typed until Typed is called.
	keyed      *backend
	typed      *typedView
	key, value []byte
}

// Task is what one task has besides keyed state.
type Task struct {
	// Cohorts divide the task's key groups. There are none if nothing is known of their times.
	Cohorts  []taskstate.Cohort
	Finished bool
	lists    map[string][][]byte
}

func (t *Task) setList(name string, elements [][]byte) {
	if t.lists == nil {
		t.lists = map[string][][]byte{}
	}
	t.lists[name] = elements
}

// Name returns the operator's name.
func (o *Operator) Name() string { return o.name }

// States returns the descriptions, which are read-only, in the order of their declaration.
func (o *Operator) States() []*catalog.State { return slices.Clone(o.states) }

// State returns the description of that name, or nil.
func (o *Operator) State(name string) *catalog.State { return o.byName[name] }

// Declare adds an empty state.
func (o *Operator) Declare(ctx context.Context, state catalog.State) (*catalog.State, error) {
	together := []catalog.State{state}
	id, keyed := state.ID()
	if rival := o.byName[state.Name]; rival != nil {
		together = []catalog.State{*rival, state}
	} else if rival := o.byID[id]; keyed && rival != nil {
		together = []catalog.State{*rival, state}
	}
	if err := catalog.Check(together); err != nil {
		return nil, err
	}
	if keyed {
		if err := o.open(ctx, nil, nil); err != nil {
			return nil, err
		}
	}
	return o.enter(state), nil
}

func (o *Operator) enter(state catalog.State) *catalog.State {
	if o.states == nil {
		o.byName, o.byID = map[string]*catalog.State{}, map[statebackend.StateID]*catalog.State{}
	}
	o.states, o.byName[state.Name] = append(o.states, &state), &state
	if id, keyed := state.ID(); keyed {
		o.byID[id] = &state
	}
	return &state
}

// setCatalog replaces all descriptions.
func (o *Operator) setCatalog(encoded []byte) error {
	states, err := catalog.Decode(encoded)
	o.states, o.byName, o.byID = nil, nil, nil
	for _, state := range states {
		o.enter(state)
	}
	return err
}

func (o *Operator) encodeCatalog() ([]byte, error) {
	states := make([]catalog.State, len(o.states))
	for i, state := range o.states {
		states[i] = *state
	}
	return catalog.Encode(states)
}

// Groups returns the key groups of a task.
func (o *Operator) Groups(task int) ref.Range {
	return statebackend.GroupsOf(task, o.owner.keyGroups, len(o.Tasks))
}

// cohortsOf returns at least one cohort.
func (o *Operator) cohortsOf(task int) []taskstate.Cohort {
	return cohort.Of(taskstate.Unkeyed{Cohorts: o.Tasks[task].Cohorts}, o.Groups(task))
}

// KeysMoved is for a change of key groups, after which any task may have the keys of
// any other. Each gets a blend of all their times, and is finished only if all are.
func (o *Operator) KeysMoved() {
	var all []taskstate.Cohort
	finished := true
	for _, task := range o.Tasks {
		all, finished = append(all, task.Cohorts...), finished && task.Finished
	}
	var eventTimers []string
	for _, state := range o.states {
		if state.Kind == catalog.EventTimers {
			eventTimers = append(eventTimers, state.Name)
		}
	}
	blend := cohort.Blend(all, eventTimers)
	for i := range o.Tasks {
		blend.Groups = o.Groups(i)
		o.Tasks[i].Cohorts, o.Tasks[i].Finished = []taskstate.Cohort{blend}, finished
	}
}

// open gives the operator a backend that holds parts, unless it has one.
func (o *Operator) open(ctx context.Context, store storage.Storage, parts []ref.Part) (err error) {
	if o.owner.closed {
		return statebackend.ErrClosed
	}
	if o.keyed == nil {
		o.keyed, err = openBackend(ctx, o.owner, o.index, store, parts)
	}
	return err
}

func (o *Operator) close() error {
	if o.typed != nil {
		o.typed.raw.Close()
	}
	keyed := o.keyed
	if o.keyed = nil; keyed == nil {
		return nil
	}
	return keyed.close()
}

// named adds the operator's name to an error that is not nil.
func (o *Operator) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("operator %q: %w", o.name, err)
}
