package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/kafka/internal/publish"
	"github.com/cairn-state/cairn/sink"
)

// markerAge is well below any offsets.retention.minutes in use, whose default is 7 days.
const markerAge = 30 * time.Minute

// openOutlet sets up the way from Emit to Kafka, which closeOutlet takes down.
func (s *session[S]) openOutlet() (out outlet, err error) {
	limits := newSizeLimits(s.client)
	partitioner, _ := s.client.OptValue(kgo.RecordPartitioner).(kgo.Partitioner)
	timeout, _ := s.client.OptValue(kgo.TransactionTimeout).(time.Duration)
	newProducer := func(required ...kgo.Opt) (*kgo.Client, error) {
		return s.options.newLastingClient(append(required,
			kgo.ProducerBatchMaxBytesFn(limits.forBatch), kgo.RecordPartitioner(rekeyPartitioner{partitioner, s.options.RekeyTo}))...)
	}
	// Even with AtLeastOnce, the checkpoint may hold output of an earlier run.
	s.outbox = &outbox{store: s.store, gauge: rawstate.Of(s.store).Output(), overflow: &s.progress.stored.Overflow, target: publish.New(publish.Config{
		Origin:    publish.Origin{Group: s.options.Group, Topic: s.options.Topics[0], Partition: s.number},
		NewClient: newProducer, Refused: s.refused, Unconfirmed: s.unconfirmed, Fail: s.fail, Timeout: timeout,
	})}
	out.defaultTopic, _ = s.client.OptValue(kgo.DefaultProduceTopic).(string)
	out.maxSize = func(topic string) int { return limits.of(s.ctx, s.client, topic) }
	out.outbox = s.outbox
	if s.options.AtLeastOnce {
		client, err := newProducer()
		if err != nil {
			return out, err
		}
		s.direct = newDirect(s.ctx, s.fail, client)
		out.atOnce = s.direct.send
	}
	return out, nil
}

func (s *session[S]) closeOutlet() {
	s.outbox.target.Close()
	if s.direct != nil {
		s.direct.client.Close()
	}
}

// attachSink waits for unreachable brokers for as long as it takes. Their refusals end the committer at once.
func (s *session[S]) attachSink() (err error) {
	config := s.outbox.target.Sink(sink.Policy{GiveUpAfter: math.MaxInt64, Logger: s.logger})
	if s.outbox.writer, err = sink.NewWriter(s.store, config); err != nil {
		return err
	}
	writer := s.outbox.writer
	s.publisher, err = sink.NewCommitter(s.store, config, func(_ context.Context, _ int, request sink.Request) (sink.Report, error) {
		return writer.Answer(request)
	})
	return err
}

// watchOutput ends the session if publishing fails for good, and keeps the marker from expiring.
func (s *session[S]) watchOutput(ctx context.Context) {
	ticker := time.NewTicker(markerAge)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.publisher.Done():
			s.fail(s.publisher.Err())
			return
		case <-ticker.C:
			limited, cancel := context.WithTimeout(ctx, time.Minute)
			if err := s.outbox.target.Refresh(limited, markerAge); ctx.Err() == nil {
				s.warn("the marker of published output was not refreshed", err)
			}
			cancel()
		}
	}
}

func (s *session[S]) refused(result *publish.Result, cause error) error {
	err := newResultError(new(result.Record), result.Cause, cause)
	if !s.passOver(err) {
		return fmt.Errorf("%w; it is in a checkpoint, so make Kafka take it, or let Options.PassOver drop it", err)
	}
	return nil
}

func (s *session[S]) unconfirmed(records []*kgo.Record) (send bool, err error) {
	if s.options.OnUnconfirmed == nil {
		return false, fmt.Errorf("%w; Options.OnUnconfirmed can send or drop them", sink.ErrUnknownOutcome)
	}
	err = guard(func() (err error) {
		send, err = s.options.OnUnconfirmed(records)
		return err
	})
	if err == nil {
		s.logger.Warn("emitted records may have been published already, and OnUnconfirmed has decided", "records", len(records), "send", send)
	}
	return send, err
}

// uncutOutput returns the bytes that wait for a cut, in any sink of the store.
func (s *session[S]) uncutOutput() int {
	bytes := s.outbox.waiting() + s.outbox.gauge.Uncut
	if s.partition.announcer.owes() {
		bytes++
	}
	return bytes
}

// pace takes a checkpoint if output has waited long enough or grown large enough, once that of the
// last one is committed. It reports whether so much is waiting that the input must be held back.
func (s *session[S]) pace() (full bool, err error) {
	uncut, held := s.uncutOutput(), s.outbox.gauge.Held.Load()
	if uncut > 0 && held == 0 && (uncut >= cutBytes || s.pacer.ripe(s.options.OutputEvery)) {
		if _, err := s.store.Checkpoint(s.ctx); err != nil {
			return true, s.cutFailed(err)
		}
		uncut, held = s.uncutOutput(), s.outbox.gauge.Held.Load()
	}
	return uncut >= cutBytes || held >= sinkBytes, nil
}

// cutFailed leaves a cut that could not be taken to the next periodic one, unless the store has had enough.
func (s *session[S]) cutFailed(err error) error {
	s.pacer.cut()
	s.pacer.ripe(s.options.OutputEvery)
	s.warn("a checkpoint for waiting output failed", err)
	return errors.Join(s.store.Err(), s.outbox.broken)
}

// flush returns once all emitted records are published. A cut after it holds none,
// so restoring that one depends on no marker, however much later it is.
func (s *session[S]) flush(ctx context.Context) error {
	for pending := s.uncutOutput() > 0 || s.outbox.gauge.Held.Load() > 0; pending; pending = s.outbox.waiting() > 0 {
		checkpoint, err := s.store.Checkpoint(ctx)
		if err == nil {
			err = s.publisher.Drain(ctx, checkpoint)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
