// Package table is the changelog's write-back table: what is known about keys,
// in front of the delegate.
//
// What it knows about one key is a cell: a value or an absence, and the stamp of
// the key's last record in the log. A Point key's cell is an entry by itself. The
// cells of a row are packed in pages, and a page is an entry. Entries lie in
// pointer-free chunks, under a hash index of points and rows.
//
// A cell is dirty until the delegate has it, and is not evicted before. So the
// table always overrides the delegate, and the delegate is right about every key
// that the table does not know. The key groups are divided into shards, which go
// to the delegate one [Batch] at a time. A key that comes and goes between two
// batches never reaches it.
//
// One goroutine at a time uses a Table. Keys must be well formed. Returned slices
// are lent until the next call.
package table

import (
	"math/bits"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

const maxShards = 16

// Table caches keys and logs changes to them.
type Table struct {
	log    *segment.Buffer
	arena  arena
	groups ref.Range
	// A shard has 1<<shardShift key groups.
	shards     []shard
	shardShift int
	// directories lists the pages of each row that has several. Number 0 is not used.
	directories numbered[[]fence]

	pageSize, filterSize int
	// overhead is the memory outside the arena: indexes, filters, directories and repeats.
	overhead int
	// unpruned lists chunks whose deletes have been applied.
	unpruned []int
	// lent is the entry whose value the last Get returned.
	lent    address
	queue   writeQueue
	repeats repeats
	// members and key are working space.
	members []member
	key     []byte

	// Steps counts the cells that scans have passed.
	Steps uint64
}

// shard is the part of the table for one range of key groups.
type shard struct {
	index  index
	filter filter
	seats  seating
	number int
	// heads has the chunk that is being filled, or 0, for each shape of key. Entries of one
	// shape tend to go together, and the few pages of timers stay in the processor's cache.
	heads [statebackend.Queue + 1]int
	// The cells below frozen have been put in a batch, and the delegate has those below applied.
	frozen, applied segment.Stamp
	// dirty is the memory of the cells from frozen on, and of what they keep from eviction.
	dirty int
}

// New returns an empty table that writes to log, over an empty delegate.
func New(log *segment.Buffer, groups ref.Range, pools offheap.Pools) *Table {
	t := &Table{log: log, arena: arena{Pools: pools}, groups: groups, shardShift: bits.Len(uint((groups.Len() - 1) / maxShards))}
	t.shards = make([]shard, (groups.Len()-1)>>t.shardShift+1)
	for i := range t.shards {
		t.shards[i] = shard{number: i, frozen: segment.FirstStamp, applied: segment.FirstStamp}
		t.overhead += t.shards[i].index.resize(pools.Random, minSlots)
	}
	t.SetBudget(0)
	return t
}

// SetBudget scales the table's parts to about how much memory it will be allowed.
func (t *Table) SetBudget(budget int) {
	t.arena.maxChunk = powerOfTwo(budget/256, minChunk, maxChunk)
	t.pageSize = powerOfTwo(budget/256, minPage, maxPage)
	t.filterSize = powerOfTwo(budget/12/len(t.shards), minFilter, maxFilter)
}

// powerOfTwo rounds n down, to within limits.
func powerOfTwo(n, lowest, highest int) int {
	return 1 << (bits.Len(uint(min(max(n, lowest), highest))) - 1)
}

// Free gives up the memory. The table must not be used again.
func (t *Table) Free() {
	for i := range t.shards {
		t.arena.Random.Free(t.shards[i].index.slots)
		t.arena.Random.Free(t.shards[i].filter.words)
	}
	t.resizeRepeats(0, 0)
	t.arena.free()
	*t = Table{}
}

// Size returns the memory in use.
func (t *Table) Size() int { return t.arena.size + t.overhead }

// Live returns Size without the garbage.
func (t *Table) Live() int { return t.Size() - t.arena.garbage }

// Dirty returns the memory that is held by changes which are in no batch yet.
func (t *Table) Dirty() int { return dirtyIn(t.shards) }

func (t *Table) shardOf(key []byte) *shard {
	return &t.shards[(bytekey.GroupOf(key)-t.groups.Start)>>(t.shardShift&63)]
}

func isPoint(key []byte) bool { return bytekey.StateOf(key).Shape() == statebackend.Point }
func isQueue(key []byte) bool { return bytekey.StateOf(key).Shape() == statebackend.Queue }

// Get looks up a key whose row takes rowSize bytes. Its value outlasts a Trim, until [Table.EndLoan].
func (t *Table) Get(key []byte, rowSize int) (value []byte, found, known bool) {
	s, hash := t.shardOf(key), hashOf(key[:rowSize])
	s.fetch(key, hash)
	t.Flush()
	var at spot
	var c cell
	if isPoint(key) {
		at = t.findPoint(s, key, hash)
		c = pointCell(s, at)
	} else {
		at, c = t.lookup(s, key, rowSize, hash)
	}
	if at.entry != nil {
		at.warm()
		t.lent = at.addr
	}
	return c.value, c.present(), !c.is(unknown)
}

// Peek is Get for a table that has been flushed, and does not count as a use of the key.
func (t *Table) Peek(key []byte, rowSize int) (value []byte, found, known bool) {
	_, c := t.lookup(t.shardOf(key), key, rowSize, hashOf(key[:rowSize]))
	return c.value, c.present(), !c.is(unknown)
}

// EndLoan says that the value from the last Get is no longer in use.
func (t *Table) EndLoan() { t.lent = 0 }

// lookup takes the hash of the key's row.
func (t *Table) lookup(s *shard, key []byte, rowSize int, hash uint32) (spot, cell) {
	at := t.probe(s, key[:rowSize], hash, pageFetch)
	if at.entry == nil || isPoint(key) {
		return at, pointCell(s, at)
	}
	var r row
	r.at(t, s, at)
	name := key[rowSize:]
	i := r.locate(name)
	p := r.page(i)
	return r.spot(i), p.cellAt(p.search(name))
}

// Fill caches what the delegate holds for key, unless the table, which has been flushed, knows the key already.
func (t *Table) Fill(key []byte, rowSize int, value []byte, found bool) {
	s, hash := t.shardOf(key), hashOf(key[:rowSize])
	at, old := t.lookup(s, key, rowSize, hash)
	if !old.is(unknown) {
		return
	}
	c := cell{value: value}
	if !found {
		c = missing(true)
	}
	if isPoint(key) {
		t.setPoint(s, at, key, c)
		if !found {
			s.filter.futile++
		}
		return
	}
	var r row
	r.at(t, s, t.openRow(s, key[:rowSize], hash, 0))
	name := key[rowSize:]
	i := r.locate(name)
	j, _ := r.page(i).search(name)
	r.store(i, j, false, &member{name, c})
}

// stamp sets the word of an entry that is not frozen. Its stamp must not fall.
func (t *Table) stamp(s *shard, at spot, w word) {
	before := at.word().stamp()
	if at.setWord(w); before < s.frozen && w.stamp() >= s.frozen {
		s.dirty += at.weight()
	}
	c := t.arena.chunkOf(at.addr)
	c.newest, c.deletes = max(c.newest, w.stamp()), c.deletes || w.is(absent) || at.has(absences|pinned)
}

// kill makes an entry garbage. Its key and value stay readable until the next Trim.
func (t *Table) kill(s *shard, at spot) {
	if at.word().stamp() >= s.frozen {
		s.dirty -= at.weight()
	}
	if !at.word().is(paged | grave) {
		s.seats.count(at.size(), -1)
	}
	if !t.isFrozen(s, at.addr) {
		at.setWord(0) // so that no batch takes it
	}
	at.tag(dead)
	t.arena.discard(at.addr, at.size())
}
