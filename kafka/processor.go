package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"math/bits"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/kafka/internal/publish"
	"github.com/cairn-state/cairn/state"
)

// logAppendTime is the type of a timestamp that the broker has set.
const logAppendTime = 1

// counters are the figures of Stats.
type counters struct{ futureRecords, passedOver atomic.Uint64 }

// processor runs a handler on one partition's store. It makes no request to Kafka,
// so a session and a [Tester] both feed one. It belongs to the store's owner.
type processor[S any] struct {
	ctx      context.Context
	options  *Options
	handler  *Handler[S]
	logger   *slog.Logger
	counters *counters
	// skipped has the records that Options.PassOver has let go.
	skipped map[publish.Cause]bool
	// pause runs between two timers, and may cut.
	pause func() error

	store     *cairn.Store
	progress  *progress
	partition *Partition
	state     S
	lanes     merge
	time      eventTime

	// handling is set while the handler may have left half a record in the state,
	// and firing while one of its functions for timers is running.
	handling, firing bool
	// clockDue says that a processing-time timer may be due.
	clockDue bool
	// current is the record that the user's code was last given, for an error to name.
	current publish.Cause
	// plausible is a time that the clock had all but reached when it was last read.
	plausible int64
	// untimed says that a record has given no usable time, and future that one was dated too far ahead.
	untimed, future bool
	// stalled says why time does not move. Any goroutine may read it.
	stalled atomic.Error
}

// open opens the handler, once progress has an input for every topic. receivers is the number of partitions of Options.RekeyTo.
func (p *processor[S]) open(number, receivers int32, out outlet) error {
	o := p.options
	p.time = eventTime{lateness: o.Lateness, idleAfter: o.IdleAfter, followClock: o.FollowClock, watermark: noTime}
	if to, known := state.ResumeTime(p.store); known {
		p.time.watermark = to
	}
	for _, topic := range o.Topics {
		in := p.progress.inputs[topic]
		p.lanes, p.time.inputs = append(p.lanes, lane{topic: topic, input: in, fetched: in.Next}), append(p.time.inputs, in)
	}
	p.partition = &Partition{number: number, store: p.store, options: o, outlet: out}
	if o.RekeyTo != "" && o.EventTime != nil {
		p.partition.announcer = &announcer{topic: o.RekeyTo, receivers: receivers, present: announcement{
			Partition: number, Partitions: p.progress.stored.Partitions, Watermark: noTime,
		}}
		if o.FollowClock {
			p.partition.announcer.maxStep = maxClockStep.Milliseconds()
		}
	}
	// Processing timers may have come due while nobody had the partition.
	p.clockDue, p.plausible = true, noTime
	state.BetweenTimers(p.store, p.betweenTimers)
	err := guard(func() (err error) {
		p.state, err = p.handler.Open(p.ctx, p.partition)
		return err
	})
	if err != nil {
		return fmt.Errorf("open the handler: %w", err)
	}
	return nil
}

func (p *processor[S]) close() error {
	if p.handler.Close == nil {
		return nil
	}
	if err := guard(func() error { return p.handler.Close(p.ctx, p.state) }); err != nil {
		return fmt.Errorf("close the handler: %w", err)
	}
	return nil
}

// cut puts the offsets and the watermark for the next group into a cut.
func (p *processor[S]) cut(beforeSave func() error) error {
	if p.handling {
		return errMidRecord
	}
	if err := p.partition.announce(); err != nil {
		return err
	}
	if err := beforeSave(); err != nil {
		return err
	}
	return p.progress.save()
}

// receive takes a batch for a lane that is empty.
func (p *processor[S]) receive(b batch) {
	if p.lanes.add(b); b.silent {
		p.time.caughtUp(p.lanes[b.lane].input, true, p.options.Store.Clock())
		p.checkTime()
	}
}

