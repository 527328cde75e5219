package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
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

func validatePolicy(p checkpoint.Policy) error {
	if p.Every < 0 || p.MinPause < 0 || p.MaxInFlight < 0 || p.Timeout < 0 || p.Retain < 0 || p.FailureLimit < 0 {
		return fmt.Errorf("the checkpoint policy has a negative setting: %+v", p)
	}
	return nil
}

func withDefaults(p checkpoint.Policy) checkpoint.Policy {
	p.MaxInFlight = min(cmp.Or(p.MaxInFlight, 1), maxPending)
	p.Timeout = cmp.Or(p.Timeout, 10*time.Minute)
	p.Retain = cmp.Or(p.Retain, 1)
	return p
}

// Config describes a job to its coordinator. Storage and Operators are required.
type Config struct {
	Storage   storage.Storage
	Operators []checkpoint.Operator
	// KeyGroups defaults to that of the restored state, or else 128.
	KeyGroups int
	// Unaligned declares that the engine lets barriers overtake records.
	Unaligned bool
	Policy    checkpoint.Policy
	Start     checkpoint.Start
	// DropOperators names restored operators that the job no longer has, and whose state may go.
	DropOperators []string
	// OpenLocation finds a savepoint again whose import was cut short, if Start no longer gives it.
	OpenLocation func(ctx context.Context, location string) (storage.Storage, error)

	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// OnResult and OnFailure, if not nil, hear of each cut's end and of the job's failure.
	// They run under the coordinator's lock: they must not block or call it.
	OnResult  func(checkpoint.Result, error)
	OnFailure func(error)
}

func (c Config) validate() error {
	if c.Storage == nil {
		return errors.New("a job needs a location")
	}
	if err := cmp.Or(validatePolicy(c.Policy), start(c.Start).validate(), validateShape(c.Operators, cmp.Or(c.KeyGroups, statebackend.MaxKeyGroups))); err != nil {
		return err
	}
	if !slices.ContainsFunc(c.Operators, func(o checkpoint.Operator) bool { return o.Source }) {
		return errors.New("no operator is marked as a source, so no task would get a trigger")
	}
	return nil
}

func validateShape(operators []checkpoint.Operator, keyGroups int) error {
	shape := manifests.Shape{KeyGroups: keyGroups}
	for _, operator := range operators {
		if err := shape.Add(operator.Name, operator.Parallelism); err != nil {
			return err
		}
	}
	return nil
}

// fit checks that the job can restore from manifest, which may be nil, and returns its number of key groups.
func (c Config) fit(manifest *manifests.Manifest) (keyGroups int, err error) {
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
		kept := slices.ContainsFunc(c.Operators, func(o checkpoint.Operator) bool { return o.Name == stored.Name })
		if !kept && stored.HasState() && !slices.Contains(c.DropOperators, stored.Name) {
			return 0, fmt.Errorf("%w: it has state for the operator %q, which the job lacks; give an operator that name, or put it in DropOperators to discard the state",
				ref.ErrIncompatible, stored.Name)
		}
	}
	return manifest.KeyGroups, validateShape(c.Operators, manifest.KeyGroups)
}
