package lsm

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

const (
	parallelFetches = 8
	// formatMarker begins the name of the empty file whose extension is Pebble's format version.
	formatMarker = "marker.format-version."
)

// restore opens the live database on the files of the first base, and copies the others into it.
func (d *delegate) restore(ctx context.Context, bases []statebackend.BaseSource) error {
	options := d.options.Clone()
	if len(bases) > 0 {
		if err := d.adopt(ctx, bases[0]); err != nil {
			return err
		}
		options.ErrorIfNotExists, bases = true, bases[1:]
	}
	d.scheduler = newScheduler(d.life.ctx, d.pool.compactions)
	options.Experimental.CompactionScheduler = d.scheduler
	var err error
	d.db, err = pebble.Open(d.liveDir(), options)
	if err := d.life.check(blame(d.liveDir(), err)); err != nil {
		return err
	}
	for _, base := range bases {
		if err := d.merge(ctx, base); err != nil {
			return err
		}
	}
	return nil
}

// adopt makes a base the live database, without rewriting a table.
func (d *delegate) adopt(ctx context.Context, base statebackend.BaseSource) error {
	fetched, err := d.fetch(ctx, base, d.liveDir())
	if err != nil {
		return err
	}
	d.checked.replace(fetched)
	if slices.ContainsFunc(base.Files, func(file ref.File) bool { return file.Groups.Intersect(base.Groups) != file.Groups }) {
		return d.life.check(d.narrow(ctx, base.Groups))
	}
	return nil
}

// narrow cuts all other key groups out of the live database before it is opened
// for use. A table that lies wholly outside is dropped unread, so it may be absent.
func (d *delegate) narrow(ctx context.Context, groups ref.Range) error {
	db, err := pebble.Open(d.liveDir(), d.dormantOptions(false))
	if err != nil {
		return blame(d.liveDir(), err)
	}
	for _, outside := range []ref.Range{{End: groups.Start}, {Start: groups.End, End: statebackend.MaxKeyGroups}} {
		if outside.Len() > 0 && err == nil {
			err = db.Excise(context.WithoutCancel(ctx), spanOf(outside))
		}
	}
	return errors.Join(err, db.Close())
}

// merge streams a base into new tables, since Pebble does not ingest another database's.
func (d *delegate) merge(ctx context.Context, base statebackend.BaseSource) error {
	dir := d.newPath("base-%d")
	if _, err := d.fetch(ctx, base, dir); err != nil {
		return err
	}
	tables := tableWriter{d: d}
	defer tables.discard()
	err := d.scanCopy(ctx, dir, base.Groups, visitStored, func(key, value []byte) bool {
		return d.life.check(tables.add(statebackend.Change{Key: key, Value: value})) == nil
	})
	if err != nil {
		return err
	}
	return d.life.check(errors.Join(tables.ingest(), d.fs.RemoveAll(dir)))
}

// fetch brings the files that matter to the base's key groups into dir, and returns their names.
func (d *delegate) fetch(ctx context.Context, base statebackend.BaseSource, dir string) ([]string, error) {
	var files []ref.File
	var names []string
	for _, file := range base.Files {
		if err := checkName(file); err != nil {
			return nil, err
		}
		if !file.Immutable || file.Groups.Intersect(base.Groups).Len() > 0 {
			files, names = append(files, file), append(names, file.Name)
		}
	}
	if err := d.life.check(d.fs.MkdirAll(dir, 0o750)); err != nil {
		return nil, err
	}
	// Largest first, so that no large file is left to be fetched alone.
	slices.SortFunc(files, func(a, b ref.File) int { return cmp.Compare(b.Object.Size, a.Object.Size) })
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFetches)
	for _, file := range files {
		group.Go(func() error {
			err := ctx.Err()
			if err == nil {
				err = base.Fetch.Place(ctx, file, filepath.Join(dir, file.Name))
			}
			if err != nil {
				return fmt.Errorf("restoring %s: %w", file.Name, err)
			}
			return nil
		})
	}
	return names, group.Wait()
}

// checkName refuses a file that would land outside its directory, or that marks a newer format.
func checkName(file ref.File) error {
	if !filepath.IsLocal(file.Name) || filepath.Base(file.Name) != file.Name {
		return &ref.DamageError{Object: file.Object.Name, Err: fmt.Errorf("%q is not a plain file name", file.Name)}
	}
	if strings.HasPrefix(file.Name, formatMarker) {
		if version, err := strconv.Atoi(filepath.Ext(file.Name)[1:]); err == nil && version > int(formatVersion) {
			return fmt.Errorf("a base has table format %d (this release reads up to %d): %w", version, int(formatVersion), ref.ErrNewerFormat)
		}
	}
	return nil
}

// spanOf returns the bounds of all keys in some key groups.
func spanOf(groups ref.Range) pebble.KeyRange {
	return pebble.KeyRange{
		Start: binary.BigEndian.AppendUint16(nil, uint16(groups.Start)),
		End:   binary.BigEndian.AppendUint16(nil, uint16(groups.End)),
	}
}
