// Package partitioned is the layout of a consumer group's location or savepoint: an
// ordinary one for each partition, under "partition-N".
package partitioned

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

const (
	// countName is the one object that belongs to no partition.
	countName    = "partitions"
	maxCountSize = 1 << 10
	partPrefix   = "partition-"
)

type countRecord struct {
	Partitions int32 `cbor:"1,keyasint"`
}

var countFormat = wire.Format[countRecord]{Magic: "CAIRNKFK", Version: 1}

// Count returns the recorded number of partitions, or storage.ErrNotFound.
func Count(ctx context.Context, root storage.Storage) (int32, error) {
	reader, err := root.Read(ctx, countName, 0, maxCountSize)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	record, err := io.ReadAll(reader)
	if err != nil {
		return 0, err
	}
	var stored countRecord
	if err = countFormat.Decode(record, &stored); err == nil && stored.Partitions < 1 {
		err = fmt.Errorf("it counts %d", stored.Partitions)
	}
	if err != nil && !errors.Is(err, ref.ErrNewerFormat) {
		err = &ref.DamageError{Object: countName, Err: err}
	}
	return stored.Partitions, err
}

// Claim records the number of partitions, unless one is recorded already, and returns the one that stands.
func Claim(ctx context.Context, root storage.Storage, partitions int32) (int32, error) {
	record, err := countFormat.Encode(&countRecord{partitions})
	if err != nil {
		return 0, err
	}
	if err = root.Create(ctx, countName, bytes.NewReader(record), int64(len(record))); errors.Is(err, storage.ErrExists) {
		return Count(ctx, root)
	}
	return partitions, err
}

// Stored returns the partitions that have any object, in order.
func Stored(ctx context.Context, root storage.Storage) (numbers []int32, err error) {
	entries, err := root.List(ctx, partPrefix)
	for _, entry := range entries {
		dir, _, nested := strings.Cut(entry.Name, "/")
		if number, err := strconv.ParseUint(strings.TrimPrefix(dir, partPrefix), 10, 31); err == nil && nested && dir == Name(int32(number)) {
			numbers = append(numbers, int32(number))
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers), err
}

// Remove deletes the partitions below the given one, and then the record of their number.
func Remove(ctx context.Context, root storage.Storage, below int32) error {
	var names []string
	for number := range below {
		entries, err := root.List(ctx, Name(number)+"/")
		if err != nil {
			return err
		}
		for _, entry := range entries {
			names = append(names, entry.Name)
		}
	}
	return root.Delete(ctx, append(names, countName)...)
}

// Name returns the directory of a partition.
func Name(number int32) string { return fmt.Sprint(partPrefix, number) }

// Part returns a partition's part of a location or savepoint.
func Part(root storage.Storage, number int32) (storage.Storage, error) {
	// A directory stays a *storage.Dir, of whose tables a store keeps no second copy.
	if dir, ok := root.(*storage.Dir); ok {
		return storage.NewDir(filepath.Join(dir.Location(), Name(number)))
	}
	return prefixed{root, Name(number) + "/"}, nil
}

// prefixed is the objects of a store whose names begin with prefix.
type prefixed struct {
	root   storage.Storage
	prefix string
}

func (p prefixed) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	return p.root.Create(ctx, p.prefix+name, data, size)
}

func (p prefixed) Read(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	return p.root.Read(ctx, p.prefix+name, offset, length)
}

func (p prefixed) List(ctx context.Context, prefix string) ([]storage.Entry, error) {
	entries, err := p.root.List(ctx, p.prefix+prefix)
	for i := range entries {
		entries[i].Name = strings.TrimPrefix(entries[i].Name, p.prefix)
	}
	return entries, err
}

func (p prefixed) Delete(ctx context.Context, names ...string) error {
	full := make([]string, len(names))
	for i, name := range names {
		full[i] = p.prefix + name
	}
	return p.root.Delete(ctx, full...)
}

func (p prefixed) Location() string {
	return strings.TrimSuffix(p.root.Location(), "/") + "/" + strings.TrimSuffix(p.prefix, "/")
}
