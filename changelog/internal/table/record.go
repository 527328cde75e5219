package table

import "github.com/cairn-state/cairn/internal/format/segment"

// record logs a change, and returns the key's next cell unless the old one still serves.
// That is unknown if nothing need be kept. Unlike value, its value cannot move while being stored.
func (t *Table) record(s *shard, old cell, key, value []byte, deleted bool) (next cell, changed bool) {
	if isQueue(key) {
		if deleted || len(value) > 0 {
			t.repeats.remove(key)
		} else {
			t.repeats.add(key, old.present())
		}
	}
	held := t.log.Holds(old.stamp())
	if deleted && old.is(absent) {
		return old, false
	}
	if !deleted && old.present() && len(value) == len(old.value) {
		if len(value) == 0 {
			return old, false // a timer that is set again
		} else if held {
			t.log.Overwrite(old.stamp(), len(key), value)
			copy(old.value, value)
			return old, false
		}
	}

	var flags word
	switch {
	case old.is(absent) && old.stamp() < s.applied:
		flags = fresh | created
	case held:
		flags = old.word & (fresh | created)
	case old.stamp() >= s.frozen:
		flags = old.word & fresh
	}
	if held {
		t.log.Drop(old.stamp())
	}
	if !deleted {
		op := segment.Put
		if flags.is(created) {
			op = segment.Create
		}
		stamp := t.log.Append(op, key, value)
		return cell{t.log.Value(stamp, len(key), len(value)), wordOf(stamp, flags)}, true
	}
	if flags.is(created) {
		return missing(false), true // the put and the delete cancel out
	}
	stamp := t.log.Append(segment.Delete, key, nil)
	if flags.is(fresh) {
		return missing(false), true
	}
	return cell{word: wordOf(stamp, absent)}, true
}