// step fires the timers that are due, and handles the next record if there is one.
// It returns that record's lane, or -1. Call it again after a record, for its timers.
func (p *processor[S]) step() (lane int, err error) {
	if err := p.fireTimers(); err != nil {
		return -1, err
	}
	err = guard(func() error {
		if lane = p.lanes.next(p.stamp); lane < 0 {
			return nil
		}
		return p.handle(&p.lanes[lane])
	})
	if err != nil {
		p.handling = true
		return -1, &RecordError{Topic: p.current.Topic, Partition: p.partition.number, Offset: p.current.Offset, Err: err}
	}
	return lane, nil
}

func (p *processor[S]) stamp(record *kgo.Record) stamp {
	p.current = publish.Cause{Topic: record.Topic, Offset: record.Offset}
	if _, announces, _ := asAnnouncement(record); announces || record.Attrs.IsControl() || p.skipped[p.current] {
		return atOnce
	}
	s := stamp{written: record.Timestamp.UnixMilli()}
	if p.options.EventTime != nil {
		s.at, s.timed = p.options.EventTime(record)
	}
	if s.timed && p.tooFarAhead(record, s.at) {
		p.future = true
		if count := p.counters.futureRecords.Inc(); bits.OnesCount64(count) == 1 {
			p.logger.Warn("a record's time is beyond Options.MaxAhead, and moves no watermark", "topic", record.Topic, "offset", record.Offset, "time", s.at, "so_far", count)
		}
		return atOnce
	}
	if len(p.lanes) > 1 && p.tooFarAhead(record, s.written) {
		s.written = atOnce.written
	}
	return s
}

// tooFarAhead goes by the broker's time if the record has it, since a replay then judges as the first run did.
func (p *processor[S]) tooFarAhead(record *kgo.Record, at int64) bool {
	if record.Attrs.TimestampType() == logAppendTime {
		return at > record.Timestamp.Add(p.options.MaxAhead).UnixMilli()
	}
	if at > p.plausible {
		p.plausible = p.options.Store.Clock().Add(p.options.MaxAhead).UnixMilli()
	}
	return at > p.plausible
}

func (p *processor[S]) handle(l *lane) error {
	record, stamp := l.take()
	// The handler may change the record, or emit it.
	in, epoch := l.input, record.LeaderEpoch
	p.current = publish.Cause{Topic: l.topic, Offset: record.Offset}
	if a, announces, err := asAnnouncement(record); announces && !p.skipped[p.current] {
		if err != nil {
			return err
		}
		if !p.tooFarAhead(record, a.Watermark) {
			in.announced(a)
		}
	} else if record.Attrs.IsControl() || p.skipped[p.current] {
		// A transaction's marker takes an offset, but is nobody's record.
		p.observe(in, stamp)
	} else if err := p.deliver(in, record, stamp); err != nil {
		return err
	}
	in.Next, in.Epoch = p.current.Offset+1, epoch
	if in.idleness.idle && l.caughtUp() {
		p.time.caughtUp(in, false, p.options.Store.Clock())
	}
	return nil
}

func (p *processor[S]) observe(in *input, stamp stamp) {
	switch {
	case stamp.timed:
		p.time.timed(in, stamp.at)
	case p.options.EventTime != nil && !in.idleness.idle:
		p.time.untimed(in, p.options.Store.Clock())
	}
}

func (p *processor[S]) deliver(in *input, record *kgo.Record, stamp stamp) error {
	p.observe(in, stamp)
	if stamp.timed {
		state.SetRecordTime(p.store, stamp.at)
		if a := p.partition.announcer; a != nil {
			a.present.Idle = false
		}
	} else if p.options.EventTime != nil {
		state.SetRecordTime(p.store, noTime)
		p.untimed = true
	}
	p.handling, p.partition.cause = true, p.current
	if err := p.handler.Record(p.ctx, p.state, record); err != nil {
		return err
	}
	p.handling, p.partition.cause = false, publish.Cause{}
	return nil
}
