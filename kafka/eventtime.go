package kafka

import (
	"math"
	"slices"
	"time"
)

// noTime is the watermark before there is one.
const noTime = math.MinInt64

// idleness says whether an input holds the watermark back. It is not stored.
type idleness struct {
	idle bool
	// untimedSince is when the present run of records without a time began.
	untimedSince time.Time
	// quiet is when the input was last seen to be both idle and read to its end.
	quiet time.Time
}

// sender is what one partition of a re-keying group has announced.
type sender struct {
	Watermark int64 `cbor:"1,keyasint"`
	Idle      bool  `cbor:"2,keyasint,omitempty"`
}

// eventTime derives a partition's watermark from its inputs. It does no I/O, and reads no clock.
type eventTime struct {
	inputs    []*input
	lateness  time.Duration
	idleAfter time.Duration
	// followClock is Options.FollowClock, and credited how far the clock has been followed in this silence.
	followClock bool
	credited    time.Time
	watermark   int64
}

// timed notes a record's time.
func (e *eventTime) timed(in *input, at int64) {
	in.idleness, e.credited = idleness{}, time.Time{}
	if len(in.Senders) == 0 && (!in.Timed || at > in.Latest) {
		in.Latest, in.Timed = at, true
	}
}

// untimed notes a record that has no time.
func (e *eventTime) untimed(in *input, now time.Time) {
	if in.idleness.untimedSince.IsZero() {
		in.idleness.untimedSince = now
	}
	if now.Sub(in.idleness.untimedSince) >= e.idleAfter {
		in.fallIdle()
	}
}

// caughtUp notes that an input has been read to its end.
func (e *eventTime) caughtUp(in *input, silent bool, now time.Time) {
	if silent {
		in.fallIdle()
	}
	if in.idleness.idle {
		in.idleness.quiet = now
	}
}

// fallIdle does nothing while a sender is active, since that one may only be restoring.
func (in *input) fallIdle() {
	in.idleness.idle = !slices.ContainsFunc(in.Senders, func(s sender) bool { return !s.Idle })
}

// announced notes the watermark of a sender. One that has not announced any holds the input back.
func (in *input) announced(a announcement) {
	if len(in.Senders) != int(a.Partitions) {
		in.Senders = slices.Repeat([]sender{{Watermark: noTime}}, int(a.Partitions))
	}
	from := &in.Senders[a.Partition]
	from.Watermark, from.Idle = max(from.Watermark, a.Watermark), a.Idle
	var all front
	for _, s := range in.Senders {
		all.add(s.Watermark, s.Idle)
	}
	in.Latest, in.Timed = all.time()+1, all.time() != noTime
	if in.fallIdle(); !in.idleness.idle {
		in.idleness = idleness{}
	}
}

// front is the common time of several sources. It follows the slowest that is not idle.
// If all are it follows the fastest, so that their order of falling idle does not matter.
type front struct {
	slowest, fastest int64
	seen, active     bool
}

func (f *front) add(at int64, idle bool) {
	if !f.seen || at > f.fastest {
		f.fastest, f.seen = at, true
	}
	if !idle && (!f.active || at < f.slowest) {
		f.slowest, f.active = at, true
	}
}

func (f *front) time() int64 {
	if f.active {
		return f.slowest
	}
	return f.fastest
}

func (e *eventTime) front() (all front) {
	for _, in := range e.inputs {
		latest := int64(noTime)
		if in.Timed {
			latest = in.Latest
		}
		all.add(latest, in.idleness.idle)
	}
	return all
}

func (e *eventTime) idle() bool { return !e.front().active }

// advance reports whether the watermark has risen.
func (e *eventTime) advance() bool {
	before, all := e.watermark, e.front()
	// One less, because another record of the same instant is not late.
	if watermark := all.time() - e.lateness.Milliseconds() - 1; watermark < all.time() {
		e.watermark = max(e.watermark, watermark)
	}
	if e.followClock && !all.active && e.watermark != noTime {
		e.follow()
	}
	return e.watermark > before
}

// follow adds the time for which all inputs are known to have been quiet, but does not overtake the clock.
func (e *eventTime) follow() {
	quiet := slices.MinFunc(e.inputs, func(a, b *input) int { return a.idleness.quiet.Compare(b.idleness.quiet) }).idleness.quiet
	if quiet.IsZero() {
		return
	}
	if e.credited.IsZero() {
		e.credited = quiet.Add(-e.idleAfter)
	}
	if passed := quiet.Sub(e.credited).Truncate(time.Millisecond); passed > 0 {
		e.credited = e.credited.Add(passed)
		e.watermark = max(e.watermark, min(e.watermark+passed.Milliseconds(), quiet.Add(-e.lateness).UnixMilli()-1))
	}
}
