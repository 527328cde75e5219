package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"github.com/cairn-state/cairn/storage"
)

var (
	tableName  = table.Identifier{"demo", "flights"}
	errNoTable = errors.New("the catalog has no such table")
)

// fileCatalog keeps tables in a directory, laid out as Iceberg's Hadoop catalog
// does: a commit creates the next numbered metadata file, if that is absent.
//
// The sink takes any other catalog too. Of iceberg-go's local ones, the SQL catalog
// needs a database, and the Hadoop one can stay locked for a minute after a kill.
type fileCatalog struct{ dir *storage.Dir }

// openTable creates the catalog and the table, unless they are there.
func openTable(ctx context.Context, warehouse string) (fileCatalog, *table.Table, error) {
	dir, err := storage.NewDir(warehouse)
	if err != nil {
		return fileCatalog{}, nil, err
	}
	c := fileCatalog{dir}
	loaded, err := c.LoadTable(ctx, tableName)
	if !errors.Is(err, errNoTable) {
		return c, loaded, err
	}
	empty, err := table.NewMetadata(schema, nil, table.UnsortedSortOrder, c.url(path.Join(tableName...)), nil)
	if err == nil {
		_, err = c.create(ctx, tableName, 1, empty)
	}
	if err != nil && !errors.Is(err, table.ErrCommitFailed) {
		return c, nil, err
	}
	loaded, err = c.LoadTable(ctx, tableName)
	return c, loaded, err
}

func (c fileCatalog) LoadTable(ctx context.Context, name table.Identifier) (*table.Table, error) {
	loaded, _, err := c.latest(ctx, name)
	return loaded, err
}

func (c fileCatalog) CommitTable(ctx context.Context, name table.Identifier, needs []table.Requirement, updates []table.Update) (table.Metadata, string, error) {
	current, version, err := c.latest(ctx, name)
	if err != nil {
		return nil, "", err
	}
	for _, need := range needs {
		if err := need.Validate(current.Metadata()); err != nil {
			return nil, "", errors.Join(table.ErrCommitFailed, err)
		}
	}
	next, err := table.UpdateTableMetadata(current.Metadata(), updates, current.MetadataLocation())
	if err != nil {
		return nil, "", err
	}
	location, err := c.create(ctx, name, version+1, next)
	return next, location, err
}

func (c fileCatalog) latest(ctx context.Context, name table.Identifier) (loaded *table.Table, version int, err error) {
	entries, err := c.dir.List(ctx, path.Join(name...)+"/metadata/v")
	if err != nil {
		return nil, 0, err
	}
	for _, entry := range entries {
		var n int
		if _, err := fmt.Sscanf(path.Base(entry.Name), "v%d", &n); err == nil && entry.Name == metadataName(name, n) {
			version = max(version, n)
		}
	}
	if version == 0 {
		return nil, 0, errNoTable
	}
	location := c.url(metadataName(name, version))
	if loaded, err = table.NewFromLocation(ctx, name, location, icebergio.LoadFSFunc(nil, location), c); err != nil {
		return nil, 0, fmt.Errorf("read %s: %w", location, err)
	}
	return loaded, version, nil
}

func (c fileCatalog) create(ctx context.Context, name table.Identifier, version int, metadata table.Metadata) (location string, err error) {
	data, err := json.Marshal(metadata)
	if err == nil {
		err = c.dir.Create(ctx, metadataName(name, version), bytes.NewReader(data), int64(len(data)))
	}
	if errors.Is(err, storage.ErrExists) {
		err = errors.Join(table.ErrCommitFailed, err)
	}
	return c.url(metadataName(name, version)), err
}

func metadataName(name table.Identifier, version int) string {
	return fmt.Sprintf("%s/metadata/v%d.metadata.json", path.Join(name...), version)
}

// url escapes a path, which iceberg-go would otherwise misread if it had a '%', '?' or '#'.
func (c fileCatalog) url(name string) string {
	return (&url.URL{Scheme: "file", Path: path.Join("/", filepath.ToSlash(c.dir.Location()), name)}).String()
}
