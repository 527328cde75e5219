package lsm

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"

	"github.com/cairn-state/cairn/statebackend"
)

const manifestPrefix = "MANIFEST-"

// Purge copies the live keys, since a compaction may move a table as it is, or leave one alone.
func (d *delegate) Purge(ctx context.Context) error {
	return d.maintain(ctx, func(ctx context.Context) error {
		if err := d.rewrite(ctx, spanOf(d.groups)); err != nil {
			return err
		}
		return d.renewManifest()
	})
}

// renewManifest does away with Pebble's history, which has the first and last key of
// each former table. Pebble begins a new MANIFEST only once the edits in the old one
// outnumber the tables, so this adds and removes a table with a key that cannot exist.
func (d *delegate) renewManifest() error {
	old, err := d.manifests()
	if err != nil {
		return err
	}
	nobody := spanOf(d.groups).Start
	span := pebble.KeyRange{Start: nobody, End: append(slices.Clone(nobody), 0)}
	for renewed := false; !renewed; {
		tables := tableWriter{d: d}
		err := tables.add(statebackend.Change{Key: nobody, Delete: true})
		if err == nil {
			err = tables.replace(span)
		}
		if tables.discard(); err != nil {
			return err
		}
		now, err := d.manifests()
		if err := d.life.check(err); err != nil {
			return err
		}
		renewed = highest(now) > highest(old)
	}
	if err := (&tableWriter{d: d}).replace(span); err != nil {
		return err
	}
	for _, name := range old {
		if err := d.fs.Remove(filepath.Join(d.liveDir(), name)); err != nil {
			return err
		}
	}
	return nil
}

// manifests returns the names of the live database's MANIFEST files, by their numbers.
func (d *delegate) manifests() (map[uint64]string, error) {
	names, err := d.fs.List(d.liveDir())
	byNumber := map[uint64]string{}
	for _, name := range names {
		if digits, ok := strings.CutPrefix(name, manifestPrefix); ok {
			number, _ := strconv.ParseUint(digits, 10, 64) // only Pebble writes here
			byNumber[number] = name
		}
	}
	return byNumber, err
}

func highest(manifests map[uint64]string) (highest uint64) {
	for number := range manifests {
		highest = max(highest, number)
	}
	return highest
}
