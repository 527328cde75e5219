package changelog_test

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
)

var seeds = flag.Uint64("seeds", 1, "runs of the model test for each setting")

func TestAgreesWithAPlainMap(t *testing.T) {
	for name, provider := range map[string]statebackend.Provider{"memory": memory.New(), "lsm": lsm.New()} {
		for _, budget := range []int64{tinyBudget, 256 << 10, largeBudget} {
			for seed := range *seeds {
				t.Run(fmt.Sprintf("%s/budget=%d/seed=%d", name, budget, seed), func(t *testing.T) {
					m := &model{Rand: rand.New(rand.NewPCG(seed, uint64(budget)+uint64(len(name)))), want: contents{}}
					m.fixture = setup{provider: provider, budget: budget}.open(t)
					for range 2500 {
						m.step()
					}
					m.settle()
					m.compareAll()
				})
			}
		}
	}
}

// contents is the plain map, by row. A point is a row whose one member has no name.
type contents map[string]map[string]string

type pair struct{ key, value string }

func (c contents) clone() contents {
	clone := contents{}
	for row, members := range c {
		clone[row] = maps.Clone(members)
	}
	return clone
}

func split(key []byte) (row, member string) {
	size, _ := bytekey.RowSize(key)
	return string(key[:size]), string(key[size:])
}

func (c contents) get(key []byte) (string, bool) {
	row, member := split(key)
	value, ok := c[row][member]
	return value, ok
}

func (c contents) pairs(keep func(row []byte) bool) (pairs []pair) {
	for _, row := range slices.Sorted(maps.Keys(c)) {
		if keep([]byte(row)) {
			for _, member := range slices.Sorted(maps.Keys(c[row])) {
				pairs = append(pairs, pair{row + member, c[row][member]})
			}
		}
	}
	return pairs
}

func collect(pairs *[]pair, limit int) statebackend.Visitor {
	return func(key, value []byte) bool {
		*pairs = append(*pairs, pair{string(key), string(value)})
		return len(*pairs) != limit
	}
}

// model drives a backend and the plain map alike.
type model struct {
	*fixture
	*rand.Rand
	want contents
	// rising numbers the members that are appended.
	rising int

	pending   *changelog.Capture
	atCapture contents

	walk *walk
}

// walk is a pass that is under way.
type walk struct {
	cursor statebackend.Cursor
	last   string
	// owed holds the keys that have been present all along, and not yet visited.
	owed map[string]bool
}

var states = []statebackend.StateID{values, others, rows, queues}

func (m *model) step() {
	switch n := m.IntN(1000); {
	case n < 330:
		m.set(m.anyKey())
	case n < 450:
		m.remove(m.anyKey())
	case n < 630:
		m.read(m.anyKey())
	case n < 780:
		m.scan(m.anyRow(), m.anySpan(), m.IntN(30))
	case n < 830:
		row := m.anyRow()
		for range m.IntN(60) {
			m.rising++
			m.set(memberOf(row, m.rising))
		}
	case n < 835:
		row := m.anyRow()
		deleted, err := m.ClearRow(row)
		if must(m.t, err); deleted != len(m.want[string(row)]) {
			m.t.Fatalf("row %x had %d members, want %d", row, deleted, len(m.want[string(row)]))
		}
		for member := range m.want[string(row)] {
			m.forget(append(row[:len(row):len(row)], member...))
		}
	case n < 870:
		row := m.anyRow()
		for _, taken := range m.scan(row, statebackend.Span{Reverse: m.IntN(4) == 0}, m.IntN(80)) {
			m.remove(append(row[:len(row):len(row)], taken.key...))
		}
	case n < 950:
		m.continueWalk()
	case n < 960:
		m.prefetch()
	case n < 970:
		m.cut()
	case n < 985:
		_, err := m.Fold(m.t.Context(), 0)
		must(m.t, err)
	case n < 997:
		m.materializeStep()
	default:
		m.restore()
	}
}

func (m *model) anyRow() []byte {
	if m.IntN(3) == 0 {
		return keyOf(queues, m.Int())
	}
	return keyOf(rows, m.IntN(1+m.IntN(30)))
}

// anyMember favours names that are in use. A few are too long for a narrow header.
func (m *model) anyMember() []byte {
	switch n := m.IntN(40); {
	case n == 0:
		return append(bytes.Repeat([]byte{0xFF}, 300), byte(m.IntN(3)))
	case n == 1:
		return []byte{1, byte(m.IntN(3))}
	case n < 20:
		return number(m.IntN(12))
	default:
		return number(m.IntN(m.rising + 50))
	}
}

func (m *model) anyKey() []byte {
	if m.IntN(2) == 0 {
		return keyOf(states[m.IntN(2)], m.IntN(1+m.IntN(400)))
	}
	return append(m.anyRow(), m.anyMember()...)
}

func (m *model) anySpan() (span statebackend.Span) {
	if m.IntN(3) == 0 {
		span.Lower = m.anyMember()
	}
	if m.IntN(3) == 0 {
		span.Upper = m.anyMember()
	}
	span.Reverse = m.IntN(3) == 0
	return span
}

func (m *model) set(key []byte) {
	value := string(number(m.Int()))
	switch n := m.IntN(200); {
	case n == 0:
		value = strings.Repeat(value, m.IntN(500))
	case n < 40:
		value = strings.Repeat(value, m.IntN(6))
	}
	m.put(key, value)
	row, member := split(key)
	if m.want[row] == nil {
		m.want[row] = map[string]string{}
	}
	m.want[row][member] = value
}

