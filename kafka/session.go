package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/sink"
)

// session is one opening of a partition's store, from which it connects a processor
// to Kafka. It all belongs to the tenure's goroutine. Its context ends with the
// tenure's life, or with a failure in the background as its cause.
type session[S any] struct {
	processor[S]
	tenure *tenure[S]
	number int32
	fail   context.CancelCauseFunc

	// client reads the first topic, and asks the brokers for whatever else is needed.
	client  *kgo.Client
	readers []*reader
	batches chan batch

	outbox    *outbox
	publisher *sink.Committer
	pacer     pacer
	// direct is nil unless Options.AtLeastOnce is set.
	direct    *direct
	committer *committer

	// interleaved says that an event has been dealt with since the last step began, which may have brought work.
	interleaved bool
	// ended, once set, ends the session.
	ended error
}

// runSession returns nil once the partition has been given up.
func runSession[S any](t *tenure[S]) (err error) {
	s := &session[S]{tenure: t, number: t.number, pacer: pacer{lastCut: time.Now(), alarm: mailbox.NewSignal()}}
	s.processor = processor[S]{
		options: &t.runner.options, handler: &t.runner.handler, logger: t.logger, counters: &t.runner.counters, skipped: t.skipped, pause: s.attend,
	}
	s.ctx, s.fail = context.WithCancelCause(t.life)
	defer s.fail(nil)

	// Opening fences whoever has the location, so ask first; it can take long, so ask again.
	if err := t.confirm(); err != nil {
		return err
	}
	if s.store, err = t.runner.openStore(s.ctx, t.number); err != nil {
		return err
	}
	defer func() {
		t.open.Store(nil)
		s.warn("closing the store failed", s.store.Close())
		s.closeClients()
	}()
	if err := t.confirm(); err != nil {
		return err
	}
	if err := s.connect(); err != nil {
		return err
	}
	receivers, err := s.resume()
	if err != nil {
		return err
	}
	out, err := s.openOutlet()
	if err != nil {
		return err
	}
	if err := s.open(s.number, receivers, out); err != nil {
		return err
	}
	if err = s.serve(); errors.Is(err, errLeft) {
		return s.close()
	}
	// The handler may have seen only a symptom.
	if cause := cmp.Or(context.Cause(s.ctx), s.store.Err()); cause != nil && !errors.Is(err, cause) {
		err = errors.Join(cause, err)
	} else if failed, ok := errors.AsType[*RecordError](err); ok && cause == nil && s.passOver(failed) {
		s.skipped[s.current] = true
		err = errPassedOver
	}
	s.fail(err)
	s.warn("the handler was not closed cleanly", s.close())
	return err
}

func (s *session[S]) warn(what string, err error) {
	if err != nil {
		s.logger.Warn(what, "error", err)
	}
}

// passOver asks whether the partition may go on without a record or a result. Any goroutine may call it.
func (s *session[S]) passOver(failure error) (allowed bool) {
	if s.options.PassOver != nil {
		s.warn("Options.PassOver failed", guard(func() error {
			allowed = s.options.PassOver(failure)
			return nil
		}))
	}
	if allowed {
		s.counters.passedOver.Inc()
		s.warn("a record is passed over", failure)
	}
	return allowed
}

// connect makes a reader for each topic, which does not fetch yet.
func (s *session[S]) connect() error {
	s.batches = make(chan batch, len(s.options.Topics))
	for lane, topic := range s.options.Topics {
		client, err := s.options.newLastingClient(kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.KeepControlRecords())
		if err != nil {
			return err
		}
		r := &reader{
			client: client, topic: topic, partition: s.number, lane: lane, batches: s.batches, room: mailbox.NewSignal(),
			persist: s.tenure.persist, warn: func(err error) { s.warn("a fetch failed, and will be tried again", err) },
		}
		if s.options.EventTime != nil {
			r.idleAfter = s.options.IdleAfter
		}
		if s.options.FollowClock {
			r.repeat = min(r.idleAfter, time.Second)
		}
		r.room.Raise()
		s.readers = append(s.readers, r)
	}
	for _, r := range s.readers {
		r.all = s.readers
	}
	s.client = s.readers[0].client
	return nil
}

func (s *session[S]) closeClients() {
	if s.outbox != nil {
		s.closeOutlet()
	}
	for _, r := range s.readers {
		r.client.Close()
	}
}

// serve starts the session's helpers, and runs its loop.
func (s *session[S]) serve() error {
	s.committer = newCommitter(s.tenure.group, s.number, s.logger)
	// These come after the handler's own hooks, which may still emit, and before the sink's.
	s.store.AddHooks(cairn.Hooks{Cut: s.cutHook, Completed: s.committer.completed})
	if err := s.attachSink(); err != nil {
		return err
	}
	defer s.pacer.stop()

	ctx, stop := context.WithCancel(s.ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stop()
	from := s.progress.offsets()
	for _, r := range s.readers {
		helpers.Go(func() {
			if err := r.run(ctx, from[r.topic]); ctx.Err() == nil {
				s.fail(err)
			}
		})
	}
	helpers.Go(func() { s.committer.run(ctx) })
	helpers.Go(func() { s.watchOutput(ctx) })

	s.tenure.open.Store(s)
	s.tenure.trouble.Store(nil)
	s.logger.Info("the partition is open", "restore_time", s.store.Stats().RestoreTime)
	// Records that are sent at once must not overtake those of an earlier run.
	if s.direct != nil {
		if err := s.flush(s.ctx); err != nil {
			return err
		}
	}
	return s.loop()
}

// health is for any goroutine, once the session is serving.
func (s *session[S]) health() error {
	failures := []error{s.store.Health(), s.stalled.Load(), s.outbox.target.Health()}
	for _, r := range s.readers {
		failures = append(failures, r.trouble.Load())
	}
	return errors.Join(failures...)
}

func (s *session[S]) cutHook(trigger cairn.Trigger, _ bool) (wait func(context.Context) error, err error) {
	if err := s.cut(s.outbox.cut); err != nil {
		return nil, err
	}
	s.pacer.cut()
	if trigger.IsCheckpoint() {
		s.committer.expect(trigger.ID, s.progress.offsets())
	}
	if s.direct != nil {
		wait = s.direct.cut()
	}
	return wait, nil
}

// checkpointAndLeave finishes the store, which unlike a plain checkpoint also waits for its sinks.
func (s *session[S]) checkpointAndLeave() {
	err := s.flush(s.ctx)
	last := s.store.NextCut()
	if err == nil {
		err = s.store.Finish(s.ctx)
	}
	if err != nil {
		s.tenure.unsaved.Store(s.tenure.named(fmt.Errorf("the last checkpoint: %w", cmp.Or(s.publisher.Err(), err))))
		return
	}
	s.tenure.saved.Store(true)
	s.committer.completed(last)
	s.committer.commit(s.ctx)
}
