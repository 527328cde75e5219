// Package faultstore wraps a store so that tests can watch, delay and fail its calls.
package faultstore

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/storage"
)

// ErrInjected is a fault for hooks to return.
var ErrInjected = errors.New("injected fault")

// Op is a method of a store.
type Op string

// The methods of a store.
const (
	Create Op = "create"
	Read   Op = "read"
	List   Op = "list"
	Delete Op = "delete"
)

// Call is one request. A Delete of many names is one Call for each.
type Call struct {
	Op Op
	// Name is the object, or the prefix of a listing.
	Name string
	// Do performs the request, even if its context has ended meanwhile.
	Do func() error
}

// Is reports whether the call is op on a name with the given prefix.
func (c Call) Is(op Op, prefix string) bool { return c.Op == op && strings.HasPrefix(c.Name, prefix) }

// Hook decides a call: it may wait, skip Do, or hide its result. It runs on the caller's goroutine.
type Hook func(ctx context.Context, call Call) error

// Store passes each call through its hook.
type Store struct {
	storage.Storage
	hook atomic.Pointer[Hook]
	omit atomic.Pointer[func(name string) bool]
}

// New wraps inner, with no hook yet.
func New(inner storage.Storage) *Store { return &Store{Storage: inner} }

// SetHook replaces the hook; nil lets every call through. Any goroutine may call it.
func (s *Store) SetHook(hook Hook) { s.hook.Store(&hook) }

// Omit makes listings leave out the names that omit accepts; nil makes them whole again.
func (s *Store) Omit(omit func(name string) bool) { s.omit.Store(&omit) }

// Fail makes every op on names with the given prefix fail.
func (s *Store) Fail(op Op, prefix string) {
	s.SetHook(func(_ context.Context, call Call) error {
		if call.Is(op, prefix) {
			return ErrInjected
		}
		return call.Do()
	})
}

func (s *Store) call(ctx context.Context, op Op, name string, do func(context.Context) error) error {
	hook := s.hook.Load()
	if hook == nil || *hook == nil || ctx.Err() != nil {
		return do(ctx)
	}
	return (*hook)(ctx, Call{Op: op, Name: name, Do: func() error { return do(context.WithoutCancel(ctx)) }})
}

// Create implements [storage.Storage]. It copies the data first, as a network would, so that Do can land late.
func (s *Store) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	var sent strings.Builder
	if _, err := io.CopyN(&sent, io.NewSectionReader(data, 0, size), size); err != nil {
		return err
	}
	return s.call(ctx, Create, name, func(ctx context.Context) error {
		return s.Storage.Create(ctx, name, strings.NewReader(sent.String()), size)
	})
}

// Read implements [storage.Storage].
func (s *Store) Read(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	var reader io.ReadCloser
	err := s.call(ctx, Read, name, func(ctx context.Context) (err error) {
		reader, err = s.Storage.Read(ctx, name, offset, length)
		return err
	})
	if err != nil && reader != nil {
		return nil, errors.Join(err, reader.Close())
	}
	return reader, err
}

// List implements [storage.Storage].
func (s *Store) List(ctx context.Context, prefix string) ([]storage.Entry, error) {
	var entries []storage.Entry
	err := s.call(ctx, List, prefix, func(ctx context.Context) (err error) {
		entries, err = s.Storage.List(ctx, prefix)
		return err
	})
	if err != nil {
		return nil, err
	}
	if omit := s.omit.Load(); omit != nil && *omit != nil {
		entries = slices.DeleteFunc(entries, func(e storage.Entry) bool { return (*omit)(e.Name) })
	}
	return entries, nil
}

// Delete implements [storage.Storage].
func (s *Store) Delete(ctx context.Context, names ...string) error {
	for _, name := range names {
		err := s.call(ctx, Delete, name, func(ctx context.Context) error { return s.Storage.Delete(ctx, name) })
		if err != nil {
			return err
		}
	}
	return nil
}
