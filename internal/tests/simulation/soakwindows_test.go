package simulation

import (
	"errors"
	"fmt"
	"time"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/state"
	"github.com/cairn-state/cairn/window"
)

// A record's number is its time and its value. The records of each visitLength go in turn to
// visitors keys that are never used again, so whatever a closed window leaves behind piles up.
const visitors, visitLength = 1000, 10_000

func visitorOf(record int64) int64 { return record/visitLength*visitors + record%visitors }

// visits is the soak's window job. Every result follows from the number of records, so it needs no model that grows.
type visits struct {
	shapes []visitShape
	// given totals the results of each shape. It is state, so a restore must neither lose nor repeat one.
	given *state.Value[string, int64]
	// records is how many have been added. The results that are due end in (from, through].
	records, from, through int64
}

type visitShape struct {
	*window.Windows[int64, int64]
	name string
	// overlap is the number of windows that a record is in.
	overlap int64
}

func openVisits(store *cairn.Store) (*visits, error) {
	const length = visitLength * time.Millisecond
	v := &visits{shapes: []visitShape{{name: "tumbling", overlap: 1}, {name: "sliding", overlap: 2}, {name: "sessions", overlap: 1}}}
	late := func(record window.Late[int64, int64]) error {
		return fmt.Errorf("%w: %v is late", errWrongState, record)
	}
	reduce := func(name string, shape window.Shape) (*window.Windows[int64, int64], error) {
		return window.Reduce(store, name, codec.Int64, shape, codec.Int64, sum,
			func(r window.Result[int64, int64]) error { return v.result(name, r.Key, r.Span, r.Value) }, late)
	}
	var errs [4]error
	v.shapes[0].Windows, errs[0] = window.Collect(store, "tumbling", codec.Int64, window.Tumbling(length/2).AllowLateness(length), codec.Int64,
		func(r window.Result[int64, []int64]) error {
			var sum int64
			for _, record := range r.Value {
				sum += record
			}
			return v.result("tumbling", r.Key, r.Span, sum)
		}, late)
	v.shapes[1].Windows, errs[1] = reduce("sliding", window.Sliding(length, length/2))
	v.shapes[2].Windows, errs[2] = reduce("sessions", window.Sessions(length/2))
	v.given, errs[3] = state.NewValue(store, "given", codec.String, codec.Int64)
	return v, errors.Join(errs[:]...)
}

// add gives the records of [first, end) out of order, and then their watermark.
func (v *visits) add(first, end int64) error {
	for record := end - 1; record >= first; record-- {
		for _, shape := range v.shapes {
			if err := shape.Add(visitorOf(record), record, record); err != nil {
				return err
			}
		}
	}
	v.records = end
	return v.advance(first, end)
}

func (v *visits) advance(from, through int64) (err error) {
	v.from, v.through = from, through
	for _, shape := range v.shapes {
		err = errors.Join(err, shape.Advance(through-1))
	}
	return err
}

func (v *visits) result(shape string, visitor int64, span window.Span, sum int64) error {
	var want int64
	first := visitor/visitors*visitLength + visitor%visitors
	for record := first; visitorOf(record) == visitor; record += visitors {
		if record >= span.Start && record < min(span.End, v.records) {
			want += record
		}
	}
	if sum != want || span.End <= v.from || span.End > v.through {
		return fmt.Errorf("%w: %s gave %d for %d in %v, want %d and an end in (%d, %d]", errWrongState, shape, sum, visitor, span, want, v.from, v.through)
	}
	given, _, err := v.given.Get(shape)
	return errors.Join(err, v.given.Set(shape, given+sum))
}

// finish ends the input, and requires that every record was in each of its windows' results once.
func (v *visits) finish(records int64) error {
	v.records = records
	err := v.advance(records, state.EndOfInput)
	for _, shape := range v.shapes {
		given, _, readErr := v.given.Get(shape.name)
		if want := shape.overlap * records * (records - 1) / 2; given != want {
			err = errors.Join(err, readErr, fmt.Errorf("%w: the results of %s total %d, want %d", errWrongState, shape.name, given, want))
		}
	}
	return err
}
