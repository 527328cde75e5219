package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/sys/mailbox"
)

const (
	// gapAfter is how long a fetch may bring nothing, although the topic goes on, before that is looked into.
	gapAfter = time.Second
	// fetchPause follows a fetch that a broker has failed.
	fetchPause = 250 * time.Millisecond
)

// reader fetches one topic's partition, with a client of its own so that it can wait while others go on.
// At most three fetches are in memory: one being handled, one waiting here, and one in the client.
type reader struct {
	client    *kgo.Client
	topic     string
	partition int32
	lane      int
	// all has the partition's readers, this one too, which share batches.
	all     []*reader
	batches chan<- batch
	// room is raised when the lane is empty.
	room mailbox.Signal
	// idleAfter is zero if nobody cares for idleness. Silence is reported again after every repeat, if that is not zero.
	idleAfter, repeat time.Duration
	// persist repeats a request until it succeeds or is refused, and warn reports a failed fetch.
	persist func(context.Context, func() error) error
	warn    func(error)

	// end is an offset that the topic is known to reach. Other readers raise it.
	end atomic.Int64
	// trouble is why fetching fails at present.
	trouble atomic.Error
	next    int64
	// heard is when a record or a gap was last found, and silence when to ask whether the topic is silent.
	heard, silence time.Time
}

// run returns only with an error.
func (r *reader) run(ctx context.Context, from kgo.EpochOffset) error {
	r.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{r.topic: {r.partition: kgo.NoResetOffset().At(from.Offset).WithEpoch(from.Epoch)}})
	r.next = from.Offset
	r.hear()
	for {
		records, err := r.poll(ctx)
		switch {
		case err != nil:
		case len(records) > 0:
			err = r.deliver(ctx, records)
		case r.next < r.end.Load():
			err = r.crossGap(ctx)
		case !r.silence.IsZero() && time.Now().After(r.silence):
			err = r.reportSilence(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (r *reader) hear() {
	if r.heard = time.Now(); r.idleAfter > 0 {
		r.silence = r.heard.Add(r.idleAfter)
	}
}

func (r *reader) isolation() int8 {
	isolation, _ := r.client.OptValue(kgo.FetchIsolationLevel).(int8)
	return isolation
}

func (r *reader) reaches(end int64) int64 {
	for known := r.end.Load(); end > known && !r.end.CompareAndSwap(known, end); {
		known = r.end.Load()
	}
	return end
}

func (r *reader) poll(ctx context.Context) (records []*kgo.Record, err error) {
	patience := gapAfter
	if !r.silence.IsZero() {
		patience = min(patience, max(time.Until(r.silence), 10*time.Millisecond))
	}
	wait, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	fetches := r.client.PollFetches(wait)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	var trouble error
	for _, failure := range fetches.Errors() {
		if failure.Topic == "" && wait.Err() != nil {
			continue
		}
		trouble = fmt.Errorf("read topic %q: %w", r.topic, failure.Err)
		_, cutBack := errors.AsType[*kgo.ErrDataLoss](trouble)
		switch {
		case errors.Is(trouble, kerr.UnknownServerError):
			// A broker answers so when a read from tiered storage fails. The client fetches again.
			r.warn(trouble)
		case cutBack || errors.Is(trouble, kerr.OffsetOutOfRange) || kerr.IsRetriable(failure.Err):
			return nil, fmt.Errorf("%w: %w", errInterrupted, trouble)
		default:
			return nil, trouble
		}
	}
	if r.trouble.Store(trouble); trouble != nil {
		select {
		case <-time.After(fetchPause):
		case <-ctx.Done():
		}
	}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if r.isolation() == readCommitted {
			r.reaches(p.LastStableOffset)
		} else {
			r.reaches(p.HighWatermark)
		}
	})
	return fetches.Records(), nil
}

// deliver first asks where the other topics end now. Whatever was written before these records is then waited for.
func (r *reader) deliver(ctx context.Context, records []*kgo.Record) error {
	r.next = records[len(records)-1].Offset + 1
	ends := make([]int64, len(r.all))
	for i, other := range r.all {
		if other == r {
			ends[i] = r.end.Load()
			continue
		}
		err := r.persist(ctx, func() error {
			end, err := listOffset(ctx, r.client, other.topic, r.partition, logEnd, r.isolation())
			ends[i] = other.reaches(end)
			return err
		})
		if err != nil {
			return err
		}
	}
	defer r.hear()
	return r.send(ctx, batch{records: records, ends: ends})
}

// crossGap passes over offsets that hold no record, as after compaction. The client does so without a word.
func (r *reader) crossGap(ctx context.Context) error {
	if time.Since(r.heard) < gapAfter {
		return nil
	}
	// A broker answers a connection's requests in turn, and the client's own fetch may be waiting there.
	fetchWait, _ := r.client.OptValue(kgo.FetchMaxWait).(time.Duration)
	asking, cancel := context.WithTimeout(ctx, fetchWait+gapAfter)
	defer cancel()
	defer func() { r.heard = time.Now() }()
	// A failure is one for the client's own fetch to report.
	if next, err := gapEnd(asking, r.client, r.topic, r.partition, r.next, r.isolation()); err == nil && next > r.next {
		r.next = next
		return r.send(ctx, batch{})
	}
	return nil
}

// reportSilence calls a topic silent only if its broker says that there is nothing
// more to read. One that is merely slow or unreachable keeps holding the watermark.
func (r *reader) reportSilence(ctx context.Context) error {
	asking, cancel := context.WithTimeout(ctx, time.Second)
	end, err := listOffset(asking, r.client, r.topic, r.partition, logEnd, r.isolation())
	cancel()
	r.silence = time.Now().Add(min(r.idleAfter, time.Second))
	if err == nil && r.next >= r.reaches(end) {
		if r.silence = time.Now().Add(r.repeat); r.repeat == 0 {
			r.silence = time.Time{}
		}
		return r.send(ctx, batch{silent: true})
	}
	return nil
}

func (r *reader) send(ctx context.Context, b batch) error {
	b.lane, b.next = r.lane, r.next
	select {
	case <-r.room:
		r.batches <- b // it has a place for each reader
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
