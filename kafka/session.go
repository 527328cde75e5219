package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/state"
)

// session is one opening of a partition's store. It all belongs to the tenure's goroutine.
type session[S any] struct {
	*tenure[S]
	options *Options
	handler *Handler[S]
	// ctx ends with the tenure's life, or with a failure in the background as its cause.
	ctx  context.Context
	fail context.CancelCauseFunc

	store     *cairn.Store
	client    *kgo.Client
	state     S
	progress  *progress
	outbox    *outbox
	committer *committer

	// handling is set while the handler may have left half a record in the state.
	handling bool
	// ended, once set by a call, ends the session.
	ended error
}

// runSession returns nil once the partition has been given up.
func runSession[S any](t *tenure[S]) (err error) {
	s := &session[S]{tenure: t, options: &t.runner.options, handler: &t.runner.handler}
	s.ctx, s.fail = context.WithCancelCause(t.life)
	defer s.fail(nil)

	// Opening fences whoever has the location, so ask first; it can take long, so ask again.
	if err := t.confirm(); err != nil {
		return err
	}
	if s.store, err = s.openStore(); err != nil {
		return err
	}
	defer func() {
		t.store.Store(nil)
		s.warn("closing the store failed", s.store.Close())
	}()
	if err := t.confirm(); err != nil {
		return err
	}
	if s.client, err = s.options.newLastingClient(kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.KeepControlRecords()); err != nil {
		return err
	}
	defer s.client.Close()
	if err := s.resume(); err != nil {
		return err
	}

	s.outbox = newOutbox(s.ctx, s.fail, s.client)
	if s.state, err = s.handler.Open(s.ctx, &Partition{number: t.number, store: s.store, outbox: s.outbox}); err != nil {
		return fmt.Errorf("open the handler: %w", err)
	}
	if s.handler.Close != nil {
		defer func() {
			if closeErr := s.handler.Close(s.ctx, s.state); err == nil && closeErr != nil {
				err = fmt.Errorf("close the handler: %w", closeErr)
			}
		}()
	}
	if err = s.serve(); err != nil {
		// The handler may have seen only a symptom.
		if cause := cmp.Or(context.Cause(s.ctx), s.store.Err()); cause != nil && !errors.Is(err, cause) {
			err = errors.Join(cause, err)
		}
		s.fail(err)
	}
	return err
}

func (s *session[S]) warn(what string, err error) {
	if err != nil {
		s.logger.Warn(what, "error", err)
	}
}

func (s *session[S]) openStore() (store *cairn.Store, err error) {
	options := s.options.Store
	options.Location, options.Logger = "", s.logger
	if options.Storage, err = partitionOf(s.runner.root, s.number); err != nil {
		return nil, err
	}
	if savepoint := options.Start.Savepoint; savepoint != nil {
		if options.Start.Savepoint, err = partitionOf(savepoint, s.number); err != nil {
			return nil, err
		}
	}
	return cairn.Open(s.ctx, options)
}

