package workcopy

import (
	"context"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/format/catalog"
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

	// keyed is nil while there is no keyed state, and typed until Space is called.
	keyed      *backend
	typed      *typedView
	key, value []byte
}

// Task is what one task has besides keyed state.
type Task struct {
	Watermark *int64
	Finished  bool
	lists     map[string][][]byte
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

// KeysMoved does to the tasks what a rescale does, since any of them may now have
// the keys of any other: each gets the highest watermark, and is finished only if all are.
func (o *Operator) KeysMoved() {
	var highest *int64
	finished := true
	for _, task := range o.Tasks {
		if task.Watermark != nil && (highest == nil || *task.Watermark > *highest) {
			highest = task.Watermark
		}
		finished = finished && task.Finished
	}
	for i := range o.Tasks {
		o.Tasks[i].Watermark, o.Tasks[i].Finished = highest, finished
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
