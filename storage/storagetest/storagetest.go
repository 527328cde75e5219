// Package storagetest checks that an implementation of [storage.Storage] keeps
// the promises that Cairn relies on. Durability is the one it cannot check.
package storagetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/storage"
)

// largeSize is enough for stores that move large objects in parts to use several.
const largeSize = 17<<20 + 1

// Run runs the suite as subtests of t. Each calls open once, for an empty store of its own:
//
//	func TestConforms(t *testing.T) {
//		storagetest.Run(t, func(*testing.T) storage.Storage { return storage.NewMemory() })
//	}
func Run(t *testing.T, open func(t *testing.T) storage.Storage) {
	for _, test := range []struct {
		name string
		run  func(suite)
	}{
		{"StartsEmpty", suite.startsEmpty},
		{"ReturnsWhatWasStored", suite.returnsWhatWasStored},
		{"ReadsRanges", suite.readsRanges},
		{"NeverOverwrites", suite.neverOverwrites},
		{"OneOfRacingCreatesWins", suite.oneOfRacingCreatesWins},
		{"LargeObject", suite.largeObject},
		{"FailedCreateLeavesNothing", suite.failedCreateLeavesNothing},
		{"ListsByPrefixInOrder", suite.listsByPrefixInOrder},
		{"ListsAndDeletesMany", suite.listsAndDeletesMany},
		{"ListsOnlyWholeObjectsDuringChanges", suite.listsOnlyWholeObjectsDuringChanges},
		{"DeletesOnlyWhatIsNamed", suite.deletesOnlyWhatIsNamed},
		{"KeepsNamesAsTheyAre", suite.keepsNamesAsTheyAre},
		{"RefusesBadArguments", suite.refusesBadArguments},
		{"ClosesDuringARead", suite.closesDuringARead},
		{"StopsWithItsContext", suite.stopsWithItsContext},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(suite{t, open(t)}) })
	}
}

type suite struct {
	*testing.T
	store storage.Storage
}

func content(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return data
}

func (s suite) create(name string, data []byte) error {
	return s.store.Create(s.Context(), name, bytes.NewReader(data), int64(len(data)))
}

func (s suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s suite) wantError(call string, got, want error) {
	s.Helper()
	if !errors.Is(got, want) {
		s.Errorf("%s gave %v, want %v", call, got, want)
	}
}

func (s suite) read(name string, offset, length int64) ([]byte, error) {
	reader, err := s.store.Read(s.Context(), name, offset, length)
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	_, err = data.ReadFrom(reader)
	return data.Bytes(), errors.Join(err, reader.Close())
}

func (s suite) wantRange(name string, offset, length int64, want []byte) {
	s.Helper()
	if got, err := s.read(name, offset, length); err != nil || !bytes.Equal(got, want) {
		s.Errorf("Read(%q, %d, %d) gave %d bytes and error %v, not the %d bytes stored there", name, offset, length, len(got), err, len(want))
	}
}

func (s suite) wantAbsent(name string) {
	s.Helper()
	for _, length := range []int64{storage.ToEnd, 0} {
		_, err := s.read(name, 0, length)
		s.wantError(fmt.Sprintf("Read(%q, 0, %d)", name, length), err, storage.ErrNotFound)
	}
}

func (s suite) wantNames(prefix string, want ...string) {
	s.Helper()
	entries, err := s.store.List(s.Context(), prefix)
	s.must(err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name)
	}
	if !slices.Equal(got, want) {
		s.Errorf("List(%q) = %q, want %q", prefix, got, want)
	}
}

func (s suite) startsEmpty() {
	s.wantNames("")
	s.wantNames("a/")
	s.wantAbsent("a/b")
	s.must(s.store.Delete(s.Context(), "a/b"))
	if s.store.Location() == "" {
		s.Error("Location is empty")
	}
}

func (s suite) returnsWhatWasStored() {
	var want []storage.Entry
	for i, size := range []int{0, 1, 4096, 1<<20 + 1} {
		name, data := fmt.Sprintf("a/b/%d", i), content(1, size+10)
		s.must(s.store.Create(s.Context(), name, bytes.NewReader(data), int64(size)))
		stored := bytes.Clone(data[:size])
		clear(data) // the store must have its own copy
		s.wantRange(name, 0, storage.ToEnd, stored)
		want = append(want, storage.Entry{Name: name, Size: int64(size)})
	}
	if got, err := s.store.List(s.Context(), ""); err != nil || !slices.Equal(got, want) {
		s.Errorf("List = %v, %v, want %v", got, err, want)
	}
}

