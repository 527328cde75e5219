package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/storage"
)

// layoutName is the one object of a location that belongs to no partition.
const (
	layoutName    = "partitions"
	maxLayoutSize = 1 << 10
)

type layout struct {
	Partitions int32 `cbor:"1,keyasint"`
}

var layoutFormat = wire.Format[layout]{Magic: "CAIRNKFK", Version: 1}

// claimLayout records the number of partitions at a new location, and checks it at any
// other. Without it, an added partition would start empty and unaware of the old ones.
func claimLayout(ctx context.Context, root storage.Storage, partitions int32) error {
	err := checkLayout(ctx, root, partitions)
	if !errors.Is(err, storage.ErrNotFound) {
		return err
	}
	record, err := layoutFormat.Encode(&layout{partitions})
	if err != nil {
		return err
	}
	if err = root.Create(ctx, layoutName, bytes.NewReader(record), int64(len(record))); errors.Is(err, storage.ErrExists) {
		return checkLayout(ctx, root, partitions)
	}
	return err
}

func checkLayout(ctx context.Context, root storage.Storage, partitions int32) error {
	reader, err := root.Read(ctx, layoutName, 0, maxLayoutSize)
	if err != nil {
		return err
	}
	defer reader.Close()
	record, err := io.ReadAll(reader)
	if err != nil {
		return err
	}
	var stored layout
	if err = layoutFormat.Decode(record, &stored); errors.Is(err, cairn.ErrNewerFormat) {
		return err
	} else if err != nil {
		return &cairn.DamageError{Object: layoutName, Err: err}
	}
	return checkCount(stored.Partitions, partitions)
}

func checkCount(stored, present int32) error {
	if stored != present {
		return fmt.Errorf("%w: the state was made with %d, and the topics have %d", ErrPartitionCount, stored, present)
	}
	return nil
}

func partitionName(number int32) string { return fmt.Sprintf("partition-%d", number) }

// partitionOf returns a partition's part of a location or savepoint.
func partitionOf(root storage.Storage, number int32) (storage.Storage, error) {
	// A directory stays a *storage.Dir, of whose tables a store keeps no second copy.
	if dir, ok := root.(*storage.Dir); ok {
		return storage.NewDir(filepath.Join(dir.Location(), partitionName(number)))
	}
	return prefixed{root, partitionName(number) + "/"}, nil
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
