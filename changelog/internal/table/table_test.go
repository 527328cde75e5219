package table

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/internal/sys/rightofway"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

var seeds = flag.Uint64("seeds", 2, "runs of the model test for each limit")

var (
	groups = ref.Range{Start: 1, End: 3}
	points = statebackend.StateIDOf("points", statebackend.Point)
	rows   = statebackend.StateIDOf("rows", statebackend.Row)
	queues = statebackend.StateIDOf("queues", statebackend.Queue)
)

// The test plays the backend, so that it decides when each batch is frozen, read,
// applied and acknowledged, with any number of writes and evictions in between.
func TestAgreesWithAPlainMapUnderConstantEviction(t *testing.T) {
	for _, limit := range []int{0, 8 << 10, 1 << 20} {
		for seed := range *seeds {
			t.Run(fmt.Sprintf("limit=%d/seed=%d", limit, seed), func(t *testing.T) {
				m := newModel(t, seed, limit)
				for step := range 3000 {
					if m.step(); step%20 == 0 {
						m.audit()
					}
				}
				m.drain()
				if m.Trim(0, 1<<30); m.arena.size > 0 {
					m.Trim(0, 1<<30) // rows shrink to their first pages before they go
				}
				if m.audit(); m.arena.size > 0 {
					t.Errorf("%d bytes outlast eviction, with nothing dirty", m.arena.size)
				}
			})
		}
	}
}

func TestWhatComesAndGoesBetweenBatchesLeavesNothing(t *testing.T) {
	m := newModel(t, 0, 1<<20)
	keys := make([][]byte, 2000)
	for i := range keys {
		keys[i] = m.anyKey()
		m.write(keys[i], false)
	}
	m.seal()
	for _, key := range keys {
		m.write(key, true)
	}
	m.Flush()
	if m.audit(); m.Dirty() != 0 || m.shards[0].index.count != 0 {
		t.Errorf("%d dirty bytes and %d entries", m.Dirty(), m.shards[0].index.count)
	}
}

func TestAppliedDeletesLeaveNothing(t *testing.T) {
	m := newModel(t, 0, 1<<20)
	keys := make([][]byte, 2000)
	for i := range keys {
		keys[i] = m.anyKey()
		m.write(keys[i], false)
	}
	m.drain()
	for _, key := range keys {
		m.write(key, true)
	}
	m.drain()
	m.Trim(m.limit, 1<<30)
	if m.audit(); m.arena.size > 2*m.arena.maxChunk*len(m.shards) || m.shards[0].index.count != 0 {
		t.Errorf("%d bytes and %d entries", m.arena.size, m.shards[0].index.count)
	}
}

func TestATrimThatCanFreeNothingStopsAfterOneLap(t *testing.T) {
	m := newModel(t, 0, 1<<20)
	for range 2000 {
		m.write(m.anyKey(), false)
	}
	m.seal()
	m.FreezeAll()
	if twoLaps := 2 * m.arena.queued * minChunk; m.Trim(0, twoLaps) {
		t.Error("it used up its effort on frozen chunks")
	}
}

// Seats need more keys than the model has.
func TestSeatsComeAndGoWithMemory(t *testing.T) {
	const keys, plenty, little = 4 * pointsPerChunk, 64 << 20, 256 << 10
	m := newModel(t, 0, plenty)
	run := func(steps int) {
		for step := range steps {
			n := m.IntN(keys)
			key := statebackend.AppendKey(nil, groups.Start, points, binary.BigEndian.AppendUint32(nil, uint32(n)), nil)
			m.get(key)
			m.write(key, m.IntN(20) == 0)
			if step%5000 == 0 {
				m.apply()
				m.acknowledge()
				m.freeze(true)
			}
		}
		m.drain()
		m.Trim(m.limit, 1<<30)
		m.audit()
	}
	run(5 * keys)
	seated := 0
	for _, c := range m.shards[0].seats.chunks {
		m.arena.eachEntry(c.number, func(spot) { seated++ })
	}
	if seated < keys/4 {
		t.Errorf("only %d of %d keys are seated", seated, keys)
	}
	m.limit = little
	m.SetBudget(little)
	if run(keys / 8); m.arena.seats > 0 || m.Size() > little {
		t.Errorf("%d bytes, %d of them seats, under a limit of %d", m.Size(), m.arena.seats, little)
	}
}

