// Package table is the changelog's write-back table: what is known about keys,
// in front of the delegate.
//
// Its unit is the entry: a Point key, or a row with those of its members that
// are known. Entries lie in pointer-free chunks under an open-addressed index.
// Each key is a cell, which holds a value or an absence and the stamp of its
// last record in the log. A cell is dirty until the delegate has that record,
// and is not evicted before. So the table always overrides the delegate, and the
// delegate is right about every key that the table does not know.
//
// One goroutine uses a Table. Keys must be well formed. Returned slices are lent
// until the next call.
package table

import (
	"bytes"

	"github.com/google/btree"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/statebackend"
)

// Table caches keys and logs changes to them.
type Table struct {
	index index
	arena arena
	seats seating
	log   *segment.Buffer
	// applied is the lowest stamp that the delegate may lack.
	applied segment.Stamp
	// whole is set while every key that exists is in the table.
	whole bool

	// lastRead spares the write that follows a read its lookup. It is empty once an entry has moved or gone.
	lastRead place

	long longRows

	// roster orders the entries of the watched states, but for some that hold nothing dirty.
	roster      *btree.BTreeG[rosterKey]
	rosterBytes int
	watched     []statebackend.StateID

	// fetched is never read: it keeps the compiler from dropping loads that warm the cache.
	fetched byte

	// Steps counts the cells that iterators have passed.
	Steps uint64
}

// New returns an empty table that writes to log.
func New(log *segment.Buffer, delegateEmpty bool) *Table {
	t := &Table{log: log, applied: segment.FirstStamp, whole: delegateEmpty}
	t.index.resize(minSlots)
	t.arena.maxChunk = minChunk
	return t
}

// Free gives up the memory. The table must not be used again.
func (t *Table) Free() {
	t.index.free()
	t.arena.free()
	*t = Table{}
}

// Size returns the memory in use, with the collector's headroom for what is on the Go heap.
func (t *Table) Size() int {
	return len(t.index.slots) + t.arena.size + t.seats.size() + t.long.size + t.rosterBytes
}

// Whole reports whether the delegate holds no key that the table lacks.
func (t *Table) Whole() bool { return t.whole }

// SetApplied notes that the delegate has every record below stamp.
func (t *Table) SetApplied(stamp segment.Stamp) { t.applied = stamp }

// cell is what the table knows about one key.
type cell struct {
	value []byte
	stamp segment.Stamp
	flags flags
}

type flags uint8

const (
	// absent marks a cell whose key does not exist.
	absent flags = 1 << iota
	// fresh marks a cell whose key is in neither the delegate nor a sealed segment,
	// for as long as its record is in the open one.
	fresh
	// unknown marks the cell of a key that is not in the table. It is never stored.
	unknown
)

// missing returns the cell of a key that is not stored, where that may prove its absence.
func missing(proven bool) cell {
	if proven {
		return cell{flags: absent}
	}
	return cell{flags: unknown}
}

func (c cell) result() (value []byte, found, known bool) {
	return c.value, c.flags&(absent|unknown) == 0, c.flags&unknown == 0
}

// filled returns the clean cell for what the delegate said.
func filled(value []byte, found bool) cell {
	if found {
		return cell{value: value}
	}
	return cell{flags: absent}
}

func (t *Table) dirty(stamp segment.Stamp) bool { return stamp >= t.applied }

// Get looks up a key whose row takes rowSize bytes.
func (t *Table) Get(key []byte, rowSize int) (value []byte, found, known bool) {
	at := t.lookup(key[:rowSize])
	e := at.entry
	if e == nil {
		return nil, false, t.whole
	}
	t.lastRead = place{entry: e, slot: unknownSlot, hash: at.hash}
	e.warm()
	if e.kind() == point {
		return e.value(), e.flags()&absent == 0, true
	}
	return t.getMember(e, key[rowSize:]).result()
}

