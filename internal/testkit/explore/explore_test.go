package explore_test

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/cairn-state/cairn/internal/testkit/explore"
)

// counter goes from 0 to 20 in steps of 1 and 5.
func counter() explore.Model[int, int] {
	return explore.Model[int, int]{
		Moves:       func(n int) []int { return slices.DeleteFunc([]int{1, 5}, func(step int) bool { return n+step > 20 }) },
		Apply:       func(n, step int) (int, error) { return n + step, nil },
		Fingerprint: func(n int) explore.Sum { return explore.Sum{Lo: uint64(n)} },
		Benign:      func(step int) bool { return step == 1 },
		AtRest:      func(int) error { return nil },
	}
}

func TestSearchCountsEachStateOnce(t *testing.T) {
	if got := explore.Search(counter()); got.Err != nil || got.States != 21 || got.Moves != 20+16 {
		t.Fatalf("%+v", got)
	}
}

func TestSearchGivesAShortestTrace(t *testing.T) {
	unsafe, stuck, circling := counter(), counter(), counter()
	unsafe.Apply = func(n, step int) (int, error) {
		if n+step == 11 {
			return 0, errors.New("eleven")
		}
		return n + step, nil
	}
	stuck.AtRest = func(int) error { return errors.New("stuck") }
	circling.Apply = func(n, step int) (int, error) {
		if step == 1 && n == 6 {
			return 5, nil
		}
		return n + step, nil
	}
	circling.Benign = func(int) bool { return true }
	circling.Start = 4
	for _, test := range []struct {
		model explore.Model[int, int]
		want  []int
	}{{unsafe, []int{1, 5, 5}}, {stuck, []int{5, 5, 5, 5}}, {circling, nil}} {
		if got := explore.Search(test.model); got.Err == nil || !slices.Equal(got.Trace, test.want) {
			t.Errorf("got %+v, want the trace %v", got, test.want)
		}
	}
}

type sample struct {
	byName map[string][]int
	rows   [2][]*string
	err    error
	shared *int
}

func newSample() *sample {
	return &sample{byName: map[string][]int{"a": {1}, "b": {2}, "c": nil}, rows: [2][]*string{{new("x")}, {nil}}, shared: new(1)}
}

func TestEveryChangeToACloneShowsInItsFingerprintAlone(t *testing.T) {
	values := &explore.Values{Immutable: []reflect.Type{reflect.TypeFor[*int]()}}
	original := newSample()
	sum := explore.Fingerprint(values, original)
	for i, change := range []func(*sample){
		func(s *sample) { s.byName["a"][0]++ },
		func(s *sample) { s.byName["a"], s.byName["b"] = s.byName["b"], s.byName["a"] },
		func(s *sample) { delete(s.byName, "c") },
		func(s *sample) { *s.rows[0][0] = "y" },
		func(s *sample) { s.rows[1][0] = new("") },
		func(s *sample) { s.rows[0], s.rows[1] = append(s.rows[0], nil), nil },
		func(s *sample) { s.err = errors.New("") },
		func(s *sample) { s.shared = new(2) },
	} {
		clone := explore.Clone(values, original)
		if explore.Fingerprint(values, clone) != sum || clone.shared != original.shared {
			t.Fatal("the clone differs")
		}
		if change(clone); explore.Fingerprint(values, clone) == sum || !reflect.DeepEqual(original, newSample()) {
			t.Errorf("change %d went unnoticed, or reached the original", i)
		}
	}
}
