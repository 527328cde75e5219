// Package restore turns stored parts into a working backend.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// Keyed is a changelog backend together with its delegate.
type Keyed struct {
	Backend  *changelog.Backend
	Delegate statebackend.Delegate
	// Kept is the base whose files the delegate took over as they are, if any.
	Kept *ref.Base
	// ReusedBytes is the size of the tables that were on the local disk already.
	ReusedBytes int64
}

// Open restores the bases of config.Parts into a new delegate, and replays their
// logs. dir may be nil if the provider uses no disk.
func Open(ctx context.Context, provider statebackend.Provider, dir *Dir, config changelog.Config) (*Keyed, error) {
	fetcher := &Fetcher{Storage: config.Storage, Dir: dir}
	delegate := statebackend.Config{Groups: config.Groups, Budget: config.Budget, Logger: config.Logger}
	if dir != nil {
		delegate.Dir = dir.Delegate()
	}
	keyed := &Keyed{Kept: Kept(config.Parts)}
	var err error
	if keyed.Delegate, err = OpenBases(ctx, provider, delegate, config.Parts, fetcher); err != nil {
		return nil, err
	}
	config.Delegate = keyed.Delegate
	if keyed.Backend, err = changelog.Open(ctx, config); err != nil {
		return nil, errors.Join(err, keyed.Delegate.Close())
	}
	keyed.ReusedBytes = fetcher.Reused.Load()
	return keyed, nil
}

// OpenBases returns a new delegate that holds the bases of parts, and not their logs.
func OpenBases(ctx context.Context, provider statebackend.Provider, config statebackend.Config, parts []ref.Part, fetcher *Fetcher) (statebackend.Delegate, error) {
	if err := CheckFormat(provider, parts); err != nil {
		return nil, err
	}
	for _, part := range largestFirst(parts) {
		config.Bases = append(config.Bases, statebackend.BaseSource{Groups: part.Groups, Files: part.Base.Files, Fetch: fetcher})
	}
	return provider.Open(ctx, config)
}

// CheckFormat refuses the bases of another kind of delegate.
func CheckFormat(provider statebackend.Provider, parts []ref.Part) error {
	for _, part := range parts {
		if part.Base != nil && part.Base.Format != provider.Format() {
			return fmt.Errorf("%w: it was written by the delegate %q, and this one is %q; a canonical savepoint restores on either",
				ref.ErrIncompatible, part.Base.Format, provider.Format())
		}
	}
	return nil
}

// Kept returns the base whose files OpenBases takes over as they are, or nil if there is none.
func Kept(parts []ref.Part) *ref.Base {
	if based := largestFirst(parts); len(based) > 0 {
		return based[0].Base
	}
	return nil
}

// largestFirst returns the parts that have a base. The first is opened in place, and the others are rewritten.
func largestFirst(parts []ref.Part) []ref.Part {
	based := slices.DeleteFunc(slices.Clone(parts), func(p ref.Part) bool { return p.Base == nil })
	slices.SortStableFunc(based, func(a, b ref.Part) int { return cmp.Compare(weight(b), weight(a)) })
	return based
}

// Close closes the backend and then the delegate.
func (k *Keyed) Close() error { return errors.Join(k.Backend.Close(), k.Delegate.Close()) }

// weight estimates how many bytes of a part's base lie in its key groups.
func weight(part ref.Part) int64 {
	var bytes int64
	for _, file := range part.Base.Files {
		bytes += file.Object.Size * int64(file.Groups.Intersect(part.Groups).Len()) / int64(max(1, file.Groups.Len()))
	}
	return bytes
}
