package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

const (
	defaultKeyGroups  = 128
	usualFailureLimit = 5
	// maxPending bounds the cuts in flight, manual ones included.
	maxPending = 64
)

// Operator is one step of a job.
type Operator struct {
	// Name finds the operator's state at a restore, so it must not change.
	Name string
	// Parallelism is the number of tasks, from 1 up to the number of key groups.
	Parallelism int
	// Source marks an operator whose tasks get triggers from the coordinator.
	// The other tasks get them from the engine, as barriers.
	Source bool
}

// Policy says when to checkpoint, and when to give up. The zero value gives the defaults.
type Policy struct {
	// Every is the time between periodic checkpoints. By default there are none.
	Every time.Duration
	// MinPause is the least time from the end of one checkpoint to the start of a
	// periodic one. Setting it means one at a time. The default is none.
	MinPause time.Duration
	// MaxInFlight holds periodic checkpoints back while this many are in progress.
	// The default is 1. Manual ones go ahead, up to 64.
	MaxInFlight int
	// Timeout limits a checkpoint, from its trigger to its last acknowledgement,
	// and then its commit. The default is 10 minutes.
	Timeout time.Duration
	// Retain is the number of completed checkpoints to keep. The default is 1.
	Retain int
	// FailureLimit is the number of counted failures in a row at which the job
	// fails. Each one before that is logged and shows in Health. By default the job
	// rides out an outage: it fails after 5 in a row that span more than 5 minutes.
	FailureLimit int
}

func (p Policy) validate() error {
	if p.Every < 0 || p.MinPause < 0 || p.MaxInFlight < 0 || p.Timeout < 0 || p.Retain < 0 || p.FailureLimit < 0 {
		return fmt.Errorf("the checkpoint policy has a negative setting: %+v", p)
	}
	return nil
}

func (p Policy) withDefaults() Policy {
	p.MaxInFlight = min(cmp.Or(p.MaxInFlight, 1), maxPending)
	p.Timeout = cmp.Or(p.Timeout, 10*time.Minute)
	p.Retain = cmp.Or(p.Retain, 1)
	return p
}

// Config describes a job to its coordinator. Storage and Operators are required.
type Config struct {
	Storage   storage.Storage
	Operators []Operator
	// KeyGroups defaults to that of the restored state, or else 128.
	KeyGroups int
	// Unaligned declares that the engine lets barriers overtake records.
	Unaligned bool
	Policy    Policy
	Start     Start
	// DropOperators names restored operators that the job no longer has, and whose state may go.
	DropOperators []string
	// OpenLocation finds a savepoint again whose import was cut short, if Start no longer gives it.
	OpenLocation func(ctx context.Context, location string) (storage.Storage, error)

	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// OnResult and OnFailure, if not nil, hear of each cut's end and of the job's failure.
	// They run under the coordinator's lock: they must not block or call it.
	OnResult  func(Result, error)
	OnFailure func(error)
}

func (c Config) validate() error {
	if c.Storage == nil {
		return errors.New("a job needs a location")
	}
	if err := cmp.Or(c.Policy.validate(), c.Start.validate(), validateShape(c.Operators, cmp.Or(c.KeyGroups, statebackend.MaxKeyGroups))); err != nil {
		return err
	}
	if !slices.ContainsFunc(c.Operators, func(o Operator) bool { return o.Source }) {
		return errors.New("no operator is marked as a source, so no task would get a trigger")
	}
	return nil
}

func validateShape(operators []Operator, keyGroups int) error {
	if keyGroups < 1 || keyGroups > statebackend.MaxKeyGroups {
		return fmt.Errorf("the number of key groups is %d; it must be from 1 to %d", keyGroups, statebackend.MaxKeyGroups)
	}
	seen := map[string]bool{}
	for _, operator := range operators {
		switch {
		case operator.Name == "":
			return errors.New("an operator has no name")
		case seen[operator.Name]:
			return fmt.Errorf("two operators are named %q", operator.Name)
		case operator.Parallelism < 1 || operator.Parallelism > keyGroups:
			return fmt.Errorf("operator %q has parallelism %d; it must be from 1 to the number of key groups, %d",
				operator.Name, operator.Parallelism, keyGroups)
		}
		seen[operator.Name] = true
	}
	return nil
}

// fit checks that the job can restore from manifest, which may be nil, and returns its number of key groups.
func (c Config) fit(manifest *Manifest) (keyGroups int, err error) {
	if manifest == nil {
		keyGroups = cmp.Or(c.KeyGroups, defaultKeyGroups)
		return keyGroups, validateShape(c.Operators, keyGroups)
	}
	if manifest.KeyGroupFunction != statebackend.KeyGroupFunction {
		return 0, fmt.Errorf("%w: its keys were grouped by %q, and this release uses %q, so they would be looked for in the wrong tasks",
			ref.ErrIncompatible, manifest.KeyGroupFunction, statebackend.KeyGroupFunction)
	}
	if c.KeyGroups != 0 && c.KeyGroups != manifest.KeyGroups {
		return 0, fmt.Errorf("%w: it has %d key groups, not %d, and a key's group is part of the stored key; rewrite a savepoint to change the number",
			ref.ErrIncompatible, manifest.KeyGroups, c.KeyGroups)
	}
	for _, stored := range manifest.Operators {
		kept := slices.ContainsFunc(c.Operators, func(o Operator) bool { return o.Name == stored.Name })
		if !kept && stored.hasState() && !slices.Contains(c.DropOperators, stored.Name) {
			return 0, fmt.Errorf("%w: it has state for the operator %q, which the job lacks; give an operator that name, or put it in DropOperators to discard the state",
				ref.ErrIncompatible, stored.Name)
		}
	}
	return manifest.KeyGroups, validateShape(c.Operators, manifest.KeyGroups)
}
