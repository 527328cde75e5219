package objects

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// CreateRecord stores a record, which carries its own checksum, if the name is free.
func CreateRecord(ctx context.Context, store storage.Storage, name string, record []byte) error {
	if err := store.Create(ctx, name, bytes.NewReader(record), int64(len(record))); err != nil {
		return fmt.Errorf("write %s in %s: %w", name, store.Location(), err)
	}
	return nil
}

// ReadRecord returns the bytes of a record, unchecked.
func ReadRecord(ctx context.Context, store storage.Storage, name string) ([]byte, error) {
	return ReadRange(ctx, store, name, 0, wire.MaxSize)
}

// ReadRange returns up to length bytes of an object, unchecked.
func ReadRange(ctx context.Context, store storage.Storage, name string, offset, length int64) ([]byte, error) {
	reader, err := store.Read(ctx, name, offset, length)
	if err == nil {
		defer reader.Close()
		var data []byte
		if data, err = io.ReadAll(reader); err == nil {
			return data, nil
		}
	}
	return nil, fmt.Errorf("read %s in %s: %w", name, store.Location(), err)
}

// Unreadable is the error for a record that does not decode. A newer format is not damage.
func Unreadable(name string, cause error) error {
	if errors.Is(cause, ref.ErrNewerFormat) {
		return fmt.Errorf("%s: %w", name, cause)
	}
	return &ref.DamageError{Object: name, Err: cause}
}

// Exists asks for an object by its name, which unlike a listing can prove it absent.
func Exists(ctx context.Context, store storage.Storage, name string) (bool, error) {
	_, err := ReadRange(ctx, store, name, 0, 1)
	if errors.Is(err, storage.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}
