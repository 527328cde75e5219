package publish

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/sink"
)

// longestTry is within the sink's limit on a commit.
const longestTry = 4 * time.Minute

// errNarrowed means that a try has failed, and the sieve knows more for the next.
var errNarrowed = errors.New("a record was refused")

// spaces would otherwise be the larger part of a commit's garbage.
var spaces = sync.Pool{New: func() any { return new(unpacked) }}

// publication is one commit, over the transactions that it takes.
type publication struct {
	*Target
	sink.Commit[Parcel]
	sieve *sieve
	// dropped has the numbers of the refused records that Config.Refused has let go.
	dropped map[int]bool
	// resend says that Config.Unconfirmed has asked for the records to be sent.
	resend bool
}

func (t *Target) commit(ctx context.Context, commit sink.Commit[Parcel]) error {
	return t.inTurn(ctx, func() error {
		// What the sieve has learnt outlasts a failure, or it might never finish.
		if t.unfinished == nil || t.unfinished.Identity != commit.Identity {
			t.unfinished = &publication{Target: t, Commit: commit, sieve: newSieve(t.burst), dropped: map[int]bool{}}
		}
		for p := t.unfinished; ; {
			if err := p.try(ctx); err == nil {
				t.unfinished = nil
				return nil
			} else if !errors.Is(err, errNarrowed) {
				return err
			}
			t.discard()
			// Spans that had to shrink for one large record say nothing about the topic's limit.
			if t.burst = p.sieve.burst; len(p.sieve.records) > 0 {
				t.burst = 0
			}
		}
	})
}

func (p *publication) try(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	if origin := p.Results[0].Origin; origin != p.config.Origin {
		if known, err := p.tryAs(ctx, origin); known || err != nil {
			return err
		}
	}
	if err := p.connect(ctx); err != nil {
		return err
	}
	p.written = time.Now()
	switch p.own.marker.fate(p.Instant) {
	case published:
		return nil
	case unknown:
		if err := p.resolveDoubt(); err != nil || !p.resend {
			return backoff.Permanent(err)
		}
	case unpublished:
	}
	sent, err := p.publish(ctx, p.own)
	if sent == 0 {
		p.discard()
	}
	// Under a quota, a commit that needs longer would otherwise begin again for ever.
	if err == nil {
		p.timeout = max(p.config.Timeout, min(p.timeout, 2*time.Since(p.written)))
	} else if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		p.timeout = max(p.timeout, min(2*p.timeout, longestTry))
	}
	return err
}

// tryAs settles the output of another group, whose savepoint this one started from. That group
// may be running, so it is fenced only if it has yet to publish. known is false if its marker cannot tell.
func (p *publication) tryAs(ctx context.Context, origin Origin) (known bool, err error) {
	other, err := p.newProducer(ctx, origin)
	if err != nil {
		return false, err
	}
	defer other.Close()
	if err = other.readMarker(ctx, false); errors.Is(err, kerr.GroupAuthorizationFailed) || errors.Is(err, kerr.TopicAuthorizationFailed) {
		return false, nil
	} else if err == nil && other.marker.fate(p.Instant) == unpublished {
		err = other.takeOver(ctx)
	}
	if err != nil {
		return false, err
	}
	fate := other.marker.fate(p.Instant)
	if fate == unpublished {
		_, err = p.publish(ctx, other)
	}
	return fate != unknown, err
}

func (p *publication) resolveDoubt() (err error) {
	if p.resend {
		return nil
	}
	var records []*kgo.Record
	for _, parcel := range p.Results {
		results, err := parcel.unpack(new(unpacked))
		if err != nil {
			return err
		}
		for i := range results {
			records = append(records, &results[i].Record)
		}
	}
	if p.resend, err = p.config.Unconfirmed(records); err != nil {
		return fmt.Errorf("group %q has no marker for %d emitted records, so they may or may not have been published: %w",
			p.Results[0].Origin.markerGroup(), len(records), err)
	}
	return nil
}

// publish is one transaction. If it sends no record, the producer is of no more use.
func (p *publication) publish(ctx context.Context, producer *producer) (sent int, err error) {
	if err := producer.BeginTransaction(); err != nil {
		return 0, err
	}
	if sent, err = p.send(ctx, producer); err != nil {
		return sent, err
	}
	return sent, producer.commit(ctx, producer.marker.publishing(p.Instant), sent > 0)
}

func (p *publication) send(ctx context.Context, producer *producer) (sent int, err error) {
	type failure struct {
		topic string
		err   error
	}
	var failed atomic.Pointer[failure]
	// Flush does not wait to hear of a record that the client itself has refused.
	var unanswered sync.WaitGroup
	promise := func(record *kgo.Record, err error) {
		if err != nil {
			failed.CompareAndSwap(nil, &failure{record.Topic, err})
		}
		unanswered.Done()
	}
	var current span
	flush := func() error {
		if err := producer.Flush(ctx); err != nil {
			return fmt.Errorf("wait for the brokers to take emitted records: %w", err)
		}
		unanswered.Wait()
		switch first := failed.Load(); {
		case first == nil:
			p.sieve.pass(current)
			current = span{}
			return nil
		case p.sieve.learn(current, first.topic, first.err):
			return errNarrowed
		default:
			return fmt.Errorf("emit a record to topic %q: %w", first.topic, first.err)
		}
	}

	number := 0
	var used []*unpacked
	for _, parcel := range p.Results {
		space := spaces.Get().(*unpacked)
		results, err := parcel.unpack(space)
		if err != nil {
			return sent, backoff.Permanent(err)
		}
		used = append(used, space)
		for i := range results {
			result, size := &results[i], Size(&results[i].Record)
			number++
			if failed.Load() != nil || p.sieve.ends(current, number, size) {
				err = flush()
			}
			if refusal := p.sieve.refusal(number, result.Topic); refusal != nil && err == nil {
				err = p.drop(number, result, refusal)
			}
			if err != nil {
				return sent, err
			}
			if !p.dropped[number] {
				current.add(number, size, result.Timestamp)
				unanswered.Add(1)
				producer.Produce(ctx, &result.Record, promise)
				sent++
			}
		}
	}
	// After a failure the producer may still have some of the records, and Config.Refused may have kept one.
	if err = flush(); err == nil && len(p.dropped) == 0 {
		for _, space := range used {
			spaces.Put(space)
		}
	}
	return sent, err
}

func (p *publication) drop(number int, result *Result, refusal error) error {
	if !p.dropped[number] {
		if err := p.config.Refused(result, refusal); err != nil {
			return backoff.Permanent(err)
		}
		p.dropped[number] = true
	}
	return nil
}