// sorted is a plain map of whole keys.
type sorted map[string]string

func (s sorted) apply(change statebackend.Change) bool {
	if s[string(change.Key)] = string(change.Value); change.Delete {
		delete(s, string(change.Key))
	}
	return true
}

// members returns the names of a row within a span, in its order.
func (s sorted) members(row []byte, span statebackend.Span) (names []string) {
	for key := range s {
		if name, ok := strings.CutPrefix(key, string(row)); ok && name >= string(span.Lower) && (span.Upper == nil || name < string(span.Upper)) {
			names = append(names, name)
		}
	}
	if slices.Sort(names); span.Reverse {
		slices.Reverse(names)
	}
	return names
}

type frozenBatch struct {
	*Batch
	// want is the whole state when the batch was frozen, if it is the last of a FreezeAll.
	want sorted
}

type model struct {
	*Table
	*rand.Rand
	t      *testing.T
	limit  int
	rising int
	// logged is what a replay of the sealed segments gives.
	want, delegate, logged sorted
	segments               [][]segment.Block
	frozen                 []frozenBatch
	applied                []*Batch
}

func newModel(t *testing.T, seed uint64, limit int) *model {
	m := &model{Table: New(new(segment.Buffer), groups, offheap.Of(statebackend.NewBudget(int64(limit)))), Rand: rand.New(rand.NewPCG(seed, uint64(limit))), t: t, limit: limit}
	m.want, m.delegate, m.logged = sorted{}, sorted{}, sorted{}
	if m.SetBudget(limit); seed%2 == 1 {
		m.DoubtDelegate()
	}
	t.Cleanup(m.Free)
	return m
}

func (m *model) step() {
	switch n := m.IntN(100); {
	case n < 25:
		m.write(m.anyKey(), false)
	case n < 40:
		m.write(m.anyKey(), true)
	case n < 55:
		m.get(m.anyKey())
	case n < 70:
		m.scan(m.anyRow(), statebackend.Span{Lower: m.anyBound(), Upper: m.anyBound(), Reverse: m.IntN(2) == 0}, 1+m.IntN(40))
	case n < 75:
		row := m.anyRow()
		for range m.IntN(20) {
			m.rising++
			m.write(binary.BigEndian.AppendUint16(row, uint16(m.rising)), false)
		}
	case n < 76:
		if row := m.anyRow(); len(m.scan(row, statebackend.Span{}, 1)) > 0 {
			names := m.want.members(row, statebackend.Span{})
			deleted, rest := m.ClearPage(row, []byte(names[0]))
			if gone := m.want.members(row, statebackend.Span{Upper: rest}); len(gone) != deleted {
				m.t.Fatalf("%d members were deleted, of %d", deleted, len(gone))
			}
			for _, name := range names[:deleted] {
				delete(m.want, string(row)+name)
			}
		}
	case n < 81:
		row := m.anyRow()
		for _, name := range m.scan(row, statebackend.Span{Lower: m.anyBound(), Reverse: m.IntN(3) == 0}, 1+m.IntN(30)) {
			m.write(append(row, name...), true)
		}
	case n < 84:
		m.seal()
	case n < 87:
		m.freeze(m.IntN(2) == 0)
	case n < 93:
		m.apply()
	case n < 97:
		m.acknowledge()
	case n < 98:
		m.resizeRepeats(m.IntN(8), 64) // the model has too few repeats to earn them
	case n < 99:
		m.SetBudget(m.IntN(2) << 20) // pages of one size then outlive it
	default:
		m.survey()
	}
	m.trim()
}

func (m *model) trim() {
	m.EndLoan()
	m.Trim(m.limit, m.IntN(4000))
}

func (m *model) anyRow() []byte {
	n := m.IntN(1 + m.IntN(20))
	group := groups.Start + n%groups.Len()
	if m.IntN(4) == 0 {
		return statebackend.AppendHeader(nil, group, queues)
	}
	return statebackend.AppendKey(nil, group, rows, []byte{byte(n)}, nil)
}

func (m *model) anyName() []byte {
	switch n := m.IntN(30); {
	case n == 0:
		return append(bytes.Repeat([]byte{0xFF}, 254), byte(m.IntN(3)))
	case n < 15:
		return []byte{0, byte(m.IntN(8))}
	default:
		return binary.BigEndian.AppendUint16(nil, uint16(m.IntN(m.rising+20)))
	}
}