func (s suite) readsRanges() {
	s.must(s.create("digits", []byte("0123456789")))
	for _, r := range []struct {
		offset, length int64
		want           string
	}{
		{0, 1, "0"}, {2, 3, "234"}, {9, 1, "9"}, {0, 10, "0123456789"}, {7, storage.ToEnd, "789"},
		{7, 100, "789"}, {7, math.MaxInt64, "789"}, {0, 0, ""}, {3, 0, ""},
		{10, 1, ""}, {10, storage.ToEnd, ""}, {11, 5, ""}, {math.MaxInt64, storage.ToEnd, ""},
	} {
		s.wantRange("digits", r.offset, r.length, []byte(r.want))
	}
}

func (s suite) neverOverwrites() {
	for name, first := range map[string][]byte{"heads/1": []byte("first"), "empty": nil} {
		s.must(s.create(name, first))
		s.wantError("Create with other content", s.create(name, []byte("second")), storage.ErrExists)
		s.wantError("Create with the same content", s.create(name, first), storage.ErrExists)
		s.wantRange(name, 0, storage.ToEnd, first)
	}
}

func (s suite) oneOfRacingCreatesWins() {
	for round := range 3 {
		name := fmt.Sprintf("race/%d/head", round)
		var results [2]error
		var racers sync.WaitGroup
		for i := range results {
			racers.Go(func() { results[i] = s.create(name, content(byte(i), 1000)) })
		}
		racers.Wait()
		winner := slices.Index(results[:], nil)
		if winner < 0 {
			s.Fatalf("no Create won: %v", results)
		}
		for i, err := range results {
			if i != winner {
				s.wantError("a Create that lost", err, storage.ErrExists)
			}
		}
		s.wantRange(name, 0, storage.ToEnd, content(byte(winner), 1000))
	}
}

func (s suite) largeObject() {
	data := content(1, largeSize)
	s.must(s.create("large", data))
	s.wantError("a second Create", s.create("large", data[1:]), storage.ErrExists)
	s.wantRange("large", 0, storage.ToEnd, data)
	s.wantRange("large", 3, largeSize/2, data[3:][:largeSize/2])

	reader, err := s.store.Read(s.Context(), "large", 0, storage.ToEnd)
	s.must(err)
	_, err = io.ReadFull(reader, make([]byte, 10))
	s.must(errors.Join(err, reader.Close()))
}

func (s suite) closesDuringARead() {
	data := content(2, 1<<20)
	s.must(s.create("a", data))
	reader, err := s.store.Read(s.Context(), "a", 0, storage.ToEnd)
	s.must(err)
	closed := make(chan error)
	go func() { closed <- reader.Close() }()
	got, _ := io.ReadAll(reader) // it may end anywhere
	s.must(<-closed)
	if !bytes.HasPrefix(data, got) {
		s.Error("a read that met Close gave other bytes than were stored")
	}
}

func (s suite) failedCreateLeavesNothing() {
	for _, size := range []int64{100, largeSize} {
		err := s.store.Create(s.Context(), "a/short", bytes.NewReader(make([]byte, size/2)), size)
		if err == nil || errors.Is(err, storage.ErrExists) {
			s.Errorf("Create with too little data gave %v", err)
		}
		s.wantAbsent("a/short")
		s.wantNames("")
	}
	s.must(s.create("a/short", nil))
}

func (s suite) listsByPrefixInOrder() {
	// A walk of directories would give another order, since '-' and '.' sort before '/'.
	names := []string{"a-b", "a.b", "a/b/c", "a/b0", "a/c", "a0", "ab/c", "b"}
	for _, name := range slices.Backward(names) {
		s.must(s.create(name, []byte(name)))
	}
	s.wantNames("", names...)
	s.wantNames("a", names[:7]...)
	s.wantNames("a/", "a/b/c", "a/b0", "a/c")
	s.wantNames("a/b", "a/b/c", "a/b0")
	s.wantNames("a/b/c", "a/b/c")
	for _, prefix := range []string{"c", "b/", "a/c/d/", "a//", "/", "/a", "./", "../", "a/../", ".."} {
		s.wantNames(prefix)
	}
	s.wantAbsent("a")
	s.wantAbsent("b/c")
}

