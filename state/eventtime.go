package state

import "math"

// EndOfInput is the time to give [Timers.Advance] when the input has ended. It
// fires every timer, but it is no time: the watermark stays where it was, nothing
// expires, and later input, in this run or another, goes on from there. Each set
// stays closed through the last timer that it fired (see [Timers.Watermark]), so
// no window is reported twice. Any time from 2^62 on means the same.
const EndOfInput int64 = math.MaxInt64

// SetRecordTime gives the event time of the record that is about to be handled, so
// that an event-time [TTL] runs from then for what the record writes. It holds until
// the next call, and moves no watermark. Pass [math.MinInt64] for a record without
// a time. Timers set it for their callbacks, and so do Cairn's runners.
func SetRecordTime(store Handle, at int64) {
	if s := rawOf(store); s != nil {
		s.SetRecordTime(at)
	}
}

// Watermark returns the store's event time, or false if it has never been
// advanced. It is the highest [Timers.Watermark] of any key in any declared set.
func Watermark(store Handle) (at int64, known bool) {
	if s := rawOf(store); s != nil {
		return s.Watermark()
	}
	return 0, false
}

// AdvanceWatermark raises the watermark of every key that is below to. It is for a
// task that has an event-time [TTL] but no event timers, whose [Timers.Advance]
// does the same.
//
// A key's watermark never falls, and goes with the key through restores and
// rescaling. It is not raised past a pending timer of any declared set of event
// timers, so that no state expires before an earlier timer has read it.
func AdvanceWatermark(store Handle, to int64) error {
	s := rawOf(store)
	if s == nil {
		return errNoStore
	}
	if err := s.EnterToWrite(); err != nil {
		return err
	}
	defer s.Guard().Leave()
	return s.AdvanceWatermark(to)
}

// ResumeTime returns the time to which the event timers of every key have been
// advanced, or were being advanced when firing was interrupted; or false if there
// is none. After a restore, advance each set to it before the first record, so that
// timers and records come in the order that they would have had.
func ResumeTime(store Handle) (to int64, known bool) {
	if s := rawOf(store); s != nil {
		return s.ResumeTime()
	}
	return 0, false
}
