// Package memory keeps state in a B-tree on the Go heap. It suits small state
// and unit tests: it needs no disk and starts no goroutine.
//
// All state stays in memory whatever the budget, and every base is a full copy.
// For anything large, use package lsm.
package memory

import (
	"bytes"
	"context"
	"fmt"

	"github.com/google/btree"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/internal/delegatecheck"
)

// New returns a provider of in-memory delegates.
func New() statebackend.Provider { return provider{} }

type provider struct{}

func (provider) Format() string { return "memory" }

func (provider) UsesDisk() bool { return false }

func (provider) Open(ctx context.Context, config statebackend.Config) (statebackend.Delegate, error) {
	if err := delegatecheck.Config(config); err != nil {
		return nil, err
	}
	entries := btree.NewG(treeDegree, func(a, b entry) bool { return bytes.Compare(a.key, b.key) < 0 })
	for _, base := range config.Bases {
		for _, file := range base.Files {
			if file.Groups.Intersect(base.Groups).Len() == 0 {
				continue
			}
			if err := load(ctx, entries, base, file); err != nil {
				return nil, fmt.Errorf("restoring %s: %w", file.Name, err)
			}
		}
	}
	d := &delegate{groups: config.Groups}
	d.current.Store(entries)
	return d, nil
}

// load adds the entries of one file that lie in the base's range.
func load(ctx context.Context, entries *tree, base statebackend.BaseSource, file ref.File) error {
	source, err := base.Fetch.Open(ctx, file)
	if err != nil {
		return err
	}
	defer source.Close()
	return decodeFile(source, file.Object.Name, func(key, value []byte) error {
		if base.Groups.Contains(bytekey.GroupOf(key)) {
			entries.ReplaceOrInsert(newEntry(key, value))
		}
		return ctx.Err()
	})
}

const treeDegree = 16

type tree = btree.BTreeG[entry]

// entry never changes once it is in a tree.
type entry struct{ key, value []byte }

// newEntry copies key and value into one allocation.
func newEntry(key, value []byte) entry {
	both := make([]byte, len(key)+len(value))
	n := copy(both, key)
	copy(both[n:], value)
	return entry{key: both[:n:n], value: both[n:]}
}

// delegate never changes a tree that it has published, so readers take no lock
// and a snapshot is a pointer.
type delegate struct {
	groups    ref.Range
	current   atomic.Pointer[tree] // nil once closed
	scanSteps atomic.Uint64
}

func (d *delegate) tree() (*tree, error) {
	if entries := d.current.Load(); entries != nil {
		return entries, nil
	}
	return nil, statebackend.ErrClosed
}

func (d *delegate) NewReader() statebackend.Reader { return &reader{delegate: d} }

func (d *delegate) Apply(batch statebackend.Batch) error {
	before, err := d.tree()
	if err != nil {
		return err
	}
	after := before.Clone()
	check := delegatecheck.Batch{Groups: d.groups}
	for change := range batch.Changes {
		if err := check.Next(change); err != nil {
			return err
		}
		if change.Delete {
			after.Delete(entry{key: change.Key})
		} else {
			after.ReplaceOrInsert(newEntry(change.Key, change.Value))
		}
	}
	if !d.current.CompareAndSwap(before, after) {
		return statebackend.ErrClosed
	}
	return nil
}

func (d *delegate) Snapshot() (statebackend.Snapshot, error) {
	entries, err := d.tree()
	if err != nil {
		return nil, err
	}
	return newSnapshot(entries, d.groups), nil
}

func (d *delegate) View() (statebackend.View, error) {
	entries, err := d.tree()
	if err != nil {
		return nil, err
	}
	return view{delegate: d, entries: entries}, nil
}

type view struct {
	delegate *delegate
	entries  *tree
}

func (v view) NewReader() statebackend.Reader { return &reader{delegate: v.delegate, fixed: v.entries} }

func (view) Close() error { return nil }

// Tidy and Purge have nothing to do, since a snapshot has only the live entries.
func (*delegate) Tidy(context.Context) error  { return nil }
func (*delegate) Purge(context.Context) error { return nil }

func (d *delegate) Stats() statebackend.DelegateStats {
	return statebackend.DelegateStats{ScanSteps: d.scanSteps.Load()}
}

func (d *delegate) Close() error {
	d.current.Store(nil)
	return nil
}
