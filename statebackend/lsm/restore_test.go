package lsm

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
)

func TestScalingOutKeepsTheTablesAndFetchesNoOthers(t *testing.T) {
	s := dt.Open(t, provider{}, config{})
	// With no slot to compact in, level 0 grows deep enough for the restored store to want to.
	slots := int64(maxCompactions(minCacheSize))
	must(t, inner(s).pool.compactions.Acquire(t.Context(), slots))
	for seed := range byte(compactDepth + 2) {
		for _, groups := range []ref.Range{{End: 4}, {Start: 4, End: 12}, {Start: 12, End: 16}} {
			s.Write(dt.Puts(groups, 0, 20, 1000, seed)...)
		}
	}
	own := ref.Range{Start: 6, End: 13}
	base := s.Base(own)
	inner(s).pool.compactions.Release(slots)
	needed := base
	needed.Files = slices.DeleteFunc(slices.Clone(base.Files), func(file ref.File) bool { return file.Groups.End <= own.Start })
	want := tableNames(needed)
	if len(want) != 2*(compactDepth+2) {
		t.Fatalf("%d of %d tables overlap %v", len(want), len(tableNames(base)), own)
	}

	restored := dt.Open(t, provider{}, config{Groups: own, Bases: []statebackend.BaseSource{base}})
	fetched := slices.DeleteFunc(base.Fetch.(*dt.Fetcher).TakeFetched(), func(name string) bool { return !strings.HasSuffix(name, tableSuffix) })
	if !slices.Equal(fetched, want) {
		t.Errorf("fetched %v, want %v", fetched, want)
	}
	restored.Model = s.Model.Within(dt.SpanOf(own))
	restored.Check()
	if n := inner(restored).db.Metrics().Compact.NumInProgress; n > 0 {
		t.Errorf("%d compactions run before any write", n)
	}
	next := restored.Base(own)
	if got := tableNames(next); !slices.Equal(got, want) {
		t.Errorf("the next base has tables %v, want %v", got, want)
	}
	for _, file := range next.Files {
		if file.Groups.Intersect(own) != file.Groups {
			t.Errorf("%s claims %v, beyond %v", file.Name, file.Groups, own)
		}
	}

	restored.Write(dt.Deletes(own, 0, 1)...)
	eventually(t, "a write has let compaction start", func() bool { return inner(restored).db.Metrics().Levels[0].Sublevels < compactDepth })
	restored.Check()
}

func TestAnUnusableBaseIsRefused(t *testing.T) {
	s := dt.Open(t, provider{}, config{})
	s.Write(dt.Puts(all, 0, 100, 100, 0)...)
	isDamage := func(err error) bool {
		_, ok := errors.AsType[*ref.DamageError](err)
		return ok
	}
	without := func(part string) func(*statebackend.BaseSource) {
		return func(base *statebackend.BaseSource) {
			base.Files = slices.DeleteFunc(base.Files, func(file ref.File) bool { return strings.Contains(file.Name, part) })
		}
	}
	with := func(name string) func(*statebackend.BaseSource) {
		return func(base *statebackend.BaseSource) {
			base.Files = append(base.Files, ref.File{Name: name, Groups: all})
			base.Fetch.(*dt.Fetcher).Contents[name] = nil
		}
	}
	for name, test := range map[string]struct {
		spoil func(*statebackend.BaseSource)
		want  func(error) bool
	}{
		"no files":     {without(""), isDamage},
		"no manifest":  {without("MANIFEST"), isDamage},
		"no table":     {without(tableSuffix), isDamage},
		"a path":       {with("../outside"), isDamage},
		"newer format": {with(formatMarker + "000009.099"), is(ref.ErrNewerFormat)},
	} {
		whole, part, later := s.Base(all), s.Base(low), s.Base(high)
		test.spoil(&whole)
		test.spoil(&part)
		test.spoil(&later)
		for i, bases := range [][]statebackend.BaseSource{{whole}, {part}, {s.Base(low), later}} {
			d, err := provider{}.Open(t.Context(), config{Dir: t.TempDir(), Groups: all, Bases: bases})
			if !test.want(err) {
				t.Errorf("%s, restore %d: got %v", name, i, err)
			}
			if err == nil {
				must(t, d.Close())
			}
		}
	}
}