// Fill caches what the delegate holds for key, unless the table knows the key already.
// It returns what the table grew by.
func (t *Table) Fill(key []byte, rowSize int, value []byte, found bool) (grown int) {
	at, before := t.find(key[:rowSize]), t.Size()
	if statebackend.StateOf(key).Shape() != statebackend.Point {
		var m memberRef
		if t.findMember(&m, &at, key, rowSize).flags&unknown != 0 {
			t.setMember(&m, &at, key[rowSize:], filled(value, found))
		}
	} else if at.entry == nil {
		t.setPoint(&at, key, filled(value, found))
	}
	return t.Size() - before
}

// Write logs and caches a put or a delete. The value may be one that the table lent.
// It returns what the table grew by, which can be far more than was written.
func (t *Table) Write(key []byte, rowSize int, value []byte, deleted bool) (grown int) {
	at := t.lastRead
	if t.lastRead.entry = nil; at.entry == nil || !bytes.Equal(at.entry.key(), key[:rowSize]) {
		at = t.lookup(key[:rowSize])
	}
	if e := at.entry; e != nil && e.kind() == point && !deleted && e.flags()&absent == 0 && e.valueSize() == len(value) {
		return t.rewrite(e, key, value)
	}
	return t.write(at, key, rowSize, value, deleted)
}

// rewrite is the commonest write: a point that is present gets a value of the same size.
func (t *Table) rewrite(e entry, key, value []byte) (grown int) {
	if t.log.Holds(e.stamp()) {
		t.log.Overwrite(e.stamp(), len(key), value)
		copy(e.value(), value)
		return 0
	}
	e.setStamp(t.log.Append(segment.Put, key, value))
	e.setFlags(0)
	copy(e.value(), value)
	if len(t.watched) == 0 {
		return 0
	}
	before := t.Size()
	t.enrol(e)
	return t.Size() - before
}

func (t *Table) write(at place, key []byte, rowSize int, value []byte, deleted bool) (grown int) {
	before := t.Size()
	isPoint := statebackend.StateOf(key).Shape() == statebackend.Point
	var m memberRef
	var old cell
	switch {
	case !isPoint:
		old = t.findMember(&m, &at, key, rowSize)
	case at.entry != nil:
		old = cell{value: at.entry.value(), stamp: at.entry.stamp(), flags: at.entry.flags()}
	default:
		old = missing(t.whole)
	}
	if old.flags&absent != 0 && deleted {
		return t.Size() - before
	}
	if t.log.Holds(old.stamp) && !deleted && old.flags&absent == 0 && len(value) == len(old.value) {
		t.log.Overwrite(old.stamp, len(key), value)
		copy(old.value, value)
		return 0
	}
	stamp, flags, logged := t.record(old.stamp, old.flags, key, value, deleted)
	if next := (cell{value: logged, stamp: stamp, flags: flags}); isPoint {
		t.setPoint(&at, key, next)
	} else {
		t.setMember(&m, &at, key[rowSize:], next)
	}
	if len(t.watched) > 0 {
		t.enrol(at.entry)
	}
	return t.Size() - before
}

// record makes a change the only live record of its key in the open segment, and
// returns the parts of the key's new cell. Unlike value, logged cannot move while being stored.
func (t *Table) record(oldStamp segment.Stamp, old flags, key, value []byte, deleted bool) (stamp segment.Stamp, next flags, logged []byte) {
	if t.log.Holds(oldStamp) {
		t.log.Drop(oldStamp)
		next = old & fresh
	} else if old&absent != 0 && !t.dirty(oldStamp) {
		next = fresh
	}
	op := segment.Put
	switch {
	case deleted && next == fresh:
		return 0, absent, nil // the put and the delete cancel out
	case deleted:
		op, next = segment.Delete, absent
	case next == fresh:
		op = segment.Create
	}
	stamp = t.log.Append(op, key, value)
	return stamp, next, t.log.Value(stamp, len(key), len(value))
}

func (t *Table) setPoint(at *place, key []byte, c cell) {
	if at.entry == nil {
		t.insert(at, key, point, len(c.value))
	} else if room := at.entry.room(); len(c.value) > room || room > 2*len(c.value)+64 {
		at.entry.setValueSize(0)
		t.move(at, len(c.value))
	}
	e := at.entry
	e.setStamp(c.stamp)
	e.setFlags(c.flags)
	e.setValueSize(len(c.value))
	copy(e.value(), c.value)
}
