package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/kafka/internal/publish"
)

// tenure is one partition from its assignment until it is revoked or lost. Its
// goroutine runs one session, and another each time the store has to be reopened.
type tenure[S any] struct {
	runner *Runner[S]
	group  *kgo.Client
	number int32
	logger *slog.Logger

	// leaving is closed when the partition is no longer ours, life ends when not even
	// a last checkpoint is wanted, and done is closed when the goroutine has ended.
	leaving chan struct{}
	life    context.Context
	drop    context.CancelFunc
	done    chan struct{}
	calls   chan func(*session[S])

	// wanted is above zero if leaving or calls may be ready, and is cheaper to ask.
	wanted atomic.Int32
	// skipped has the records that Options.PassOver has let go. It belongs to the goroutine.
	skipped map[publish.Cause]bool

	// open is nil unless a session is handling records.
	open atomic.Pointer[session[S]]
	// trouble is what keeps the partition from being open, or from being read.
	trouble atomic.Error
	// saved and unsaved give the outcome of the last checkpoint, and stopped that of a stop.
	saved, stopped atomic.Bool
	unsaved        atomic.Error
}

func newTenure[S any](life context.Context, runner *Runner[S], group *kgo.Client, number int32) *tenure[S] {
	t := &tenure[S]{
		runner: runner, group: group, number: number, logger: runner.logger.With("partition", number),
		leaving: make(chan struct{}), done: make(chan struct{}), calls: make(chan func(*session[S])), skipped: map[publish.Cause]bool{},
	}
	t.life, t.drop = context.WithCancel(life)
	return t
}

// triedLast reports whether the last checkpoint has ended, one way or the other.
func (t *tenure[S]) triedLast() bool { return t.saved.Load() || t.unsaved.Load() != nil }

func (t *tenure[S]) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("partition %d: %w", t.number, err)
}

func (t *tenure[S]) run(former *tenure[S]) {
	defer close(t.done)
	if former != nil {
		<-former.done
	}
	for pauses := newBackOff(); ; {
		started := time.Now()
		err := runSession(t)
		switch {
		case err == nil || t.life.Err() != nil || t.stopped.Load():
			return
		case errors.Is(err, errPassedOver):
			continue
		case !t.mayReopen(err):
			t.runner.fail(t.named(err))
			return
		}
		t.trouble.Store(err)
		t.logger.Warn("the partition will be opened again if it is still assigned", "error", err)
		if time.Since(started) > time.Minute {
			pauses.Reset()
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-t.leaving:
			return
		}
	}
}

// mayReopen reports whether a session's end is no fault of this worker's. Any error
// is excused once the group has moved on, since the new owner deletes what the old one reads.
func (t *tenure[S]) mayReopen(err error) bool {
	if errors.Is(err, cairn.ErrFenced) || errors.Is(err, errInterrupted) {
		return true
	}
	ctx, cancel := context.WithTimeout(t.life, 5*time.Second)
	defer cancel()
	return errors.Is(checkMember(ctx, t.group, t.runner.options.Group), errNotMember) || t.life.Err() != nil
}

// confirm returns nil once the coordinator has said that the worker is a member, and the
// partition has not been taken from it. That spares a successor; safety rests on fencing.
func (t *tenure[S]) confirm() error {
	err := t.persist(t.life, func() error { return checkMember(t.life, t.group, t.runner.options.Group) })
	if err != nil {
		return err
	}
	select {
	case <-t.leaving:
		t.drop()
	default:
	}
	return t.life.Err()
}

// do runs a function on the tenure's goroutine, between records.
func (t *tenure[S]) do(ctx context.Context, function func(*session[S]) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	result := make(chan error, 1)
	t.wanted.Inc()
	defer t.wanted.Dec()
	select {
	case t.calls <- func(s *session[S]) { result <- function(s) }:
		return <-result
	case <-ctx.Done():
		return ctx.Err()
	case <-t.leaving:
	case <-t.done:
	}
	if t.stopped.Load() {
		return cairn.ErrStopped
	}
	return &NotAssignedError{t.number}
}

func newBackOff() *backoff.ExponentialBackOff {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = 100*time.Millisecond, 10*time.Second
	return pauses
}

// persist repeats a request to Kafka until it succeeds, is refused, or ctx ends.
func (t *tenure[S]) persist(ctx context.Context, request func() error) error {
	troubled := false
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := request()
		if refused(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(newBackOff()), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, _ time.Duration) {
		troubled = true
		t.trouble.Store(err)
		t.logger.Warn("a request to Kafka failed, and will be tried again", "error", err)
	}))
	if troubled && err == nil {
		t.trouble.Store(nil)
	}
	return err
}
