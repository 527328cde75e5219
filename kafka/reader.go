package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// batch is the records of one poll, or else the news that a topic has fallen silent.
type batch struct {
	records []*kgo.Record
	silent  string
}

// reader fetches one partition of all the topics. It waits until each batch is
// taken, so at most three fetches of a topic are in memory: one being handled, one
// waiting here, and one in the client.
type reader struct {
	client    *kgo.Client
	partition int32
	batches   chan batch
	// idleAfter is zero if nobody cares for idleness.
	idleAfter time.Duration
	topics    map[string]*reading
}

type reading struct {
	next int64
	// check is when to ask whether the topic is idle.
	check time.Time
}

func newReader(client *kgo.Client, partition int32, from offsets, options *Options) *reader {
	r := &reader{client: client, partition: partition, batches: make(chan batch), topics: map[string]*reading{}}
	if options.EventTime != nil && len(from) > 1 {
		r.idleAfter = options.IdleAfter
	}
	starts := map[string]map[int32]kgo.Offset{}
	for topic, at := range from {
		r.topics[topic] = &reading{next: at.Offset, check: time.Now().Add(r.idleAfter)}
		starts[topic] = map[int32]kgo.Offset{partition: kgo.NoResetOffset().At(at.Offset).WithEpoch(at.Epoch)}
	}
	client.AddConsumePartitions(starts)
	return r
}

// run returns only with an error.
func (r *reader) run(ctx context.Context) error {
	for {
		records, err := r.poll(ctx)
		if err == nil && len(records) > 0 {
			err = r.send(ctx, batch{records: records})
		}
		if err == nil && r.idleAfter > 0 {
			err = r.reportSilence(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (r *reader) poll(ctx context.Context) ([]*kgo.Record, error) {
	wait := ctx
	if r.idleAfter > 0 {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, max(r.idleAfter/4, 10*time.Millisecond))
		defer cancel()
	}
	fetches := r.client.PollFetches(wait)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for _, failure := range fetches.Errors() {
		if failure.Topic == "" && wait.Err() != nil {
			continue
		}
		err := fmt.Errorf("read topic %q: %w", failure.Topic, failure.Err)
		_, cutBack := errors.AsType[*kgo.ErrDataLoss](err)
		if cutBack || errors.Is(err, kerr.OffsetOutOfRange) || kerr.IsRetriable(failure.Err) {
			return nil, fmt.Errorf("%w: %w", errInterrupted, err)
		}
		return nil, err
	}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if len(p.Records) > 0 {
			*r.topics[p.Topic] = reading{next: p.Records[len(p.Records)-1].Offset + 1, check: time.Now().Add(r.idleAfter)}
		}
	})
	return fetches.Records(), nil
}

// reportSilence calls a topic idle only if its broker says that there is nothing
// more to read. One that is merely slow or unreachable keeps holding the watermark.
func (r *reader) reportSilence(ctx context.Context) error {
	isolation, _ := r.client.OptValue(kgo.FetchIsolationLevel).(int8)
	for topic, at := range r.topics {
		if time.Now().Before(at.check) {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, time.Second)
		end, err := listOffset(asking, r.client, topic, r.partition, logEnd, isolation)
		cancel()
		at.check = time.Now().Add(r.idleAfter)
		if err == nil && at.next >= end {
			if err := r.send(ctx, batch{silent: topic}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) send(ctx context.Context, b batch) error {
	select {
	case r.batches <- b:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
