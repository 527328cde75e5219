package objects

import (
	"context"
	"errors"
	"io"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/storage"
)

// stream is the body of a read, which ends with its context.
type stream struct {
	ctx    context.Context
	cancel context.CancelFunc
	reader io.ReadCloser
	disarm func() bool
	bytes  *atomic.Int64
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.reader.Read(p)
	s.bytes.Add(int64(n))
	if err != nil && s.ctx.Err() != nil {
		err = s.ctx.Err() // never a clean end: that would pass for a short, damaged object
	}
	return n, err
}

func (s *stream) Close() error {
	defer s.cancel()
	if s.disarm() {
		return s.reader.Close()
	}
	return nil
}

// isFault tells a store's failure from its ordinary answers and from our own change of mind.
func isFault(err error) bool {
	return err != nil && !errors.Is(err, storage.ErrExists) && !errors.Is(err, storage.ErrNotFound) && !errors.Is(err, context.Canceled)
}
