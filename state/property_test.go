package state_test

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
)

// TestEveryKindOfStateMatchesAModel runs the same random programs under each
// mix of delegate, memory budget and materialization.
func TestEveryKindOfStateMatchesAModel(t *testing.T) {
	ttls := []state.TTL{
		{},
		{After: 300 * time.Millisecond, RefreshOnRead: true},
		{After: 300 * time.Millisecond, EventTime: true},
		{After: 200 * time.Millisecond, EventTime: true, RefreshOnRead: true},
	}
	constantly := func(_ testing.TB, o *cairn.Options) {
		o.Materialize = cairn.MaterializePolicy{Every: time.Millisecond, LogBytes: 1}
	}
	choices := []struct {
		off, on string
		setting setting
	}{{"memory", "pebble", onPebble}, {"large", "tiny", tinyBudget}, {"never", "constantly", constantly}}
	for mix := range 1 << len(choices) {
		name, settings := "", []setting{keyGroups(3)}
		for i, choice := range choices {
			if mix>>i&1 == 0 {
				name += choice.off + "/"
			} else {
				name, settings = name+choice.on+"/", append(settings, choice.setting)
			}
		}
		for seed, ttl := range ttls {
			t.Run(name+strconv.Itoa(seed), func(t *testing.T) { runProgram(t, uint64(seed), ttl, settings) })
		}
	}
}

const (
	eventSet = iota
	processingSet
)

// program makes random calls on a store and on a model of it.
type program struct {
	*rig
	random       *rand.Rand
	ttl          state.TTL
	model, saved model
	// recordTime is that of the present step.
	recordTime int64

	value       *state.Value[window, string]
	list        *state.List[window, string]
	table       *state.Map[window, int64, string]
	reducing    *state.Reducing[window, string]
	aggregating *state.Aggregating[window, string, string, int]
	timers      [2]*state.Timers[window]
	cell        *state.Cell[string]
	lists       [2]*state.OperatorList[string]
	broadcast   *state.BroadcastMap[string, string]
}

func runProgram(t *testing.T, seed uint64, ttl state.TTL, settings []setting) {
	p := &program{rig: newRig(t, settings...), random: rand.New(rand.NewPCG(seed, 0)), ttl: ttl, model: newModel()}
	p.millis.Store(0)
	p.declare()
	ok(t, state.AdvanceWatermark(p.Store, 0))
	p.save()
	steps := []func(){p.stepValue, p.stepFolds, p.stepList, p.stepMap, p.stepMapLoop, p.stepTimers, p.stepOperator, p.stepTime}
	for range max(500, 1500/raceSlowdown) {
		switch n := p.random.IntN(400); {
		case n < 2:
			p.crash()
			p.model = p.saved.clone()
			p.declare()
			p.compareAll()
		case n < 10:
			p.save()
		case n < 14:
			p.sweep()
		default:
			p.recordTime = p.model.watermark + p.random.Int64N(150) - 50
			state.SetRecordTime(p.Store, p.recordTime)
			steps[n%len(steps)]()
		}
	}
	p.restart()
	p.declare()
	p.compareAll()
}

func (p *program) declare() {
	var options []state.Option
	if p.ttl.After > 0 {
		options = append(options, p.ttl)
	}
	keys := state.Namespaced(codec.String, codec.Int8)
	lengths := state.Aggregator[string, string, int]{
		New: func() string { return "new" }, Add: join, Merge: join, Result: func(s string) int { return len(s) },
	}
	p.value = must(state.NewValue(p.Store, "value", keys, codec.String, options...))
	p.list = must(state.NewList(p.Store, "list", keys, codec.String, options...))
	p.table = must(state.NewMap(p.Store, "map", keys, codec.Int64, codec.String, options...))
	p.reducing = must(state.NewReducing(p.Store, "reducing", keys, codec.String, join, options...))
	p.aggregating = must(state.NewAggregating(p.Store, "aggregating", keys, codec.String, lengths, options...))
	p.timers[eventSet] = must(state.NewEventTimers(p.Store, "event", keys))
	p.timers[processingSet] = must(state.NewProcessingTimers(p.Store, "processing", keys))
	p.cell = must(state.NewCell(p.Store, "cell", codec.String))
	p.lists[0] = must(state.NewSplitList(p.Store, "split", codec.String))
	p.lists[1] = must(state.NewUnionList(p.Store, "union", codec.String))
	p.broadcast = must(state.NewBroadcastMap(p.Store, "broadcast", codec.String, codec.String))
	p.expire()
}

