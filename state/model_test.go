package state_test

import (
	"maps"
	"slices"

	"github.com/cairn-state/cairn/state"
)

type (
	window = state.Scoped[string, int8]

	// stamped is a value and the time that its TTL runs from.
	stamped struct {
		value string
		at    int64
	}

	timer struct {
		key window
		at  int64
	}

	// slotKey names one stored value of the model: member is a map key or a list position.
	slotKey struct {
		kind   string
		key    window
		member int64
	}
)

// model is what a store should hold, in plain maps and slices.
type model struct {
	slots     map[slotKey]stamped
	appended  int64
	timers    [2]map[timer]bool
	watermark int64
	cell      lookup[string]
	lists     [2][]string
	broadcast map[string]string
}

func newModel() model {
	return model{slots: map[slotKey]stamped{}, timers: [2]map[timer]bool{{}, {}}, broadcast: map[string]string{}}
}

func (m model) clone() model {
	m.slots, m.broadcast = maps.Clone(m.slots), maps.Clone(m.broadcast)
	for i := range 2 {
		m.timers[i], m.lists[i] = maps.Clone(m.timers[i]), slices.Clone(m.lists[i])
	}
	return m
}

// members returns the slots of one list or map, in order.
func (m *model) members(kind string, key window) []slotKey {
	var members []slotKey
	for slot := range m.slots {
		if slot.kind == kind && slot.key == key {
			members = append(members, slot)
		}
	}
	slices.SortFunc(members, func(a, b slotKey) int { return int(a.member - b.member) })
	return members
}

func (m *model) clear(kind string, key window) {
	maps.DeleteFunc(m.slots, func(slot slotKey, _ stamped) bool { return slot.kind == kind && slot.key == key })
}

func (m *model) append(key window, element stamped) {
	m.appended++
	m.slots[slotKey{"list", key, m.appended}] = element
}

// firstTimer returns the time of the earliest timer of a set.
func (m *model) firstTimer(set int) (first lookup[int64]) {
	for t := range m.timers[set] {
		if !first.Found || t.at < first.Value {
			first = present(t.at)
		}
	}
	return first
}

// join is not commutative, so it shows the order of a merge.
func join(a, b string) string {
	joined := a + "+" + b
	return joined[max(0, len(joined)-40):]
}
