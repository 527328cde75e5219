// Package publish is the sink target that writes emitted records to Kafka, exactly once.
//
// No transaction stays open across a checkpoint, since a broker would abort it in
// the end. The records wait in the checkpoint. Once that has completed, they are
// published in one transaction with a marker, which tells whoever restores the
// checkpoint that they are out.
package publish

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/atomic"
	"golang.org/x/sync/semaphore"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/sink"
)

// Config describes a target. All fields are required.
type Config struct {
	Origin Origin
	// NewClient returns a client with the user's options, and then the given ones.
	NewClient func(...kgo.Opt) (*kgo.Client, error)
	// Refused hears of a result that Kafka will not take. It is dropped if that returns nil.
	Refused func(*Result, error) error
	// Unconfirmed decides on records that may have been published already.
	Unconfirmed func([]*kgo.Record) (send bool, err error)
	// Timeout at first limits one try at a transaction, so that brokers which do not answer are reported.
	Timeout time.Duration
	// Fail hears of a refusal that no checkpoint with output can get past.
	Fail func(error)
}

// Target publishes one partition's output, for the life of one store. It makes no
// request until there is output. Any goroutine may call it.
type Target struct {
	config Config
	// entered says that the marker has the store's own stream. If not, first is its earliest output since.
	entered atomic.Bool
	first   atomic.Pointer[sink.Instant]
	// trouble is why the stream cannot be entered at present.
	trouble atomic.Error

	// turn guards the rest.
	turn     *semaphore.Weighted
	protocol *protocol
	// own is nil at first, and after any failure.
	own *producer
	// written is when the marker was last read or written. It is zero if it is not in use.
	written time.Time
	// burst is the sieve's, which holds for later commits too.
	burst int
	// timeout is Config.Timeout, or more while commits need that.
	timeout time.Duration
	// unfinished is the commit that failed last, if it has not succeeded since.
	unfinished *publication
}

// New returns a target, which must be closed after its store.
func New(config Config) *Target {
	return &Target{config: config, turn: semaphore.NewWeighted(1), timeout: config.Timeout}
}

// Sink returns the configuration for the target's writer and committer.
func (t *Target) Sink(policy sink.Policy) sink.Config[Parcel] {
	return sink.Config[Parcel]{
		Name: "cairn.kafka", Codec: ParcelCodec, Policy: policy, Commit: t.commit,
		Flush: func(*sink.Writer[Parcel]) (func(context.Context) error, error) { return t.enter, nil },
	}
}

// Add hands a parcel to the target's writer, which copies it.
func (t *Target) Add(writer *sink.Writer[Parcel], parcel Parcel) error {
	if !t.entered.Load() {
		t.first.CompareAndSwap(nil, new(writer.Instant()))
	}
	parcel.Origin = t.config.Origin
	return writer.Add(parcel)
}

// Close frees the producer.
func (t *Target) Close() {
	_ = t.inTurn(context.Background(), func() error {
		t.discard()
		return nil
	})
}

// inTurn runs a step that uses the producer, and discards that if the step fails.
func (t *Target) inTurn(ctx context.Context, step func() error) error {
	if err := t.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.turn.Release(1)
	err := step()
	if err != nil {
		t.discard()
	}
	if errors.Is(err, kerr.InvalidTransactionTimeout) && t.timeout > t.config.Timeout {
		t.timeout = t.config.Timeout
		return errors.New("the brokers allow no transaction as long as these records need: " + err.Error()) // not wrapped, so that it is tried again
	}
	if forbidden(err) {
		return backoff.Permanent(err)
	}
	return err
}

// forbidden reports whether err is an answer that a new producer would get too.
func forbidden(err error) bool {
	return errors.Is(err, cairn.ErrNewerFormat) || slices.ContainsFunc([]error{
		kerr.TransactionalIDAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed,
		kerr.InvalidTransactionTimeout, kerr.OffsetMetadataTooLarge, kerr.UnsupportedVersion, kerr.UnsupportedForMessageFormat,
	}, func(refusal error) bool { return errors.Is(err, refusal) })
}

func (t *Target) discard() {
	t.entered.Store(false)
	if t.own != nil {
		t.own.Close()
		t.own = nil
	}
}

func (t *Target) newProducer(ctx context.Context, origin Origin) (*producer, error) {
	if t.protocol == nil {
		client, err := t.config.NewClient()
		if err != nil {
			return nil, err
		}
		defer client.Close()
		if t.protocol, err = negotiate(ctx, client); err != nil {
			return nil, err
		}
	}
	client, err := t.config.NewClient(kgo.TransactionalID(origin.transactionalID()), kgo.TransactionTimeout(t.timeout), kgo.MaxVersions(t.protocol.versions))
	if err != nil {
		return nil, err
	}
	return &producer{Client: client, origin: origin, implicit: t.protocol.implicit}, nil
}

func (t *Target) connect(ctx context.Context) (err error) {
	if t.own != nil {
		return nil
	}
	if t.own, err = t.newProducer(ctx, t.config.Origin); err != nil {
		return err
	}
	return t.own.takeOver(ctx)
}

// enter holds a cut back until the marker has the stream of its output. So if a
// restore finds none, the marker is lost, and that is never taken for "not published".
func (t *Target) enter(ctx context.Context) error {
	if t.first.Load() == nil {
		return nil
	}
	var last error
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		ctx, cancel := context.WithTimeout(ctx, t.config.Timeout)
		defer cancel()
		if last = t.inTurn(ctx, func() error { return t.enterOnce(ctx) }); last != nil {
			last = fmt.Errorf("prepare to publish emitted records: %w", last)
		}
		t.trouble.Store(last)
		return struct{}{}, last
	}, backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, MaxInterval: 5 * time.Second, Multiplier: 2}), backoff.WithMaxElapsedTime(0))
	if forbidden(err) {
		t.config.Fail(last)
	}
	return last
}

// Health returns why checkpoints with output are held back. A committer reports its own failures.
func (t *Target) Health() error { return t.trouble.Load() }

func (t *Target) enterOnce(ctx context.Context) error {
	first := t.first.Load()
	if first == nil {
		return nil
	}
	if err := t.connect(ctx); err != nil {
		return err
	}
	if t.own.marker.find(first.Stream) >= 0 {
		t.entered.Store(true)
	} else if err := t.mark(ctx, t.own.marker.entering(*first)); err != nil {
		return err
	}
	t.first.Store(nil)
	return nil
}

// mark writes the marker in a transaction of its own.
func (t *Target) mark(ctx context.Context, next marker) error {
	defer t.discard()
	t.written = time.Now()
	return t.own.commit(ctx, next, false)
}

// Refresh writes the marker again, if it is in use and older than age. Brokers forget one that is left alone.
func (t *Target) Refresh(ctx context.Context, age time.Duration) error {
	return t.inTurn(ctx, func() error {
		if t.written.IsZero() || time.Since(t.written) < age {
			return nil
		}
		if err := t.connect(ctx); err != nil {
			return err
		}
		return t.mark(ctx, t.own.marker)
	})
}
