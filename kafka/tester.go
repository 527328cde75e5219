package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/kafka/internal/publish"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

// Tester runs a handler on one partition with no broker, with state in memory and a
// clock of its own. It orders records, derives watermarks and fires timers with the
// runner's own code. One goroutine may use it. After an error, only Close may be called.
type Tester[S any] struct {
	ctx     context.Context
	options Options
	handler Handler[S]
	now     time.Time
	// heard is when each topic last had a record.
	heard []time.Time

	*processor[S]
	emitted []*kgo.Record
}

// NewTester opens a handler with its clock at now. Of the options it needs only
// Topics, and ignores those that concern brokers, storage and passing over records.
func NewTester[S any](ctx context.Context, options Options, handler Handler[S], now time.Time) (*Tester[S], error) {
	if err := handler.validate(options); err != nil {
		return nil, err
	}
	t := &Tester[S]{ctx: ctx, handler: handler, now: now}
	options.Store = cairn.Options{
		Storage: storage.NewMemory(), Delegate: memory.New(), Resources: options.Store.Resources, Logger: options.Store.Logger,
		Clock: func() time.Time { return t.now },
	}
	t.options = options.withDefaults()
	t.options.Store.Checkpoints.Every = 0
	if err := t.start(); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Tester[S]) start() (err error) {
	out, err := t.outlet()
	if err != nil {
		return err
	}
	p := &processor[S]{ctx: t.ctx, options: &t.options, handler: &t.handler, logger: t.options.Store.Logger, counters: new(counters), pause: t.ctx.Err}
	if p.store, err = cairn.Open(t.ctx, t.options.Store); err != nil {
		return err
	}
	if p.progress, err = loadProgress(p.store, 1, t.options.Topics); err == nil {
		for _, topic := range t.options.Topics {
			p.progress.inputs[topic] = cmp.Or(p.progress.inputs[topic], &input{Epoch: noEpoch})
		}
		err = p.open(0, 0, out)
	}
	if err != nil {
		return errors.Join(err, p.store.Close())
	}
	p.store.AddHooks(cairn.Hooks{Cut: func(cairn.Trigger, bool) (func(context.Context) error, error) {
		return nil, p.cut(func() error { return nil })
	}})
	t.processor, t.heard = p, slices.Repeat([]time.Time{t.now}, len(p.lanes))
	return nil
}

// outlet has the limits of the client options. The client that tells them is given no work, so it contacts nothing.
func (t *Tester[S]) outlet() (out outlet, err error) {
	client, err := kgo.NewClient(slices.Concat(defaultClientOptions(), t.options.Client, []kgo.Opt{kgo.DisableClientMetrics()})...)
	if err != nil {
		return out, err
	}
	defer client.Close()
	limits := newSizeLimits(client)
	out.defaultTopic, _ = client.OptValue(kgo.DefaultProduceTopic).(string)
	out.maxSize = func(topic string) int { return int(limits.ofClient(topic)) }
	out.atOnce = func(record *kgo.Record, _ publish.Cause) error {
		t.emitted = append(t.emitted, record)
		return nil
	}
	return out, nil
}

// Send handles records as a backlog: each topic's in the given order, and the topics merged by time.
// It returns what has been emitted. A record's topic defaults to the first, and its timestamp to the clock.
func (t *Tester[S]) Send(records ...*kgo.Record) (emitted []*kgo.Record, err error) {
	batches := make([]batch, len(t.lanes))
	for _, given := range records {
		if given == nil {
			return nil, errors.New("a record is nil")
		}
		record := *given
		record.Topic = cmp.Or(record.Topic, t.options.Topics[0])
		lane := slices.Index(t.options.Topics, record.Topic)
		if lane < 0 {
			return nil, fmt.Errorf("topic %q is not among Options.Topics", record.Topic)
		}
		record.Timestamp, record.Partition = cmp.Or(record.Timestamp, t.now), 0
		record.Offset = t.lanes[lane].input.Next + int64(len(batches[lane].records))
		batches[lane].records = append(batches[lane].records, &record)
	}
	for lane, b := range batches {
		if b.lane = lane; len(b.records) > 0 {
			t.heard[lane] = t.now
			t.receive(b)
		}
	}
	return t.run()
}

// Advance moves the clock on, during which the topics are silent, and returns what has been emitted.
func (t *Tester[S]) Advance(by time.Duration) (emitted []*kgo.Record, err error) {
	if by < 0 {
		return nil, errors.New("the clock cannot go back")
	}
	// A runner would notice each topic's silence on the way.
	stops := []time.Time{t.now.Add(by)}
	for _, heard := range t.heard {
		if silent := heard.Add(t.options.IdleAfter); silent.After(t.now) && silent.Before(stops[0]) {
			stops = append(stops, silent)
		}
	}
	slices.SortFunc(stops, time.Time.Compare)
	for _, t.now = range stops {
		for lane, heard := range t.heard {
			if t.now.Sub(heard) >= t.options.IdleAfter {
				t.receive(batch{lane: lane, silent: true})
			}
		}
		more, err := t.run()
		if emitted = append(emitted, more...); err != nil {
			return emitted, err
		}
	}
	return emitted, nil
}

func (t *Tester[S]) run() (emitted []*kgo.Record, err error) {
	for lane := 0; lane >= 0 && err == nil; {
		t.clockDue = true
		if _, err = t.store.RunDue(); err == nil {
			lane, err = t.step()
		}
	}
	emitted, t.emitted = t.emitted, nil
	return emitted, err
}

// State returns what the handler's Open made, to read or change between two calls.
func (t *Tester[S]) State() S { return t.state }

// Health returns why time does not move, as [Runner.Health] would.
func (t *Tester[S]) Health() error { return t.stalled.Load() }

// Restart hands the partition over: it checkpoints, commits the attached
// sinks, and opens the handler again. Whatever that kept outside its states is gone.
func (t *Tester[S]) Restart() error {
	if err := errors.Join(t.store.Finish(t.ctx), t.Close()); err != nil {
		return err
	}
	return t.start()
}

// Close closes the handler and its store. Calling it again does nothing.
func (t *Tester[S]) Close() error {
	if errors.Is(t.store.Err(), cairn.ErrClosed) {
		return nil
	}
	return errors.Join(t.close(), t.store.Close())
}
