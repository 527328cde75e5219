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

// TestDriver runs a handler on one partition with no broker, with state in memory and a
// clock of its own. It orders records, derives watermarks and fires timers with the
// runner's own code. One goroutine may use it. After an error, only Close may be called.
type TestDriver[S any] struct {
	ctx     context.Context
	options Options
	handler Handler[S]
	now     time.Time
	// heard is when each topic last had a record.
	heard []time.Time

	*processor[S]
	emitted []*kgo.Record
}

// NewTestDriver opens a handler with its clock at now. Of the options it needs only
// Topics, and ignores those that concern brokers, storage and passing over records.
func NewTestDriver[S any](ctx context.Context, options Options, handler Handler[S], now time.Time) (*TestDriver[S], error) {
	if err := handler.validate(options); err != nil {
		return nil, err
	}
	d := &TestDriver[S]{ctx: ctx, handler: handler, now: now}
	options.Store = cairn.Options{
		Storage: storage.NewMemory(), Delegate: memory.New(), Resources: options.Store.Resources, Logger: options.Store.Logger,
		Clock: func() time.Time { return d.now },
	}
	d.options = options.withDefaults()
	d.options.Store.Checkpoints.Every = 0
	if err := d.start(); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *TestDriver[S]) start() (err error) {
	out, err := d.outlet()
	if err != nil {
		return err
	}
	p := &processor[S]{ctx: d.ctx, options: &d.options, handler: &d.handler, logger: d.options.Store.Logger, counters: new(counters), pause: d.ctx.Err}
	if p.store, err = cairn.Open(d.ctx, d.options.Store); err != nil {
		return err
	}
	if p.progress, err = loadProgress(p.store, 1, d.options.Topics); err == nil {
		for _, topic := range d.options.Topics {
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
	d.processor, d.heard = p, slices.Repeat([]time.Time{d.now}, len(p.lanes))
	return nil
}

// outlet has the limits of the client options. The client that tells them is given no work, so it contacts nothing.
func (d *TestDriver[S]) outlet() (out outlet, err error) {
	client, err := kgo.NewClient(slices.Concat(defaultClientOptions(), d.options.Client, []kgo.Opt{kgo.DisableClientMetrics()})...)
	if err != nil {
		return out, err
	}
	defer client.Close()
	limits := newSizeLimits(client)
	out.defaultTopic, _ = client.OptValue(kgo.DefaultProduceTopic).(string)
	out.maxSize = func(topic string) int { return int(limits.ofClient(topic)) }
	out.send = func(record *kgo.Record, _ publish.Cause) error {
		d.emitted = append(d.emitted, record)
		return nil
	}
	return out, nil
}

// Send handles records as a backlog: each topic's in the given order, and the topics merged by time.
// It returns what has been emitted. A record's topic defaults to the first, and its timestamp to the clock.
func (d *TestDriver[S]) Send(records ...*kgo.Record) (emitted []*kgo.Record, err error) {
	batches := make([]batch, len(d.lanes))
	for _, given := range records {
		if given == nil {
			return nil, errors.New("a record is nil")
		}
		record := *given
		record.Topic = cmp.Or(record.Topic, d.options.Topics[0])
		lane := slices.Index(d.options.Topics, record.Topic)
		if lane < 0 {
			return nil, fmt.Errorf("topic %q is not among Options.Topics", record.Topic)
		}
		record.Timestamp, record.Partition = cmp.Or(record.Timestamp, d.now), 0
		record.Offset = d.lanes[lane].input.Next + int64(len(batches[lane].records))
		batches[lane].records = append(batches[lane].records, &record)
	}
	for lane, b := range batches {
		if b.lane = lane; len(b.records) > 0 {
			d.heard[lane] = d.now
			d.receive(b)
		}
	}
	return d.run()
}

// Advance moves the clock on, during which the topics are silent, and returns what has been emitted.
func (d *TestDriver[S]) Advance(by time.Duration) (emitted []*kgo.Record, err error) {
	if by < 0 {
		return nil, errors.New("the clock cannot go back")
	}
	// A runner would notice each topic's silence on the way.
	stops := []time.Time{d.now.Add(by)}
	for _, heard := range d.heard {
		if silent := heard.Add(d.options.IdleAfter); silent.After(d.now) && silent.Before(stops[0]) {
			stops = append(stops, silent)
		}
	}
	slices.SortFunc(stops, time.Time.Compare)
	for _, d.now = range stops {
		for lane, heard := range d.heard {
			if d.now.Sub(heard) >= d.options.IdleAfter {
				d.receive(batch{lane: lane, silent: true})
			}
		}
		more, err := d.run()
		if emitted = append(emitted, more...); err != nil {
			return emitted, err
		}
	}
	return emitted, nil
}

func (d *TestDriver[S]) run() (emitted []*kgo.Record, err error) {
	for lane := 0; lane >= 0 && err == nil; {
		d.clockDue = true
		if _, err = d.store.RunDue(); err == nil {
			lane, err = d.step()
		}
	}
	emitted, d.emitted = d.emitted, nil
	return emitted, err
}

// State returns what the handler's Open made, to read or change between two calls.
func (d *TestDriver[S]) State() S { return d.state }

// Health returns why time does not move, as [Runner.Health] would.
func (d *TestDriver[S]) Health() error { return d.stalled.Load() }

// Restart hands the partition over: it checkpoints, commits the attached
// sinks, and opens the handler again. Whatever that kept outside its states is gone.
func (d *TestDriver[S]) Restart() error {
	if err := errors.Join(d.store.Finish(d.ctx), d.Close()); err != nil {
		return err
	}
	return d.start()
}

// Close closes the handler and its store. Calling it again does nothing.
func (d *TestDriver[S]) Close() error {
	if errors.Is(d.store.Err(), cairn.ErrClosed) {
		return nil
	}
	return errors.Join(d.close(), d.store.Close())
}
