package state_test

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/state"
)

// Each step makes one random call on the store, and checks it against the model.

func (p *program) stepValue() {
	key, text := p.key(), p.text()
	slot := slotKey{kind: "value", key: key}
	switch p.random.IntN(8) {
	case 0:
		equal(p.t, got(p.value.Peek(key)), p.peek(slot))
	case 1, 2:
		ok(p.t, p.value.Prefetch(key, p.key()))
		equal(p.t, got(p.value.Get(key)), p.use(slot))
	case 3:
		ok(p.t, p.value.Clear(key))
		delete(p.model.slots, slot)
	case 4:
		p.merge("value", key, func(target window, sources ...window) error { return p.value.Merge(join, target, sources...) })
	default:
		ok(p.t, p.value.Set(key, text))
		p.write(slot, text)
	}
}

func (p *program) stepFolds() {
	key, text := p.key(), p.text()
	reduced, aggregated := slotKey{kind: "reducing", key: key}, slotKey{kind: "aggregating", key: key}
	switch p.random.IntN(6) {
	case 0:
		equal(p.t, got(p.reducing.Get(key)), p.use(reduced))
		accumulator := p.use(aggregated)
		equal(p.t, got(p.aggregating.Get(key)), lookup[int]{len(accumulator.Value), accumulator.Found})
	case 1:
		ok(p.t, errors.Join(p.reducing.Clear(key), p.aggregating.Clear(key)))
		delete(p.model.slots, reduced)
		delete(p.model.slots, aggregated)
	case 2:
		p.merge("reducing", key, p.reducing.Merge)
		p.merge("aggregating", key, p.aggregating.Merge)
	default:
		ok(p.t, errors.Join(p.reducing.Add(key, text), p.aggregating.Add(key, text)))
		if old := p.peek(aggregated); old.Found {
			p.write(aggregated, join(old.Value, text))
		} else {
			p.write(aggregated, join("new", text))
		}
		if old := p.peek(reduced); old.Found {
			text = join(old.Value, text)
		}
		p.write(reduced, text)
	}
}

func (p *program) elements(key window, read func(slotKey) lookup[string]) (elements []string) {
	for _, slot := range p.model.members("list", key) {
		elements = append(elements, read(slot).Value)
	}
	return elements
}

func (p *program) stepList() {
	key := p.key()
	var added []string
	switch p.random.IntN(10) {
	case 0:
		equal(p.t, all(p.list.PeekAll(key)), p.elements(key, p.peek))
	case 1:
		ok(p.t, p.list.Prefetch(key))
		equal(p.t, must(p.list.Get(key)), p.elements(key, p.use))
	case 2:
		ok(p.t, p.list.Clear(key))
		p.model.clear("list", key)
	case 3:
		p.merge("list", key, p.list.Merge)
	case 4:
		added = p.texts(4)
		ok(p.t, p.list.Set(key, added))
		p.model.clear("list", key)
	case 5:
		added = p.texts(40)
		ok(p.t, p.list.Append(key, added...))
	default:
		equal(p.t, must(p.list.IsEmpty(key)), len(p.model.members("list", key)) == 0)
		added = []string{p.text()}
		ok(p.t, p.list.Append(key, added[0]))
	}
	for _, text := range added {
		p.model.append(key, stamped{text, p.writeTime()})
	}
}

func (p *program) put(key window, mapKey int64) {
	text := p.text()
	ok(p.t, p.table.Put(key, mapKey, text))
	p.write(slotKey{"map", key, mapKey}, text)
}

func (p *program) remove(key window, mapKey int64) {
	ok(p.t, p.table.Delete(key, mapKey))
	delete(p.model.slots, slotKey{"map", key, mapKey})
}

// span returns a random span, and the same as the bounds of a half-open range.
func (p *program) span() (span state.Span[int64], lower, upper int64) {
	lower, upper = -100, 100
	if p.random.IntN(2) == 0 {
		lower = p.mapKey()
		span = state.From(lower)
	}
	switch bound := p.mapKey(); p.random.IntN(3) {
	case 0:
		span, upper = span.Below(bound), bound
	case 1:
		span, upper = span.Through(bound), bound+1
	}
	return span, lower, upper
}

func (p *program) within(key window, lower, upper int64) []slotKey {
	return slices.DeleteFunc(p.model.members("map", key), func(s slotKey) bool { return s.member < lower || s.member >= upper })
}

