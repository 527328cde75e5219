package rawstate

import (
	"math"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
)

// startExpiry puts a table that has just been declared with a TTL under the sweep.
func (t *Table) startExpiry(isNew bool, before catalog.TTL) {
	now, known := t.clock()
	t.pass.idleThrough = math.MinInt64
	if known && isNew {
		t.pass.idleThrough = addCapped(now, t.TTL.Millis-1)
	}
	if known && !isNew && t.Since == nil && before.Clock != t.TTL.Clock {
		t.Since = &now
	}
	t.store.sweeper.tables = append(t.store.sweeper.tables, t)
	t.store.scheduleSweep()
}

// clock returns the time that the TTL goes by. Event time is unknown until the first watermark.
func (t *Table) clock() (now int64, known bool) {
	if t.TTL.Clock == layout.EventTime {
		return t.store.Watermark()
	}
	return t.store.now().UnixMilli(), true
}

func (t *Table) stamp() layout.Header {
	now, known := t.clock()
	if !known {
		return layout.Header{}
	}
	return layout.Header{Clock: t.TTL.Clock, Timestamp: now}
}

// lastUse returns the time that a value's TTL runs from.
func (t *Table) lastUse(header layout.Header, now int64) int64 {
	if header.Clock == t.TTL.Clock {
		return header.Timestamp
	}
	if t.Since == nil {
		t.setSince(now)
	}
	return *t.Since
}

func (t *Table) setSince(now int64) { t.Since, t.store.encoded = &now, nil }

func (t *Table) hasExpired(lastUse, now int64) bool {
	return now >= lastUse && uint64(now-lastUse) >= uint64(t.TTL.Millis)
}

// applyTTL decides whether a value that was read is live. One that is not is
// removed at once, so that no change of clock or TTL brings back what was seen
// to be gone.
func (t *Table) applyTTL(key, value []byte, read Read) (_ []byte, live bool, err error) {
	header, payload, ok := layout.CutHeader(value)
	if !ok {
		return nil, false, ErrMalformed
	}
	now, known := t.clock()
	if !known {
		return value, true, nil
	}
	lastUse := t.lastUse(header, now)
	if t.hasExpired(lastUse, now) {
		return nil, false, t.expire(key)
	}
	if read == Peek || !t.TTL.RefreshOnRead || lastUse >= now {
		return value, true, nil
	}
	header.Clock, header.Timestamp = t.TTL.Clock, now
	t.refreshed = append(layout.AppendHeader(Reuse(t.refreshed), header), payload...)
	return t.refreshed, true, t.put(key, t.refreshed)
}

func (t *Table) expire(key []byte) error {
	t.store.expired.Inc()
	return t.delete(key)
}

// addCapped adds a span that is not negative to a time, without overflow.
func addCapped(at, span int64) int64 { return min(at, math.MaxInt64-span) + span }
