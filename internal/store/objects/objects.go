// Package objects writes and reads checksummed objects.
package objects

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

var buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// Copy is io.Copy through a buffer large enough for tables.
func Copy(dst io.Writer, src io.Reader) (int64, error) {
	buffer, _ := buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	// The wrappers hide ReadFrom and WriteTo, which would bring their own small buffers.
	return io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, buffer[:])
}

// Checksum returns the checksum of the first size bytes of data.
func Checksum(data io.ReaderAt, size int64) (uint64, error) {
	hash := xxh3.New()
	n, err := Copy(hash, io.NewSectionReader(data, 0, size))
	if err == nil && n < size {
		err = io.ErrUnexpectedEOF
	}
	return hash.Sum64(), err
}

// Put stores data under a name that nobody else will ever use.
// After an error the store may still be reading data.
func Put(ctx context.Context, store storage.Storage, name string, data io.ReaderAt, size int64) (ref.Object, error) {
	checksum, err := Checksum(data, size)
	if err == nil {
		err = store.Create(ctx, name, data, size)
	}
	// The name is ours alone, so ErrExists means that the store retried after a lost reply.
	if err != nil && !errors.Is(err, storage.ErrExists) {
		return ref.Object{}, fmt.Errorf("upload %s to %s: %w", name, store.Location(), err)
	}
	return ref.Object{Name: name, Size: size, Checksum: checksum}, nil
}

// Open streams a whole object. A missing or altered one gives a *ref.DamageError,
// in place of io.EOF at the latest.
func Open(ctx context.Context, store storage.Storage, object ref.Object) (io.ReadCloser, error) {
	reader, err := OpenRange(ctx, store, object, 0, storage.ToEnd)
	if err != nil {
		return nil, err
	}
	return &verifier{ReadCloser: reader, object: object, hash: xxh3.New()}, nil
}

// OpenRange streams a piece of an object, for formats with checksums of their own.
// A missing object gives a *ref.DamageError.
func OpenRange(ctx context.Context, store storage.Storage, object ref.Object, offset, length int64) (io.ReadCloser, error) {
	reader, err := store.Read(ctx, object.Name, offset, length)
	if errors.Is(err, storage.ErrNotFound) {
		return nil, &ref.DamageError{Object: object.Name, Err: err}
	} else if err != nil {
		return nil, fmt.Errorf("download %s from %s: %w", object.Name, store.Location(), err)
	}
	return reader, nil
}

// Download copies a whole, verified object to dst. After an error, discard what was written.
func Download(ctx context.Context, store storage.Storage, object ref.Object, dst io.Writer) error {
	reader, err := Open(ctx, store, object)
	if err != nil {
		return err
	}
	_, err = Copy(dst, reader)
	return errors.Join(err, reader.Close())
}

// ReadAll returns a whole, verified object. It trusts the bytes it gets, not the stated size.
func ReadAll(ctx context.Context, store storage.Storage, object ref.Object) ([]byte, error) {
	var content bytes.Buffer
	if err := Download(ctx, store, object, &content); err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

type verifier struct {
	io.ReadCloser
	object ref.Object
	hash   *xxh3.Hasher
	size   int64
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.ReadCloser.Read(p)
	v.size += int64(n)
	_, _ = v.hash.Write(p[:n]) // a hash never fails
	atEnd := errors.Is(err, io.EOF)
	switch {
	case v.size > v.object.Size || atEnd && v.size < v.object.Size:
		return n, &ref.DamageError{Object: v.object.Name, Err: fmt.Errorf("its size is not %d bytes", v.object.Size)}
	case atEnd && v.hash.Sum64() != v.object.Checksum:
		return n, &ref.DamageError{Object: v.object.Name, Err: errors.New("checksum mismatch")}
	case errors.Is(err, storage.ErrNotFound):
		return n, &ref.DamageError{Object: v.object.Name, Err: err}
	}
	return n, err
}
