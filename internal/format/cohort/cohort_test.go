package cohort

import (
	"testing"

	"github.com/fxamacker/cbor/v2"

	"github.com/cairn-state/cairn/internal/format/taskstate"
	"github.com/cairn-state/cairn/ref"
)

// FuzzCohorts splits a task in two and joins it again, as rescales would.
func FuzzCohorts(f *testing.F) {
	groups := ref.Range{End: 8}
	states := []taskstate.CohortState{{Name: "seen", Millis: 9, Pass: &taskstate.Pass{Next: []byte("header")}}, {Name: "timers", Closed: new(int64(7))}}
	seed, err := cbor.Marshal([]taskstate.Cohort{
		{Groups: ref.Range{End: 2}, Watermark: new(int64(5)), States: states},
		{Groups: ref.Range{Start: 2, End: 5}, Watermark: new(int64(6)), States: states},
		{Groups: ref.Range{Start: 5, End: 8}, Target: new(int64(3))},
	})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var before, after taskstate.Unkeyed
		if cbor.Unmarshal(data, &before.Cohorts) != nil || Check(before.Cohorts, groups) != nil {
			return
		}
		Set(&after, append(Of(before, ref.Range{End: 4}), Of(before, ref.Range{Start: 4, End: 8})...))
		if err := Check(after.Cohorts, groups); err != nil {
			t.Fatal(err)
		}
		for group := range groups.End {
			one := ref.Range{Start: group, End: group + 1}
			if was, is := Of(before, one)[0], Of(after, one)[0]; !level(was, is) {
				t.Errorf("group %d had %+v, and has %+v", group, was, is)
			}
		}
		if err := Check([]taskstate.Cohort{{Groups: groups, States: Blend(before.Cohorts, []string{"timers"}).States}}, groups); err != nil {
			t.Errorf("their blend is unsound: %v", err)
		}
	})
}
