package lsm

import (
	"slices"
	"testing"

	"github.com/cairn-state/cairn/internal/format/bytekey"
	"github.com/cairn-state/cairn/ref"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
)

func TestStripesAreAddedBetweenTheOldOnes(t *testing.T) {
	for _, test := range []struct {
		groups ref.Range
		keys   int64
		bounds []int
	}{
		{ref.Range{Start: 10, End: 30}, 399, nil},
		{ref.Range{Start: 10, End: 30}, 400, []int{15, 20, 25}},
		{ref.Range{Start: 10, End: 30}, 799, []int{15, 20, 25}},
		{ref.Range{Start: 10, End: 30}, 1e9, []int{12, 15, 17, 20, 22, 25, 27}},
		{ref.Range{Start: 10, End: 13}, 1e9, []int{11, 12}},
		{ref.Range{Start: 10, End: 11}, 1e9, nil},
	} {
		s := stripes{groups: test.groups, keysEach: 100}
		s.keys.Store(test.keys)
		var bounds []int
		for end := s.end(dt.Key(test.groups.Start, 0)); end != nil; end = s.end(end) {
			bounds = append(bounds, bytekey.GroupOf(end))
		}
		if !slices.Equal(bounds, test.bounds) {
			t.Errorf("%d keys in %v are divided at %v, want %v", test.keys, test.groups, bounds, test.bounds)
		}
	}
}

// openStriped returns a store that has grown to the most stripes, and has been compacted since.
func openStriped(t *testing.T) *dt.Store {
	s := openLargeWith(t, provider{keysPerStripe: 1})
	s.Write(dt.Puts(all, 0, 2000, 100, 0)...)
	eventually(t, "the keys are counted", func() bool { return inner(s).stripes.count() == maxStripes })
	s.Write(dt.Puts(all, 0, 100, 100, 1)...)
	must(t, inner(s).compactAll(t.Context()))
	return s
}

func TestNoTableCrossesAStripe(t *testing.T) {
	s := openStriped(t)
	check := func(writer string) {
		t.Helper()
		levels, err := inner(s).db.SSTables()
		must(t, err)
		width := all.Len() / maxStripes
		for _, table := range slices.Concat(levels...) {
			if first, last := bytekey.GroupOf(table.Smallest.UserKey), bytekey.GroupOf(table.Largest.UserKey); first/width != last/width {
				t.Fatalf("after %s, a table reaches from group %d to %d", writer, first, last)
			}
		}
	}
	check("a compaction")
	s.Write(dt.Puts(all, 0, 100, 100, 2)...)
	check("an ingestion")
	s.Write(dt.Puts(all, 0, 1, 100, 3)...)
	must(t, s.Capture().Close())
	check("a flush")
	s.Check()
}

func TestTheStripesOfABatchAreOneRunToTheDirectory(t *testing.T) {
	s := openStriped(t)
	s.Write(dt.Puts(all, 0, 100, 100, 2)...)
	s.Write(dt.Puts(all, 50, 150, 100, 3)...)
	checkWithoutPebble(t, s, 200)
	if runs := *inner(s).directory.current.Load(); len(runs) != 3 || len(runs[0]) != maxStripes || len(runs[1]) != maxStripes {
		t.Errorf("%d runs, the newest of %d tables", len(runs), len(runs[0]))
	}
}