func (s suite) listsAndDeletesMany() {
	names := make([]string, 1010) // more than S3 takes in one request
	var group errgroup.Group
	group.SetLimit(16)
	for i := range names {
		names[i] = fmt.Sprintf("many/%d/%04d", i/400, i)
		group.Go(func() error { return s.create(names[i], nil) })
	}
	s.must(group.Wait())
	s.wantNames("many/", names...)
	s.must(s.store.Delete(s.Context(), names[1:]...))
	s.wantNames("", names[0])
}

func (s suite) listsOnlyWholeObjectsDuringChanges() {
	data := content(1, 64<<10)
	s.must(s.create("a/kept", data))
	var writers errgroup.Group
	for writer := range 3 {
		writers.Go(func() error {
			for i := range 15 {
				name := fmt.Sprintf("a/b/c/%d-%d", writer, i)
				if err := errors.Join(s.create(name, data), s.store.Delete(s.Context(), name)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	done := make(chan error, 1)
	go func() { done <- writers.Wait() }()
	for len(done) == 0 && !s.Failed() {
		entries, err := s.store.List(s.Context(), "")
		partial := slices.ContainsFunc(entries, func(e storage.Entry) bool { return e.Size != int64(len(data)) })
		if err != nil || partial || !slices.Contains(entries, storage.Entry{Name: "a/kept", Size: int64(len(data))}) {
			s.Errorf("List = %v, %v, want a/kept and only whole objects", entries, err)
		}
	}
	s.must(<-done)
	s.wantNames("", "a/kept")
}

func (s suite) deletesOnlyWhatIsNamed() {
	for _, name := range []string{"a/b/1", "a/b/10", "a/c/1"} {
		s.must(s.create(name, []byte("old")))
	}
	s.must(s.store.Delete(s.Context()))
	for range 2 {
		s.must(s.store.Delete(s.Context(), "absent", "a/b/1", "a/c/1", "a/c/1"))
	}
	s.wantNames("", "a/b/10")
	s.wantAbsent("a/b/1")
	s.must(s.create("a/c/1", []byte("new")))
	s.wantRange("a/c/1", 0, storage.ToEnd, []byte("new"))
}

func (s suite) keepsNamesAsTheyAre() {
	names := []string{".hidden", "a b", "a#b", "a%20b", "a&b=c;'d'", "a+b", "a..b", "día/状態"}
	for _, name := range names {
		s.must(s.create(name, []byte(name)))
	}
	s.wantNames("", names...)
	for _, name := range names {
		s.wantNames(name, name)
		s.wantRange(name, 0, storage.ToEnd, []byte(name))
	}
	s.must(s.store.Delete(s.Context(), names...))
	s.wantNames("")
}

func (s suite) refusesBadArguments() {
	s.must(s.create("a/b", []byte("kept")))
	refused := func(call string, err error) {
		s.Helper()
		if err == nil || errors.Is(err, storage.ErrExists) {
			s.Errorf("%s gave %v, want a refusal", call, err)
		}
	}
	for _, name := range []string{"", ".", "..", "../a", "/a/b", "a/", "a//b", "a/./b", "c/../a/b", "\xff"} {
		refused(fmt.Sprintf("Create(%q)", name), s.create(name, nil))
		_, err := s.read(name, 0, storage.ToEnd)
		refused(fmt.Sprintf("Read(%q)", name), err)
		refused(fmt.Sprintf("Delete(%q)", name), s.store.Delete(s.Context(), name))
	}
	refused("Create with a negative size", s.store.Create(s.Context(), "c", bytes.NewReader(nil), -1))
	_, err := s.read("a/b", -1, 1)
	refused("Read at a negative offset", err)
	_, err = s.read("a/b", 0, -2)
	refused("Read of a negative length", err)
	s.wantNames("", "a/b")
}

func (s suite) stopsWithItsContext() {
	s.must(s.create("a", nil))
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	s.wantError("Create", s.store.Create(ctx, "b", bytes.NewReader(nil), 0), context.Canceled)
	_, err := s.store.Read(ctx, "a", 0, storage.ToEnd)
	s.wantError("Read", err, context.Canceled)
	_, err = s.store.List(ctx, "")
	s.wantError("List", err, context.Canceled)
	s.wantError("Delete", s.store.Delete(ctx, "a"), context.Canceled)
}
