package lsm

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
)

// stored returns the number of entries that Pebble has, and the size of the largest value.
func stored(t *testing.T, s *dt.Store) (entries, largest int) {
	t.Helper()
	it, err := inner(s).db.NewIter(nil)
	must(t, err)
	must(t, errors.Join(visitStored(it, false, func(_, value []byte) bool {
		entries, largest = entries+1, max(largest, len(value))
		return true
	}), it.Close()))
	return entries, largest
}

func TestPebbleNeverSeesALargeValue(t *testing.T) {
	s := openLarge(t)
	s.Write(dt.Puts(ref.Range{End: 2}, 0, 2, largestWhole+1, 0)...)
	s.Check()
	if _, largest := stored(t, s); largest > largestWhole/piecesPerWhole {
		t.Errorf("Pebble has a value of %d bytes", largest)
	}
}

// Pebble gives a new iterator its tables first, and only then the instant up to which it reads the memtable.
func TestNoStubWaitsInTheMemtable(t *testing.T) {
	s := dt.Open(t, provider{largestWhole: 64}, config{})
	for _, size := range []int{100, 10} {
		s.Write(dt.Puts(ref.Range{End: 1}, size, size+1, size, 0)...)
		if inMemtable := inner(s).unflushed; inMemtable != (size <= 64) {
			t.Errorf("a value of %d bytes is in the memtable: %v", size, inMemtable)
		}
	}
}

func TestPiecesGoWithTheirValueAlsoAfterARestore(t *testing.T) {
	splitting := provider{largestWhole: 64}
	first := dt.Open(t, splitting, config{})
	first.Write(dt.Puts(all, 0, 3, 100, 0)...)
	s := dt.Open(t, splitting, config{Bases: []statebackend.BaseSource{first.Base(low), first.Base(high)}})
	s.Model = first.Model
	s.Write(dt.Puts(all, 0, 1, 200, 1)...)
	s.Check()
	if err := s.Apply(dt.Batch(append(dt.Puts(all, 0, 3, 100, 2), statebackend.Change{})...)); err == nil {
		t.Error("a bad batch was accepted")
	}
	s.Check()
	s.Write(dt.Puts(all, 0, 2, 10, 3)...)
	s.Write(dt.Deletes(all, 2, 3)...)
	s.Check()
	if entries, _ := stored(t, s); entries != len(s.Model) {
		t.Errorf("Pebble has %d entries for %d small values", entries, len(s.Model))
	}
}

func TestTheSpaceOfALargeValueAmongSmallOnesComesBack(t *testing.T) {
	s := dt.Open(t, provider{}, config{})
	s.Write(dt.Puts(all, 0, 1000, 10, 0)...)
	small := tableBytes(s)
	s.Write(dt.Puts(ref.Range{Start: 3, End: 4}, 0, 1, 4*largestWhole, 0)...)
	must(t, inner(s).maintain(t.Context(), inner(s).compactAll))
	s.Write(dt.Deletes(ref.Range{Start: 3, End: 4}, 0, 1)...)
	eventually(t, "the pieces are gone", func() bool { return tableBytes(s) < small+largestWhole })
	s.Check()
}

func TestAValueThatLooksLikeAStubIsKept(t *testing.T) {
	s := dt.Open(t, provider{}, config{})
	s.Write(dt.Puts(ref.Range{End: 1}, 0, 1, 2*largestWhole, 0)...)
	s.Write(statebackend.Change{Key: dt.Key(0, 1), Value: largeValue{size: 2 * largestWhole}.stub()})
	s.Check()
}

func TestABrokenLargeValueIsAnError(t *testing.T) {
	key, large := dt.Key(0, 0), largeValue{size: 100}
	newer := large.stub()
	newer[len(stubMagic)+1]++
	isDamage := func(err error) bool { return errors.As(err, new(*ref.DamageError)) }
	for name, c := range map[string]struct {
		harm func(*pebble.DB) error
		want func(error) bool
	}{
		"a piece too few":  {func(db *pebble.DB) error { return db.Delete(large.key(2), pebble.NoSync) }, isDamage},
		"a piece too many": {func(db *pebble.DB) error { return db.Set(large.key(99), key, pebble.NoSync) }, isDamage},
		"a newer stub": {
			func(db *pebble.DB) error { return db.Set(key, newer, pebble.NoSync) },
			func(err error) bool { return errors.Is(err, ref.ErrNewerFormat) },
		},
	} {
		s := dt.Open(t, provider{largestWhole: 64}, config{})
		s.Write(dt.Puts(ref.Range{End: 1}, 0, 1, large.size, 0)...)
		must(t, c.harm(inner(s).db))
		if _, _, err := s.Reader.Get(key); !c.want(err) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// The fixture has what the first release with pieces wrote. Never change it.
func TestABaseWithPiecesStillOpens(t *testing.T) {
	const dir = "testdata/pieces-v1/"
	entries, err := os.ReadDir(dir)
	must(t, err)
	fetcher := &dt.Fetcher{Contents: map[string][]byte{}}
	base := statebackend.BaseSource{Groups: all, Fetch: fetcher}
	for _, entry := range entries {
		fetcher.Contents[entry.Name()], err = os.ReadFile(dir + entry.Name())
		must(t, err)
		base.Files = append(base.Files, ref.File{
			Name: entry.Name(), Object: ref.Object{Name: entry.Name()}, Groups: all, Immutable: strings.HasSuffix(entry.Name(), tableSuffix),
		})
	}
	s := dt.Open(t, provider{}, config{Bases: []statebackend.BaseSource{base}})
	s.Model.Apply(fixtureChanges())
	s.Check()
	s.Write(slices.Concat(dt.Deletes(low, 0, 1), dt.Deletes(high, 0, 1))...)
	if entries, _ := stored(t, s); entries != 1 {
		t.Errorf("Pebble has %d entries for one small value", entries)
	}
}

func fixtureChanges() []statebackend.Change {
	return []statebackend.Change{
		{Key: dt.Key(1, 0), Value: bytes.Repeat([]byte("one "), 300_000)},
		{Key: dt.Key(1, 1), Value: []byte("small")},
		{Key: dt.Key(9, 0), Value: bytes.Repeat([]byte("three"), 300_000)},
	}
}
