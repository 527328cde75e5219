// Package workcopy holds the state of a whole job on the local disk, away from
// any job: loaded from a checkpoint or built from nothing, read and written entry
// by entry, and saved as a canonical savepoint. Keyed state may be larger than
// memory. One goroutine uses a copy.
package workcopy

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
)

const (
	// DefaultKeyGroups is that of a new job.
	DefaultKeyGroups = 128
	// DefaultMemory is the default of [Scratch.Memory].
	DefaultMemory = 128 << 20
	// StandaloneOperator is the one operator of a standalone store.
	StandaloneOperator = "main"
)

// Scratch is the local resources of a copy. The zero value is good.
type Scratch struct {
	// WorkDir defaults to that of a store.
	WorkDir string
	// Memory is the budget for keyed state, in bytes.
	Memory int64
	// Disk is the lsm delegate. A test may give one whose file system fails.
	Disk statebackend.Provider
}

// Copy is the state of a job.
type Copy struct {
	// These go into the manifest.
	ID        ref.CheckpointID
	Lineage   ref.Lineage
	Time      time.Time
	Unaligned bool

	keyGroups int
	operators []*Operator
	workDir   string
	disk      statebackend.Provider
	budget    *statebackend.Budget
	closed    bool
}

// New returns a copy without operators. Zero key groups means the default.
func New(keyGroups int, scratch Scratch) (*Copy, error) {
	keyGroups = cmp.Or(keyGroups, DefaultKeyGroups)
	if keyGroups < 1 || keyGroups > statebackend.MaxKeyGroups {
		return nil, fmt.Errorf("the number of key groups is %d; it must be from 1 to %d", keyGroups, statebackend.MaxKeyGroups)
	}
	if scratch.Memory < 0 {
		return nil, errors.New("the memory budget is negative")
	}
	c := &Copy{
		ID: 1, Lineage: ref.Lineage(rand.Text()), Time: time.Now().UTC(), keyGroups: keyGroups,
		workDir: scratch.WorkDir, disk: cmp.Or(scratch.Disk, lsm.New()), budget: statebackend.NewBudget(cmp.Or(scratch.Memory, DefaultMemory)),
	}
	return c, nil
}

// KeyGroups returns the job's number of key groups.
func (c *Copy) KeyGroups() int { return c.keyGroups }

// Operators returns the operators in the order in which they were added.
func (c *Copy) Operators() []*Operator { return slices.Clone(c.operators) }

// Operator returns the operator of that name, or nil.
func (c *Copy) Operator(name string) *Operator {
	if i := slices.IndexFunc(c.operators, func(o *Operator) bool { return o.name == name }); i >= 0 {
		return c.operators[i]
	}
	return nil
}

// Add adds an operator without states.
func (c *Copy) Add(name string, parallelism int) (*Operator, error) {
	switch {
	case c.closed:
		return nil, statebackend.ErrClosed
	case name == "":
		return nil, errors.New("an operator has no name")
	case c.Operator(name) != nil:
		return nil, fmt.Errorf("two operators are named %q", name)
	case parallelism < 1 || parallelism > c.keyGroups:
		return nil, fmt.Errorf("operator %q has parallelism %d; it must be from 1 to the number of key groups, %d", name, parallelism, c.keyGroups)
	}
	o := &Operator{name: name, owner: c, index: len(c.operators), Tasks: make([]Task, parallelism)}
	c.operators = append(c.operators, o)
	return o, nil
}

// Rename gives operators new names, by their present ones.
func (c *Copy) Rename(names map[string]string) error {
	for old := range names {
		if c.Operator(old) == nil {
			return NoOperator(old, c.Names())
		}
	}
	taken := map[string]bool{}
	for _, o := range c.operators {
		name, renamed := names[o.name]
		if !renamed {
			name = o.name
		}
		if name == "" || taken[name] {
			return fmt.Errorf("renaming would leave an operator without a name, or two named %q", name)
		}
		taken[name] = true
	}
	for _, o := range c.operators {
		o.name = cmp.Or(names[o.name], o.name)
	}
	return nil
}

// Names returns the names of the operators.
func (c *Copy) Names() []string {
	names := make([]string, len(c.operators))
	for i, o := range c.operators {
		names[i] = o.name
	}
	return names
}

// NoOperator returns the error for a name that is not among those known.
func NoOperator(name string, known []string) error {
	return fmt.Errorf("%w: there is no operator %q, only %q", ref.ErrIncompatible, name, known)
}

// Regroup returns a new copy with another number of key groups, which shares this one's budget.
// It tells progress the size of each entry.
func (c *Copy) Regroup(ctx context.Context, keyGroups int, progress func(bytes int64)) (*Copy, error) {
	next, err := New(keyGroups, Scratch{WorkDir: c.workDir, Disk: c.disk})
	if err != nil {
		return nil, err
	}
	next.ID, next.Lineage, next.Time, next.Unaligned, next.budget = c.ID, c.Lineage, c.Time, c.Unaligned, c.budget
	if err := next.fill(ctx, c, progress); err != nil {
		return nil, errors.Join(err, next.Close())
	}
	return next, nil
}

// fill declares everything before it writes anything, so that the budget is divided from the start.
func (c *Copy) fill(ctx context.Context, from *Copy, progress func(bytes int64)) error {
	for _, old := range from.operators {
		o, err := c.Add(old.name, len(old.Tasks))
		if err != nil {
			return err
		}
		for i, task := range old.Tasks {
			o.Tasks[i].Cohorts, o.Tasks[i].Finished = task.Cohorts, task.Finished
		}
		for _, state := range old.states {
			if _, err := o.Declare(ctx, *state); err != nil {
				return err
			}
		}
		if c.keyGroups != from.keyGroups {
			o.KeysMoved()
		}
	}
	for i, old := range from.operators {
		o := c.operators[i]
		err := old.Scan(ctx, func(entry *Entry) error {
			progress(int64(entry.Size))
			entry.State = o.State(entry.State.Name)
			return o.put(entry, false)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Close removes the local files. Calling it again does nothing.
func (c *Copy) Close() error {
	var failures []error
	for _, o := range c.operators {
		failures = append(failures, o.close())
	}
	c.closed = true
	return errors.Join(failures...)
}