// resume finds where each input goes on, and checks that its topic still has that offset.
func (s *session[S]) resume() (err error) {
	if s.progress, err = loadProgress(s.store, s.runner.PartitionCount(), s.options.Topics); err != nil {
		return err
	}
	for _, topic := range s.options.Topics {
		var lost *OffsetLostError
		err := s.persist(func() error {
			ids, err := s.runner.topicIDs(s.ctx, s.client)
			if err == nil {
				lost, err = s.progress.locate(s.ctx, s.client, topic, ids[topic], s.number)
			}
			return err
		})
		if err == nil && lost != nil {
			err = s.acceptLoss(lost)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *session[S]) acceptLoss(lost *OffsetLostError) error {
	if s.options.OnOffsetLost == nil {
		return lost
	}
	offset, err := s.options.OnOffsetLost(lost)
	if err != nil {
		return err
	}
	if offset < lost.Start || offset > lost.End {
		return fmt.Errorf("OnOffsetLost chose offset %d, which is not from %d to %d: %w", offset, lost.Start, lost.End, lost)
	}
	s.logger.Warn("records are lost, and OnOffsetLost has accepted that", "topic", lost.Topic, "needed", lost.Offset, "resuming", offset)
	s.progress.inputs[lost.Topic].seek(offset)
	return nil
}

// serve starts the session's helpers, and runs its loop.
func (s *session[S]) serve() error {
	s.committer = newCommitter(s.group, s.number, s.logger)
	// These come after the handler's own hooks, which may still emit.
	s.store.AddHooks(cairn.Hooks{Cut: s.cut, Completed: s.committer.completed})

	ctx, stop := context.WithCancel(s.ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stop()
	reader := newReader(s.client, s.number, s.progress.offsets(), s.options)
	helpers.Go(func() {
		if err := reader.run(ctx); ctx.Err() == nil {
			s.fail(err)
		}
	})
	helpers.Go(func() { s.committer.run(ctx) })

	s.tenure.store.Store(s.store)
	s.trouble.Store(nil)
	s.logger.Info("the partition is open", "restore_time", s.store.Stats().RestoreTime)
	return s.loop(reader.batches)
}

func (s *session[S]) loop(batches <-chan batch) error {
	always := make(chan struct{})
	close(always)
	var current batch
	// Processing timers may have come due while nobody had the partition.
	for s.ended = s.runDue(); s.ended == nil; {
		// A select chooses at random, and nothing may be handled or cut after a loss.
		if s.ctx.Err() != nil {
			return context.Cause(s.ctx)
		}
		// Exactly one of these is ready to be chosen, so a batch never keeps the rest waiting.
		more, next := always, batches
		if len(current.records) > 0 {
			next = nil
		} else {
			more = nil
		}
		select {
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		case <-s.leaving:
			if err := context.Cause(s.ctx); err != nil {
				return err
			}
			s.checkpointAndLeave()
			return nil
		case <-s.store.Due():
			s.ended = s.runDue()
		case call := <-s.calls:
			call(s)
			s.ended = cmp.Or(s.ended, s.store.Err())
		case current = <-next:
			if current.silent != "" {
				s.progress.inputs[current.silent].idle = true
				s.ended = s.advanceWatermark()
			}
		case <-more:
			s.ended = s.handle(current.records[0])
			current.records = current.records[1:]
		}
	}
	if s.stopped.Load() {
		s.committer.commit(s.ctx)
	}
	return s.ended
}

func (s *session[S]) handle(record *kgo.Record) error {
	// The handler may change the record, or emit it.
	topic, offset, epoch := record.Topic, record.Offset, record.LeaderEpoch
	in := s.progress.inputs[topic]
	// A transaction's marker takes an offset, but is nobody's record.
	if !record.Attrs.IsControl() {
		if s.options.EventTime != nil {
			in.observe(s.options.EventTime(record))
		}
		s.handling = true
		if err := s.handler.Record(s.ctx, s.state, record); err != nil {
			return fmt.Errorf("topic %q, offset %d: %w", topic, offset, err)
		}
		s.handling = false
	}
	in.Next, in.Epoch = offset+1, epoch
	return s.advanceWatermark()
}

func (s *session[S]) advanceWatermark() error {
	if s.options.EventTime == nil {
		return nil
	}
	watermark, known := s.progress.watermark(s.options.Lateness)
	if !known {
		return nil
	}
	if err := s.fire(s.handler.EventTimers, watermark); err != nil {
		return err
	}
	return state.AdvanceWatermark(s.store, watermark)
}

func (s *session[S]) runDue() error {
	// A cut that fails has been counted and logged; the store says when it has had enough.
	if triggers, err := s.store.RunDue(); err != nil && (len(triggers) == 0 || s.store.Err() != nil) {
		return err
	}
	return s.fire(s.handler.ProcessingTimers, s.options.Store.Clock().UnixMilli())
}

func (s *session[S]) fire(timers func(context.Context, S, int64) error, to int64) error {
	if timers == nil {
		return nil
	}
	s.handling = true
	if err := timers(s.ctx, s.state, to); err != nil {
		return fmt.Errorf("timers up to %d: %w", to, err)
	}
	s.handling = false
	return nil
}

// cut puts the offsets into the cut, and holds it until all that was emitted before it is acknowledged.
func (s *session[S]) cut(trigger cairn.Trigger, _ bool) (func(context.Context) error, error) {
	if s.handling {
		return nil, errMidRecord
	}
	if trigger.IsCheckpoint() {
		s.committer.expect(trigger.ID, s.progress.offsets())
	}
	return s.outbox.cut(), s.progress.save()
}

// checkpointAndLeave finishes the store, which unlike a plain checkpoint also waits for its sinks.
func (s *session[S]) checkpointAndLeave() {
	last := s.store.NextCut()
	if err := s.store.Finish(s.ctx); err != nil {
		s.unsaved.Store(s.named(fmt.Errorf("the last checkpoint: %w", err)))
		return
	}
	s.saved.Store(true)
	s.committer.completed(last)
	s.committer.commit(s.ctx)
}