func (m *model) remove(key []byte) {
	must(m.t, m.Delete(key))
	m.forget(key)
}

func (m *model) forget(key []byte) {
	row, member := split(key)
	delete(m.want[row], member)
	if m.walk != nil {
		delete(m.walk.owed, string(key))
	}
}

func (m *model) read(key []byte) {
	value, ok := m.want.get(key)
	if !ok {
		value = missing
	}
	m.expect(key, value)
}

func (m *model) prefetch() {
	keys := [][]byte{m.anyRow()}
	for range m.IntN(60) {
		keys = append(keys, m.anyKey())
	}
	must(m.t, m.Prefetch(keys))
}

// scan reads a row, up to limit members if that is not 0.
func (m *model) scan(row []byte, span statebackend.Span, limit int) []pair {
	var got, want []pair
	must(m.t, m.ScanRow(row, span, collect(&got, limit)))
	members := m.want[string(row)]
	for _, member := range slices.Sorted(maps.Keys(members)) {
		if member >= string(span.Lower) && (span.Upper == nil || member < string(span.Upper)) {
			want = append(want, pair{member, members[member]})
		}
	}
	if span.Reverse {
		slices.Reverse(want)
	}
	if limit > 0 {
		want = want[:min(limit, len(want))]
	}
	samePairs(m.t, fmt.Sprintf("row %x", row), got, want)
	return got
}

func samePairs(t testing.TB, what string, got, want []pair) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s: entry %d is %.40x, want %.40x", what, i, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s: %d entries, want %d", what, len(got), len(want))
	}
}

func (m *model) pairsOf(state statebackend.StateID) []pair {
	return m.want.pairs(func(row []byte) bool {
		return bytekey.StateOf(row) == state && m.groups.Contains(bytekey.GroupOf(row))
	})
}

func (m *model) continueWalk() {
	if m.walk == nil {
		state := states[m.IntN(len(states))]
		m.walk = &walk{cursor: m.Walk(state), owed: map[string]bool{}}
		for _, p := range m.pairsOf(state) {
			m.walk.owed[p.key] = true
		}
	}
	var got []pair
	done, err := m.walk.cursor.Next(collect(&got, 1+m.IntN(60)))
	must(m.t, err)
	for _, p := range got {
		if value, ok := m.want.get([]byte(p.key)); !ok || value != p.value || p.key <= m.walk.last {
			m.t.Fatalf("after %x a walk gave %x; the map has %x (%v)", m.walk.last, p, value, ok)
		}
		m.walk.last = p.key
		delete(m.walk.owed, p.key)
	}
	if done && len(m.walk.owed) > 0 {
		m.t.Fatalf("a walk missed %d keys", len(m.walk.owed))
	} else if done {
		m.walk = nil
	}
}

func (m *model) compareAll() {
	for _, state := range states {
		var got []pair
		_, err := m.Walk(state).Next(collect(&got, 0))
		must(m.t, err)
		samePairs(m.t, fmt.Sprintf("state %x", state), got, m.pairsOf(state))
	}
}

// materializeStep starts a capture or ends one, so that writes come between the two.
func (m *model) materializeStep() {
	if m.pending != nil {
		m.settle()
		return
	}
	m.pending, m.atCapture = m.capture(), m.want.clone()
}

func (m *model) settle() {
	if m.pending == nil {
		return
	}
	snapshot, err := m.pending.Wait(m.t.Context())
	must(m.t, err)
	var got []pair
	must(m.t, snapshot.Scan(m.t.Context(), collect(&got, 0)))
	samePairs(m.t, "snapshot", got, m.atCapture.pairs(func([]byte) bool { return true }))
	m.Adopt(m.store(snapshot, m.pending.End()))
	m.pending = nil
}

// finish checkpoints, loses some later writes, and closes.
func (m *model) finish() []ref.Part {
	parts := m.checkpoint()
	for _, part := range parts {
		for object := range part.Objects() {
			if m.bucket.releases(object) > 0 {
				m.t.Fatalf("a cut names %s, which was released", object.Name)
			}
		}
	}
	m.put(keyOf(values, m.groups.Start), "lost")
	m.close()
	m.pending, m.walk = nil, nil
	return parts
}

// restore reopens from a checkpoint, at times by way of two tasks that each run for a while.
func (m *model) restore() {
	whole, parts := m.setup, m.finish()
	if border := m.IntN(2 * allGroups.End); border > 0 && border < allGroups.End {
		parts = append(m.runTask(whole, parts, ref.Range{End: border}), m.runTask(whole, parts, ref.Range{Start: border, End: allGroups.End})...)
	}
	whole.parts = parts
	if m.fixture = whole.open(m.t); m.IntN(2) == 0 {
		m.compareAll()
	}
}

func (m *model) runTask(task setup, parts []ref.Part, groups ref.Range) []ref.Part {
	task.groups, task.parts = groups, nil
	for _, part := range parts {
		if part.Groups = part.Groups.Intersect(groups); part.Groups.Len() > 0 {
			task.parts = append(task.parts, part)
		}
	}
	m.fixture = task.open(m.t)
	m.compareAll()
	for range m.IntN(4) {
		for range 30 {
			if key := m.anyKey(); !groups.Contains(bytekey.GroupOf(key)) {
				continue
			} else if m.IntN(2) == 0 {
				m.set(key)
			} else {
				m.remove(key)
			}
		}
		m.cut()
	}
	if m.IntN(2) == 0 {
		m.Adopt(m.base())
		m.bucket.forgetReleases() // the other task may still name them
	}
	return m.finish()
}
