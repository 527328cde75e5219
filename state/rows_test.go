package state_test

import (
	"slices"
	"testing"
)

func TestKeysSkipsTheRestOfEachRow(t *testing.T) {
	const length = 5000
	r := newRig(t)
	lists, maps := r.lists(), r.maps()
	for i := range int64(length) {
		ok(t, lists.Append("long", "element"))
		ok(t, maps.Put("long", i, i))
		if i == length/2 {
			r.materialize()
		}
	}
	ok(t, lists.Append("short", "element"))
	ok(t, maps.Put("short", 0, 0))
	before := r.scanSteps()
	equal(t, slices.Sorted(slices.Values(all(lists.Keys()))), []string{"long", "short"})
	equal(t, slices.Sorted(slices.Values(all(maps.Keys()))), []string{"long", "short"})
	if steps := r.scanSteps() - before; steps > 100 {
		t.Errorf("%d steps for four keys", steps)
	}
}

func TestAScanReadsAheadAsFarAsTheLastOneWent(t *testing.T) {
	r := newRig(t)
	maps := r.maps()
	for i := range int64(100) {
		ok(t, maps.Put("key", i, i))
	}
	stepsToFirst := func() uint64 {
		before := r.scanSteps()
		for _, err := range maps.All("key") {
			ok(t, err)
			break
		}
		return r.scanSteps() - before
	}
	usual := stepsToFirst()
	equal(t, stepsToFirst(), 1)
	equal(t, len(all(maps.All("key"))), 100)
	equal(t, stepsToFirst(), usual)
}