func (m *model) anyBound() []byte {
	if m.IntN(2) == 0 {
		return nil
	}
	return m.anyName()
}

func (m *model) anyKey() []byte {
	if n := m.IntN(1 + m.IntN(100)); m.IntN(3) == 0 {
		return statebackend.AppendKey(nil, groups.Start+n%groups.Len(), points, []byte{byte(n)}, nil)
	}
	return append(m.anyRow(), m.anyName()...)
}

func rowSize(key []byte) int {
	size, _ := bytekey.RowSize(key)
	return size
}

func (m *model) write(key []byte, deleted bool) {
	var value []byte
	if size := m.IntN(4); !deleted && (!isTimer(key) || m.IntN(4) == 0) {
		if m.IntN(50) == 0 {
			size = m.IntN(1500)
		}
		value = bytes.Repeat([]byte{byte(m.Int()), byte(m.Int()), 0, 0}, size)
	}
	m.Write(key, rowSize(key), value, deleted)
	m.want.apply(statebackend.Change{Key: key, Value: value, Delete: deleted})
}

func (m *model) get(key []byte) {
	value, found, known := m.Get(key, rowSize(key))
	if !known {
		stored, ok := m.delegate[string(key)]
		value, found = []byte(stored), ok
		m.Fill(key, rowSize(key), value, found)
	}
	m.Trim(m.limit, 2000) // as the feeder may, while the value is lent
	if want, ok := m.want[string(key)]; found != ok || string(value) != want {
		m.t.Fatalf("key %x is %.20x (found %v, known %v), want %.20x (%v)", key, value, found, known, want, ok)
	}
}

// scan reads up to limit members, and loads gaps a few members at a time.
func (m *model) scan(row []byte, span statebackend.Span, limit int) (got []string) {
	if span.Upper != nil && bytes.Compare(span.Lower, span.Upper) >= 0 {
		return nil
	}
	want := m.want.members(row, span)
	for {
		gap, done := m.Scan(row, span, func(name, value []byte) bool {
			if got = append(got, string(name)); string(value) != m.want[string(row)+string(name)] {
				m.t.Fatalf("member %x of %x is %.20x", name, row, value)
			}
			return len(got) < limit
		})
		if done {
			break
		}
		if gap.Lower, gap.Upper = bytes.Clone(gap.Lower), bytes.Clone(gap.Upper); span.Reverse {
			span.Upper = gap.Upper
		} else {
			span.Lower = gap.Lower
		}
		if m.IntN(2) == 0 {
			m.trim()
		} else {
			m.load(row, gap)
		}
	}
	if want = want[:min(limit, len(want))]; !slices.Equal(got, want) {
		m.t.Fatalf("row %x has %x, want %x", row, got, want)
	}
	return got
}

func (m *model) load(row []byte, gap statebackend.Span) {
	names := m.delegate.members(row, gap)
	var loaded Loaded
	for limit, i := 1+m.IntN(30), 0; i < len(names); i++ {
		if i == limit {
			loaded.Stop(&gap, []byte(names[i]))
			break
		}
		loaded.Add([]byte(names[i]), []byte(m.delegate[string(row)+names[i]]))
	}
	m.Cover(row, gap, &loaded)
}

// seal also checks the log: a segment by itself, and now and then a run of them merged.
func (m *model) seal() {
	m.Flush()
	draft := m.log.Seal()
	defer draft.Free()
	_, blocks := draft.Encode(groups)
	for i := range blocks {
		blocks[i].Data = bytes.Clone(blocks[i].Data)
	}
	seen := map[string]bool{}
	_ = new(segment.Merger).Merge([][]segment.Block{blocks}, segment.AnyOrder, func(change statebackend.Change) bool {
		if seen[string(change.Key)] {
			m.t.Fatalf("a segment has two records for %x", change.Key)
		}
		seen[string(change.Key)] = true
		return true
	})
	if m.segments = append(m.segments, blocks); m.IntN(4) == 0 {
		if err := new(segment.Merger).Merge(m.segments, segment.AnyOrder, m.logged.apply); err != nil || !maps.Equal(m.logged, m.want) {
			m.t.Fatalf("the log has %d keys, and differs from the %d that were written: %v", len(m.logged), len(m.want), err)
		}
		m.segments = nil
	}
}

