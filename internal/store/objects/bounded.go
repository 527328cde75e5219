package objects

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sync/semaphore"

	"github.com/cairn-state/cairn/storage"
)

const (
	// grace is how long a request may outlive its context before it is abandoned.
	grace = time.Second
	// longSilence is how long requests may wait, with none ending, before that is reported.
	longSilence = 30 * time.Second
)

// Counters totals the requests of the stores that share it.
type Counters struct {
	Creates, Reads, Lists, Deletes, Failures atomic.Uint64
	BytesWritten, BytesRead                  atomic.Int64

	ended   atomic.Uint64
	silence atomic.Error
}

// Silence returns an error while requests hang, long before they time out.
func (c *Counters) Silence() error { return c.silence.Load() }

// Bounded is a storage.Storage with limits.
type Bounded struct {
	Inner storage.Storage
	// Timeout limits one request, from when it leaves the upload pool's queue.
	Timeout time.Duration
	// Pools bound the creates under way. Each create takes a place in all of them, in order.
	Pools    []*semaphore.Weighted
	Counters *Counters
	// Logger, if not nil, is told when requests hang.
	Logger *slog.Logger
}

// Location implements [storage.Storage].
func (s Bounded) Location() string { return s.Inner.Location() }

// Create implements [storage.Storage].
func (s Bounded) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	for _, pool := range s.Pools {
		if err := pool.Acquire(ctx, 1); err != nil {
			return err
		}
		defer pool.Release(1)
	}
	err := s.do(ctx, &s.Counters.Creates, func(ctx context.Context) error { return s.Inner.Create(ctx, name, data, size) })
	if err == nil {
		s.Counters.BytesWritten.Add(size)
	}
	return err
}

// Delete implements [storage.Storage].
func (s Bounded) Delete(ctx context.Context, names ...string) error {
	return s.do(ctx, &s.Counters.Deletes, func(ctx context.Context) error { return s.Inner.Delete(ctx, names...) })
}

// List implements [storage.Storage].
func (s Bounded) List(ctx context.Context, prefix string) ([]storage.Entry, error) {
	var entries []storage.Entry // ours only if the request was not abandoned
	err := s.do(ctx, &s.Counters.Lists, func(ctx context.Context) (err error) {
		entries, err = s.Inner.List(ctx, prefix)
		return err
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// Read implements [storage.Storage]. The timeout covers the whole stream.
func (s Bounded) Read(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	stream := &stream{ctx: ctx, cancel: cancel, bytes: &s.Counters.BytesRead}
	err := s.await(ctx, &s.Counters.Reads, func() error {
		reader, err := s.Inner.Read(ctx, name, offset, length)
		if err == nil {
			// Closing ends a stuck read, and tidies up after an abandoned request.
			stream.reader, stream.disarm = reader, context.AfterFunc(ctx, func() { _ = reader.Close() })
		}
		return err
	})
	if err != nil {
		cancel()
		return nil, err
	}
	return stream, nil
}

func (s Bounded) do(ctx context.Context, count *atomic.Uint64, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	return s.await(ctx, count, func() error { return request(ctx) })
}

func (s Bounded) await(ctx context.Context, count *atomic.Uint64, request func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	count.Inc()
	result := make(chan error, 1)
	go func() { result <- request() }()
	err := s.answer(ctx, result)
	s.Counters.ended.Inc()
	s.Counters.silence.Store(nil)
	if isFault(err) {
		s.Counters.Failures.Inc()
	}
	return err
}

// answer waits for a request's result, but not for long after ctx has ended.
func (s Bounded) answer(ctx context.Context, result <-chan error) error {
	for ctx.Err() == nil {
		ended := s.Counters.ended.Load()
		select {
		case err := <-result:
			return err
		case <-ctx.Done():
		case <-time.After(longSilence):
			if s.Counters.ended.Load() == ended {
				s.reportSilence()
			}
		}
	}
	select {
	case err := <-result:
		return err
	case <-time.After(grace):
		return fmt.Errorf("no answer from %s: %w", s.Location(), ctx.Err())
	}
}

func (s Bounded) reportSilence() {
	err := fmt.Errorf("no answer from %s for over %s", s.Location(), longSilence)
	if s.Counters.silence.Swap(err) == nil && s.Logger != nil {
		s.Logger.Warn("storage is not answering", "error", err)
	}
}
