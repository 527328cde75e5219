package replica

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/cairn-state/cairn/internal/restore"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// database is a delegate that was opened on some bases, and has had segments applied
// since. One goroutine at a time changes it.
type database struct {
	config   *Config
	delegate statebackend.Delegate
	// path is empty if the delegate uses no disk.
	path string
	// kept is the base whose files the delegate took over, if any, and round the one that found it.
	kept  *ref.Base
	round uint64

	at position
	// spoiled is set once a batch may have been applied in part. Applying it again would not
	// mend that, since a merge leaves out the keys that were both created and deleted.
	spoiled bool

	// users counts the replica, while this is its current database, and the versions on it.
	// The replica's mutex guards it.
	users   int
	closing sync.Once
}

// build returns a new database at a position. It downloads only the tables that are not local.
func (r *Replica) build(ctx context.Context, to position, round uint64) (_ *database, err error) {
	d := &database{config: &r.config, kept: restore.Kept(to.parts), round: round, at: to.withoutLogs(), users: 1}
	r.keepTables(to.files())
	if dir := r.config.Dir; dir != nil {
		if d.path, err = os.MkdirTemp(dir.Delegate(), ""); err != nil {
			return nil, err
		}
	}
	fetcher := &restore.Fetcher{Storage: r.config.Storage, Dir: r.config.Dir, Sound: &r.soundTables, Paced: true}
	config := statebackend.Config{Dir: d.path, Groups: to.groups, Budget: r.config.Budget, Logger: r.config.Logger}
	if d.delegate, err = restore.OpenBases(ctx, r.config.Provider, config, to.parts, fetcher); err == nil {
		err = d.advance(ctx, ctx, to)
	}
	if err != nil {
		if errors.Is(err, statebackend.ErrBroken) {
			r.soundTables.Clear()
		}
		d.close()
		return nil, err
	}
	return d, nil
}

// keepTables drops all other local tables. A database has links of its own to those that it uses.
func (r *Replica) keepTables(files []ref.File) {
	if r.config.Dir == nil {
		return
	}
	r.config.Dir.KeepOnly(ref.Base{Files: files})
	wanted := map[any]bool{}
	for _, file := range files {
		wanted[file.Object] = true
	}
	for object := range r.soundTables.Range {
		if !wanted[object] {
			r.soundTables.Delete(object)
		}
	}
}

// isBroken reports whether the delegate has met a local fault, perhaps in a read. d may be nil.
func (d *database) isBroken() bool {
	if d == nil {
		return false
	}
	view, err := d.delegate.View()
	return err != nil || view.Close() != nil
}

// hasTablesOf reports whether a new database would share no more with the stored base than d does.
func (d *database) hasTablesOf(to position) bool {
	base := restore.Kept(to.parts)
	return base == nil || sameBase(d.kept, base) || !slices.ContainsFunc(base.Files, func(f ref.File) bool { return f.Immutable })
}

// sharedWith returns the stored base of a position, in which only the tables that d took over count
// as reusable. A name that the owner gave a table later may mean another one in d.
func (d *database) sharedWith(to position) *ref.Base {
	base := restore.Kept(to.parts)
	if base == nil {
		return nil
	}
	taken := map[ref.File]bool{}
	if d.kept != nil {
		for _, file := range d.kept.Files {
			taken[file] = true
		}
	}
	shared := *base
	shared.Files = slices.Clone(base.Files)
	for i, file := range shared.Files {
		shared.Files[i].Immutable = file.Immutable && taken[file]
	}
	return &shared
}

// close may be called again, by any goroutine, and returns once the files are gone.
func (d *database) close() {
	d.closing.Do(func() {
		var err error
		if d.delegate != nil {
			err = d.delegate.Close()
		}
		if err = errors.Join(err, os.RemoveAll(d.path)); err != nil {
			d.config.Logger.Warn("could not remove a follower's former copy", "error", err)
		}
	})
}