func (p *program) stepMap() {
	key, mapKey := p.key(), p.mapKey()
	switch p.random.IntN(12) {
	case 0:
		equal(p.t, got(p.table.Peek(key, mapKey)), p.peek(slotKey{"map", key, mapKey}))
		equal(p.t, must(p.table.IsEmpty(key)), len(p.model.members("map", key)) == 0)
	case 1, 2:
		equal(p.t, got(p.table.Get(key, mapKey)), p.use(slotKey{"map", key, mapKey}))
	case 3:
		p.remove(key, mapKey)
	case 4:
		ok(p.t, p.table.Clear(key))
		p.model.clear("map", key)
	case 5:
		span, lower, upper := p.span()
		ok(p.t, p.table.DeleteRange(key, span))
		for _, slot := range p.within(key, lower, upper) {
			delete(p.model.slots, slot)
		}
	case 6:
		p.merge("map", key, func(target window, sources ...window) error { return p.table.Merge(join, target, sources...) })
	default:
		for range p.random.IntN(30) {
			p.put(key, p.mapKey())
		}
	}
}

// stepMapLoop ranges over a map while it changes it. Each turn must yield what then comes next.
func (p *program) stepMapLoop() {
	key, backward := p.key(), p.random.IntN(2) == 0
	span, lower, upper := p.span()
	if backward {
		span = span.Backward()
	}
	for entry, err := range p.table.Range(key, span) {
		ok(p.t, err)
		left := p.within(key, lower, upper)
		if len(left) == 0 {
			p.t.Fatalf("%d comes after the last entry", entry.Key)
		}
		next := left[0]
		if backward {
			next = left[len(left)-1]
			upper = next.member
		} else {
			lower = next.member + 1
		}
		equal(p.t, entry, state.Entry[int64, string]{Key: next.member, Value: p.use(next).Value})
		switch p.random.IntN(30) {
		case 0:
			return
		case 1, 2:
			p.put(key, p.mapKey())
		case 3, 4:
			p.remove(key, entry.Key+p.random.Int64N(7)-3)
		}
	}
	equal(p.t, p.within(key, lower, upper), nil)
}

func (p *program) changeTimer(set int, around int64) {
	t := timer{p.key(), around + p.random.Int64N(200) - 10}
	if p.random.IntN(4) == 0 {
		ok(p.t, p.timers[set].Delete(t.key, t.at))
		delete(p.model.timers[set], t)
	} else {
		ok(p.t, p.timers[set].Set(t.key, t.at))
		p.model.timers[set][t] = true
	}
}

func (p *program) stepTimers() {
	set := p.random.IntN(2)
	for range p.random.IntN(30) {
		p.changeTimer(set, [2]int64{p.model.watermark, p.millis.Load()}[set])
	}
	equal(p.t, got(p.timers[set].Next()), p.model.firstTimer(set))
}

func (p *program) stepTime() {
	p.millis.Add(p.random.Int64N(30))
	p.advance(processingSet, p.millis.Load())
	p.advance(eventSet, p.model.watermark+p.random.Int64N(40)-5)
	equal(p.t, present(p.model.watermark), watermark(p.rig))
	p.expire()
}

func (p *program) advance(set int, to int64) {
	raise := func(to int64) {
		if set == eventSet {
			p.model.watermark = max(p.model.watermark, to)
		}
	}
	errCallback := errors.New("the callback failed")
	err := p.timers[set].Advance(to, func(key window, at int64) error {
		if !p.model.timers[set][timer{key, at}] || at > to || at != p.model.firstTimer(set).Value {
			return fmt.Errorf("%.20v fired at %d, out of turn", key, at)
		}
		raise(at)
		if p.random.IntN(100) == 0 {
			return errCallback
		}
		delete(p.model.timers[set], timer{key, at})
		if p.random.IntN(5) == 0 {
			p.changeTimer(set, at)
		}
		return nil
	})
	if errors.Is(err, errCallback) {
		return
	}
	ok(p.t, err)
	raise(to)
	if first := p.model.firstTimer(set); first.Found && first.Value <= to {
		p.t.Fatalf("a timer at %d did not fire by %d", first.Value, to)
	}
}

func (p *program) stepOperator() {
	which, key, text, texts := p.random.IntN(2), p.key().Key, p.text(), p.texts(3)
	switch p.random.IntN(7) {
	case 0:
		ok(p.t, errors.Join(p.cell.Clear(), p.broadcast.Delete(key)))
		p.model.cell = lookup[string]{}
		delete(p.model.broadcast, key)
	case 1:
		ok(p.t, p.lists[which].Set(texts))
		p.model.lists[which] = texts
	case 2, 3:
		ok(p.t, p.lists[which].Append(texts...))
		p.model.lists[which] = append(p.model.lists[which], texts...)
	default:
		ok(p.t, errors.Join(p.cell.Set(text), p.broadcast.Put(key, text)))
		p.model.cell, p.model.broadcast[key] = present(text), text
	}
	want, found := p.model.broadcast[key]
	equal(p.t, got(p.broadcast.Get(key)), lookup[string]{want, found})
	equal(p.t, got(p.cell.Get()), p.model.cell)
}
