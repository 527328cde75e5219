package rawstate

import (
	"errors"
	"math"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/layout"
	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// The behaviour of one task alone is tested through package state.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// secondOfTwo has no backend, so whatever reaches for one panics.
func secondOfTwo(restored taskstate.Unkeyed) (*Store, error) {
	return New(Config{KeyGroups: 2, Groups: ref.Range{Start: 1, End: 2}, Restored: restored})
}

func operatorState(kind catalog.Kind, mode taskstate.ListMode) taskstate.Unkeyed {
	return taskstate.Unkeyed{
		Catalog: must(catalog.Encode([]catalog.State{{Name: "list", Kind: kind, Values: []string{"bytes"}}})),
		Lists:   []taskstate.List{{Name: "list", Mode: mode, Elements: [][]byte{{0, 'a'}, {0, 'b'}}}},
	}
}

func TestUndeclaredListsAreCarriedAlongAndAUnionIsMarkedAsInherited(t *testing.T) {
	union, split := operatorState(catalog.UnionList, taskstate.Union), operatorState(catalog.SplitList, taskstate.Split)
	got := must(must(secondOfTwo(union)).Snapshot())
	if union.Lists[0].Inherited = 2; !reflect.DeepEqual(got, union) {
		t.Errorf("of a union list the second task has %+v", got)
	}
	if got := must(must(secondOfTwo(split)).Snapshot()); !reflect.DeepEqual(got, split) {
		t.Errorf("of a split list the second task has %+v", got)
	}
}

func TestOperatorStateMustMatchTheCatalogue(t *testing.T) {
	mismatched := operatorState(catalog.SplitList, taskstate.Union)
	for _, restored := range []taskstate.Unkeyed{mismatched, {Lists: mismatched.Lists}, {Catalog: []byte("junk")}} {
		if _, err := secondOfTwo(restored); err == nil {
			t.Errorf("%+v was accepted", restored)
		}
	}
}

func TestAnotherTasksKeyIsRefused(t *testing.T) {
	s := must(secondOfTwo(taskstate.Unkeyed{}))
	table := must(s.Table(catalog.State{Name: "values", Kind: catalog.Value, Values: []string{"bytes"}}))
	queue := must(s.Queue(catalog.State{Name: "timers", Kind: catalog.EventTimers}))
	key := []byte{0}
	for statebackend.KeyGroup(key, 2) != 0 {
		key[0]++
	}
	_, err := table.AppendKey(nil, key, nil)
	for _, err := range []error{err, queue.Set(1, key, nil), queue.Delete(1, key, nil)} {
		if !errors.Is(err, statebackend.ErrWrongTask) {
			t.Errorf("got %v", err)
		}
	}
	if _, ok := table.FinishKey(append(make([]byte, KeyRoom), key...)); ok {
		t.Error("FinishKey took it")
	}
}

// oneRow is a backend whose every row has the same members.
type oneRow struct {
	statebackend.Keyed
	members [][]byte
}

func (oneRow) Put(_, _ []byte) error { return nil }

func (r oneRow) ScanRow(_ []byte, _ statebackend.Span, visit statebackend.Visitor) error {
	for i := 0; i < len(r.members) && visit(r.members[i], nil); {
		i++
	}
	return nil
}

func TestAMalformedTimerAtOrBehindTheFrontIsAnError(t *testing.T) {
	sound := layout.AppendTimer(nil, 1, []byte("k"), nil)
	for _, members := range [][][]byte{{sound[:3]}, {sound[:len(sound)-1]}, {sound, {0xFF}}} {
		s := must(New(Config{KeyGroups: 1, Groups: ref.Range{End: 1}, Keyed: oneRow{members: members}}))
		queue := must(s.Queue(catalog.State{Name: "timers", Kind: catalog.EventTimers}))
		if err := queue.Set(1, []byte("k"), nil); err != nil {
			t.Fatal(err)
		}
		if _, _, err := queue.Next(); !errors.Is(err, ErrMalformed) {
			t.Errorf("%x gave %v", members, err)
		}
	}
}

func TestFinishKeyAgreesWithAppendKey(t *testing.T) {
	s := must(New(Config{KeyGroups: 1000, Groups: ref.Range{End: 1000}}))
	table := must(s.Table(catalog.State{Name: "values", Kind: catalog.Value, Values: []string{"bytes"}}))
	for size := range 2 * ShortKey {
		got, ok := table.FinishKey(make([]byte, KeyRoom+size))
		if want := must(table.AppendKey(nil, make([]byte, size), nil)); ok != (size <= ShortKey) || ok && string(got) != string(want) {
			t.Fatalf("a key of %d bytes gives %x, %v", size, got, ok)
		}
	}
}

func TestTheTournamentIsWonByTheEarliestAndThenTheLowestGroup(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		groups := rapid.IntRange(1, 11).Draw(t, "groups")
		tournament, times := newTournament(groups), map[int]int64{}
		for range 50 {
			group := rapid.IntRange(0, groups-1).Draw(t, "group")
			if at := rapid.SampledFrom([]int64{0, math.MinInt64, 1, 2, math.MaxInt64}).Draw(t, "at"); at == 0 {
				delete(times, group)
				tournament.set(group, nobody)
			} else {
				times[group] = at
				tournament.set(group, contender{at, group})
			}
			want := nobody
			for group := groups - 1; group >= 0; group-- {
				if at, ok := times[group]; ok && at <= want.at {
					want = contender{at, group}
				}
			}
			if got := tournament.first(); got != want {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}
