package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn-state/cairn/internal/rawstate"
	"github.com/cairn-state/cairn/state"
)

// fireTimers brings both kinds of timers up to the present.
func (p *processor[S]) fireTimers() error {
	if err := p.fireEventTimers(); err != nil || !p.clockDue {
		return err
	}
	p.clockDue = false
	defer p.checkTime()
	return p.fire(p.handler.ProcessingTimers, p.options.Store.Clock().UnixMilli())
}

// fireEventTimers calls the handler for a new watermark, and for as long as it
// fires timers and leaves some that are due, as one does that stops after a few.
func (p *processor[S]) fireEventTimers() error {
	if p.options.EventTime == nil {
		return nil
	}
	risen := p.time.advance()
	watermark, raw := p.time.watermark, rawstate.Of(p.store)
	for again := p.handler.EventTimers != nil && (risen || p.eventTimerDue()); again; {
		before := raw.Stats().TimersFired
		if err := p.fire(p.handler.EventTimers, watermark); err != nil {
			return err
		}
		if again = raw.Stats().TimersFired > before && p.eventTimerDue(); again {
			if err := p.pause(); err != nil {
				return err
			}
		}
	}
	if a := p.partition.announcer; a != nil {
		a.learn(watermark, p.time.idle())
	}
	if watermark == noTime {
		return nil
	}
	return state.AdvanceWatermark(p.store, watermark)
}

// eventTimerDue takes an error for a due timer, since the handler's Advance will report it.
func (p *processor[S]) eventTimerDue() bool {
	at, pending, err := state.NextEventTimer(p.store)
	return p.time.watermark != noTime && (err != nil || pending && at <= p.time.watermark)
}

func (p *processor[S]) fire(timers func(context.Context, S, int64) error, to int64) error {
	if timers == nil {
		return nil
	}
	p.handling, p.firing = true, true
	if err := guard(func() error { return timers(p.ctx, p.state, to) }); err != nil {
		return fmt.Errorf("timers up to %d: %w", to, err)
	}
	p.handling, p.firing = false, false
	return nil
}

// betweenTimers does not pause for timers that a record or a call of Do advances, since those are half done.
func (p *processor[S]) betweenTimers() error {
	if !p.firing {
		return nil
	}
	p.handling, p.firing = false, false
	err := p.pause()
	p.handling, p.firing = true, true
	return err
}

// checkTime notes why timers would never fire, or state never expire. It goes by what
// happens and not by the settings alone, since a handler may advance time by itself.
func (p *processor[S]) checkTime() {
	raw := rawstate.Of(p.store)
	_, hasWatermark := state.Watermark(p.store)
	var err error
	switch {
	case p.options.EventTime == nil && !hasWatermark && raw.UsesEventTime():
		err = errors.New("a state has event timers or an event-time TTL, but without Options.EventTime there is no watermark")
	case p.handler.EventTimers == nil && p.eventTimerDue():
		err = errors.New("an event timer is due, but there is no Handler.EventTimers to fire it")
	case p.handler.ProcessingTimers == nil && raw.ProcessingTimerDue():
		err = errors.New("a processing-time timer is due, but there is no Handler.ProcessingTimers to fire it")
	case p.options.EventTime != nil && p.time.watermark > p.options.Store.Clock().Add(p.options.MaxAhead).UnixMilli():
		err = errors.New("the stored watermark is beyond Options.MaxAhead, so records of the present are late; start from an earlier savepoint, or anew")
	case p.time.watermark == noTime && p.untimed && p.time.idle():
		err = errors.New("there is no watermark, since Options.EventTime has given no record a time")
		if p.future {
			err = errors.New("there is no watermark, since every time that Options.EventTime has given is beyond Options.MaxAhead; it must be in milliseconds")
		}
	}
	p.stalled.Store(err)
}
