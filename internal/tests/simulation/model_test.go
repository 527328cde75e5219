package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// keyedPartitions is the number of partitions whose records change keyed state.
// Each has keys of its own, so the state depends only on how far each has been read.
const keyedPartitions = 4

type action uint8

const (
	setValue action = iota
	readValue
	clearValue
	appendToList
	clearList
	putInMap
	deleteFromMap
	clearMap
	setTimer
	deleteTimer
	// advance goes to every task. It fires the partition's timers, and changes the broadcast state.
	advance
)

var actionMix = []action{
	setValue, setValue, setValue, readValue, readValue, clearValue, appendToList, appendToList, clearList,
	putInMap, putInMap, deleteFromMap, clearMap, setTimer, setTimer, setTimer, deleteTimer, advance,
}

type record struct {
	partition, offset int
	action            action
	key               string
	// number is a map's key or a time.
	number int64
	// value is what to write, or what a read must find.
	value string
	// fires is the timers that an advance must fire, in order.
	fires []cell
}

// time is the record's event time.
func (r record) time() int64 { return int64(r.offset / 8) }

// cell is the address of one piece of state.
type cell struct {
	state, key string
	number     int64
}

func compareCells(a, b cell) int {
	return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.key, b.key), cmp.Compare(a.state, b.state))
}

// model is all keyed and broadcast state, as a plain map.
type model map[cell]string

func timersName(partition int) string { return fmt.Sprint("timers", partition) }

func firedElement(at int64) string { return fmt.Sprintf("fired@%d,", at) }

func (m model) apply(r record) {
	switch r.action {
	case setValue:
		m[cell{"values", r.key, 0}] = r.value
	case readValue:
	case clearValue:
		delete(m, cell{"values", r.key, 0})
	case appendToList:
		m[cell{"lists", r.key, 0}] += r.value
	case clearList:
		delete(m, cell{"lists", r.key, 0})
	case putInMap:
		m[cell{"maps", r.key, r.number}] = r.value
	case deleteFromMap:
		delete(m, cell{"maps", r.key, r.number})
	case clearMap:
		maps.DeleteFunc(m, func(c cell, _ string) bool { return c.state == "maps" && c.key == r.key })
	case setTimer:
		m[cell{timersName(r.partition), r.key, r.number}] = ""
	case deleteTimer:
		delete(m, cell{timersName(r.partition), r.key, r.number})
	case advance:
		for _, timer := range r.fires {
			delete(m, timer)
			m[cell{"lists", timer.key, 0}] += firedElement(timer.number)
		}
		m[cell{"broadcast", "", int64(r.partition)}] = r.value
	}
}

// timers returns a partition's pending timers, earliest first.
func (m model) timers(partition int) (pending []cell) {
	name := timersName(partition)
	for c := range m {
		if c.state == name {
			pending = append(pending, c)
		}
	}
	slices.SortFunc(pending, compareCells)
	return pending
}

// differences describes the first few cells in which got is not want.
func differences(got, want model) string {
	all := maps.Clone(got)
	maps.Copy(all, want)
	var found []string
	for _, c := range slices.SortedFunc(maps.Keys(all), compareCells) {
		gotValue, has := got[c]
		if wantValue, wanted := want[c]; has != wanted || gotValue != wantValue {
			found = append(found, fmt.Sprintf("%v is %.60q (present: %t), want %.60q (%t)", c, gotValue, has, wantValue, wanted))
		}
	}
	return strings.Join(found[:min(5, len(found))], "; ")
}

// input is a set of partitions that can be read again from any offset. Their
// records are made up when first read. Any goroutine may call it.
type input struct {
	// keys is the number of keys in a partition, and padding bounds the size of a value.
	keys, padding int

	mu         sync.Mutex
	partitions []partition
}

type partition struct {
	dice    *dice
	records []record
	// latest is the state after all of records.
	latest model
	ended  bool
}

func newInput(seed uint64, partitions, keys, padding int) *input {
	in := &input{keys: keys, padding: padding, partitions: make([]partition, partitions)}
	for i := range in.partitions {
		in.partitions[i] = partition{dice: newDice(^seed, uint64(i)), latest: model{}}
	}
	return in
}

// read reports false at the end of the partition.
func (in *input) read(index, offset int) (record, bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	p := &in.partitions[index]
	for !p.ended && len(p.records) <= offset {
		r := in.makeUp(index)
		p.latest.apply(r)
		p.records = append(p.records, r)
	}
	if offset >= len(p.records) {
		return record{}, false
	}
	return p.records[offset], true
}

func (in *input) makeUp(index int) record {
	p := &in.partitions[index]
	r := record{partition: index, offset: len(p.records), action: pick(p.dice, actionMix...), key: fmt.Sprintf("%d/%d", index, p.dice.below(in.keys))}
	r.value = fmt.Sprintf("%d%s,", r.offset, strings.Repeat("x", p.dice.below(in.padding+1)))
	now := r.time()
	switch r.action {
	case readValue:
		r.value = p.latest[cell{"values", r.key, 0}]
	case putInMap, deleteFromMap:
		r.number = int64(p.dice.below(4))
	case setTimer:
		r.number = now - 1 + int64(p.dice.below(8)) // some are late, and many share an instant
	case deleteTimer:
		if pending := p.latest.timers(index); len(pending) > 0 {
			timer := pick(p.dice, pending...)
			r.key, r.number = timer.key, timer.number
		}
	case advance:
		r.number, r.fires = now, slices.DeleteFunc(p.latest.timers(index), func(timer cell) bool { return timer.number > now })
	default:
	}
	return r
}

// end lets a partition grow no further.
func (in *input) end(index int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.partitions[index].ended = true
}

// length returns the number of records in a partition so far, and whether that is all.
func (in *input) length(index int) (records int, ended bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.partitions[index].records), in.partitions[index].ended
}

// stateAt returns the state once the keyed partitions have been read up to the given places.
func (in *input) stateAt(at places) (state model, records int) {
	state = model{}
	for index := range keyedPartitions {
		for offset := range at[index].offset {
			r, _ := in.read(index, offset)
			state.apply(r)
			records++
		}
	}
	return state, records
}