func (m *model) freeze(all bool) {
	if m.seal(); m.Dirty() == 0 {
		return
	}
	if !all {
		// A table this small would make one batch of all its shards.
		if i := m.IntN(len(m.shards)); m.shards[i].dirty > 0 {
			m.frozen = append(m.frozen, frozenBatch{Batch: m.Table.freeze(m.shards[i : i+1])})
		}
		return
	}
	for _, batch := range m.FreezeAll() {
		m.frozen = append(m.frozen, frozenBatch{Batch: batch})
	}
	m.frozen[len(m.frozen)-1].want = maps.Clone(m.want)
}

func (m *model) apply() {
	if len(m.frozen) == 0 {
		return
	}
	var last []byte
	batch := m.frozen[0]
	for change := range batch.Changes(new(rightofway.Way).NewTurn()) {
		if bytes.Compare(last, change.Key) >= 0 {
			m.t.Fatalf("in a batch, %x follows %x", change.Key, last)
		}
		last = bytes.Clone(change.Key)
		m.delegate.apply(change)
	}
	if batch.want != nil && !maps.Equal(m.delegate, batch.want) {
		m.t.Fatalf("the delegate has %d keys, and differs from the %d that were frozen", len(m.delegate), len(batch.want))
	}
	m.frozen, m.applied = m.frozen[1:], append(m.applied, batch.Batch)
}

func (m *model) acknowledge() {
	for _, batch := range m.applied {
		m.Applied(batch)
	}
	m.applied = nil
}

func (m *model) drain() {
	for m.freeze(true); len(m.frozen) > 0; {
		m.apply()
	}
	m.acknowledge()
}

func (m *model) survey() {
	i := m.IntN(len(m.shards))
	s := &Survey{shard: i, limit: m.IntN(1000)}
	for _, key := range slices.Sorted(maps.Keys(m.delegate)) {
		if m.groupsOf(i).Contains(bytekey.GroupOf([]byte(key))) && !s.Visit([]byte(key)) {
			break
		}
	}
	m.acknowledge()
	m.trim()
	m.Surveyed(s)
}

// audit recounts what the table keeps count of.
func (m *model) audit() {
	type counts struct{ size, garbage, dirty, overhead, indexed, small int }
	want := counts{overhead: len(m.repeats.slots)}
	for number := range m.arena.queue {
		c := m.arena.chunks.values[number]
		s := &m.shards[c.shard]
		want.size, want.garbage = want.size+int(c.size), want.garbage+len(c.data)
		if c.seats {
			want.garbage -= int(c.garbage)
		}
		m.arena.eachEntry(number, func(at spot) {
			if want.garbage -= at.size(); at.word().stamp() >= s.frozen {
				want.dirty += at.weight()
			}
			if at.word().is(grave) {
				return
			}
			if len(at.key()) == rowSize(at.key()) {
				if want.indexed++; m.find(s, at.key()).addr != at.addr {
					m.t.Fatalf("the index has lost %x", at.key())
				}
			}
			if !at.word().is(paged) {
				if at.size() <= seatSize {
					want.small++
				}
				return
			}
			var r row
			i := r.around(m.Table, s, at.entry)
			if r.spot(i).addr != at.addr {
				m.t.Fatalf("its row has lost page %x", at.key())
			} else if r.fences != nil {
				want.overhead += fenceCost
			}
			for _, member := range r.page(i).appendTo(nil, 0, at.length()) {
				if member.stamp() > at.word().stamp() || r.locate(member.name) != i {
					m.t.Fatalf("member %x does not belong in page %x", member.name, at.key())
				} else if member.stamp() >= s.frozen {
					want.dirty += member.size()
				}
			}
		})
	}
	got := counts{m.arena.size, m.arena.garbage, m.Dirty(), m.overhead, 0, 0}
	for _, s := range m.shards {
		got.small += s.seats.small
		got.indexed, want.overhead = got.indexed+s.index.count, want.overhead+len(s.index.slots)+len(s.filter.words)
	}
	if got != want {
		m.t.Fatalf("the counts are %+v, but add up to %+v", got, want)
	}
}