func (p *program) save() {
	p.checkpoint()
	p.saved = p.model.clone()
}

// A long key lets only a few timers into memory.
var userKeys = []string{"", "key", "key2", "\x00", "\xff", strings.Repeat("long", 300)}

func (p *program) key() window {
	return state.In(userKeys[p.random.IntN(len(userKeys))], int8(p.random.IntN(2)-1))
}

func (p *program) text() string {
	if p.random.IntN(8) == 0 {
		return strings.Repeat("x", p.random.IntN(8000))
	}
	return strconv.Itoa(p.random.IntN(1000))
}

func (p *program) texts(limit int) []string {
	texts := make([]string, p.random.IntN(limit))
	for i := range texts {
		texts[i] = p.text()
	}
	return texts
}

func (p *program) mapKey() int64 { return p.random.Int64N(120) - 60 }

func (p *program) now() int64 {
	if p.ttl.EventTime {
		return p.model.watermark
	}
	return p.millis.Load()
}

func (p *program) expire() {
	maps.DeleteFunc(p.model.slots, func(_ slotKey, s stamped) bool {
		return p.ttl.After > 0 && p.now()-s.at >= p.ttl.After.Milliseconds()
	})
}

// writeTime returns the time that the TTL of a write runs from.
func (p *program) writeTime() int64 {
	if p.ttl.EventTime {
		return max(p.now(), p.recordTime)
	}
	return p.now()
}

func (p *program) write(slot slotKey, value string) {
	p.model.slots[slot] = stamped{value, p.writeTime()}
}

func (p *program) peek(slot slotKey) lookup[string] {
	s, found := p.model.slots[slot]
	return lookup[string]{s.value, found}
}

func (p *program) use(slot slotKey) lookup[string] {
	result := p.peek(slot)
	if result.Found && p.ttl.RefreshOnRead && p.writeTime() > p.model.slots[slot].at {
		p.write(slot, result.Value)
	}
	return result
}

// merge merges two random keys into target, in the store by way of call and in the model.
func (p *program) merge(kind string, target window, call func(window, ...window) error) {
	sources := []window{p.key(), p.key()}
	ok(p.t, call(target, sources...))
	for _, source := range sources {
		if source == target {
			continue
		}
		for _, from := range p.model.members(kind, source) {
			moved, to := p.model.slots[from], slotKey{kind, target, from.member}
			delete(p.model.slots, from)
			switch old := p.peek(to); {
			case kind == "list":
				p.model.append(target, moved)
			case old.Found:
				p.write(to, join(old.Value, moved.value))
			case kind == "map":
				p.model.slots[to] = moved
			default:
				p.write(to, moved.value)
			}
		}
	}
}

// compareAll reads everything, without refreshing it.
func (p *program) compareAll() {
	stored := map[slotKey]string{}
	for _, entry := range all(p.value.All()) {
		stored[slotKey{kind: "value", key: entry.Key}] = entry.Value
	}
	for _, entry := range all(p.reducing.All()) {
		stored[slotKey{kind: "reducing", key: entry.Key}] = entry.Value
	}
	for _, entry := range all(p.aggregating.All()) {
		slot := slotKey{kind: "aggregating", key: entry.Key}
		stored[slot] = p.peek(slot).Value
		equal(p.t, entry.Value, len(stored[slot]))
	}
	for _, key := range all(p.table.Keys()) {
		for _, entry := range all(p.table.PeekRange(key, state.Span[int64]{})) {
			stored[slotKey{"map", key, entry.Key}] = entry.Value
		}
	}
	for _, key := range all(p.list.Keys()) {
		equal(p.t, all(p.list.PeekAll(key)), p.elements(key, p.peek))
		for _, slot := range p.model.members("list", key) {
			stored[slot] = p.peek(slot).Value
		}
	}
	equal(p.t, len(stored), len(p.model.slots))
	for slot, value := range stored {
		equal(p.t, present(value), p.peek(slot))
	}

	broadcast := map[string]string{}
	for _, entry := range all(p.broadcast.All()) {
		broadcast[entry.Key] = entry.Value
	}
	equal(p.t, broadcast, p.model.broadcast)
	equal(p.t, got(p.cell.Get()), p.model.cell)
	equal(p.t, watermark(p.rig), present(p.model.watermark))
	for i := range 2 {
		equal(p.t, must(p.lists[i].Get()), p.model.lists[i])
		equal(p.t, got(p.timers[i].Next()), p.model.firstTimer(i))
	}
}
