package lsm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
)

func faulty(inject func(errorfs.Op) error) provider {
	return provider{FS: errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(inject))}
}

// checkBroken requires every call to fail with an error that want accepts.
func checkBroken(t *testing.T, s *dt.Store, want func(error) bool) {
	t.Helper()
	_, _, getErr := s.Reader.Get(dt.Key(0, 0))
	_, snapshotErr := s.Snapshot()
	for call, err := range map[string]error{
		"Get":      getErr,
		"Snapshot": snapshotErr,
		"Scan":     s.Reader.Scan(dt.SpanOf(all), nil),
		"Apply":    s.Apply(dt.Batch()),
	} {
		if !errors.Is(err, statebackend.ErrBroken) || !want(err) {
			t.Errorf("%s of a broken store: %v", call, err)
		}
	}
}

func is(target error) func(error) bool {
	return func(err error) bool { return errors.Is(err, target) }
}

func isDamageTo(name string) func(error) bool {
	return func(err error) bool {
		damage, ok := errors.AsType[*ref.DamageError](err)
		return ok && filepath.Base(damage.Object) == name
	}
}

func TestAFullDiskBreaksTheStore(t *testing.T) {
	for name, test := range map[string]struct {
		file string // a part of the path that cannot be written
		keys int
	}{
		"flush":      {"live", 1},
		"ingestion":  {"ingest", 100},
		"compaction": {"live" + string(filepath.Separator) + "0", 100},
		"manifest":   {"MANIFEST", 100},
		"snapshot":   {"snapshot-", 1},
	} {
		t.Run(name, func(t *testing.T) {
			var full atomic.Bool
			s := dt.Open(t, faulty(func(op errorfs.Op) error {
				if full.Load() && op.Kind == errorfs.OpFileWrite && strings.Contains(op.Path, test.file) {
					return syscall.ENOSPC
				}
				return nil
			}), config{})
			s.Write(dt.Puts(all, 0, 100, 100, 0)...)
			earlier := s.Capture()
			full.Store(true)

			var err error
			for i := 0; err == nil && i < 3*stallDepth; i++ {
				if err = s.Apply(dt.Batch(dt.Puts(all, 0, test.keys, 100, 1)...)); err == nil {
					_, err = s.Snapshot()
				}
			}
			if !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("got %v, want ENOSPC", err)
			}
			full.Store(false)
			checkBroken(t, s, is(syscall.ENOSPC))
			if _, err := earlier.Files(t.Context()); !errors.Is(err, statebackend.ErrBroken) {
				t.Errorf("a broken store listed a snapshot, with error %v", err)
			}
		})
	}
}

// Each file-system call of a whole life fails in turn: alone, or with all that follow it.
func TestAnyFailedCallGivesAnErrorOrTheRightState(t *testing.T) {
	source := dt.Open(t, provider{}, config{})
	source.Write(dt.Puts(all, 0, 2, 10, 0)...)
	bases := []statebackend.BaseSource{source.Base(low), source.Base(high)}
	batches := [][]statebackend.Change{dt.Deletes(low, 0, 1)}
	for seed := range byte(compactDepth) {
		batches = append(batches, append(dt.Puts(low, 1, 2, 10, seed), dt.Puts(ref.Range{Start: 9, End: 10}, 0, 1, 70<<10, seed)...))
	}
	want := source.Model
	want.Apply(slices.Concat(batches...))

	live := func(t *testing.T, p provider, dir string) error {
		d, err := p.Open(t.Context(), config{Dir: dir, Groups: all, Bases: bases})
		if err != nil {
			return err
		}
		defer d.Close()
		for _, changes := range batches {
			if err := d.Apply(dt.Batch(changes...)); err != nil {
				return err
			}
		}
		snapshot, err := d.Snapshot()
		if err != nil {
			return err
		}
		defer snapshot.Close()
		files, err := snapshot.Files(t.Context())
		if err != nil {
			return err
		}
		// What was published must be whole, so read it without the faults.
		published := inner(source)
		want.CheckScan(t, false, func(visit statebackend.Visitor) error {
			return published.scanCopy(t.Context(), filepath.Dir(files[0].Path), all, visitJoined, visit)
		})
		reader, seen := d.NewReader(), 0
		defer reader.Close()
		err = reader.Scan(dt.SpanOf(all), func(_, _ []byte) bool { seen++; return true })
		if err == nil && seen != len(want) {
			t.Errorf("a scan ended without an error after %d of %d keys", seen, len(want))
		}
		return err
	}

	// A lasting fault fails nearly the same calls from one start as from the next.
	for lasting, stride := range map[bool]int64{false: 1, true: 5} {
		t.Run(fmt.Sprint("lasting=", lasting), func(t *testing.T) {
			failures, root := int64(0), t.TempDir()
			for failAt := int64(1); ; failAt += stride {
				var calls atomic.Int64
				dir := filepath.Join(root, fmt.Sprint(failAt))
				err := live(t, faulty(func(errorfs.Op) error {
					if n := calls.Inc(); n == failAt || lasting && n > failAt {
						return syscall.EIO
					}
					return nil
				}), dir)
				must(t, os.RemoveAll(dir))
				if err != nil {
					failures++
					if !errors.Is(err, statebackend.ErrBroken) || !errors.Is(err, syscall.EIO) {
						t.Errorf("failing call %d: got %v, want ErrBroken and EIO", failAt, err)
					}
				}
				if calls.Load() < failAt {
					must(t, err)
					break
				}
			}
			if failures < 100/stride {
				t.Errorf("only %d faults had an effect", failures)
			}
		})
	}
}

func TestADamagedTableIsNamed(t *testing.T) {
	flip := func(at func(size int) int) func(string) error {
		return func(path string) error {
			content, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			content[at(len(content))] ^= 1
			return os.WriteFile(path, content, 0o600)
		}
	}
	middle := flip(func(size int) int { return size / 2 })
	cut := func(path string) error { return os.Truncate(path, 10_000) }

	scan := func(t *testing.T, s *dt.Store) error {
		return s.Reader.Scan(dt.SpanOf(all), func(_, _ []byte) bool { return true })
	}
	get := func(t *testing.T, s *dt.Store) (err error) {
		for key := range s.Model {
			if _, _, err = s.Reader.Get([]byte(key)); err != nil {
				break
			}
		}
		return err
	}
	list := func(t *testing.T, s *dt.Store) error {
		_, err := s.Capture().Files(t.Context())
		return err
	}
	scanSnapshot := func(t *testing.T, s *dt.Store) error {
		return s.Capture().Scan(t.Context(), func(_, _ []byte) bool { return true })
	}
	compact := func(t *testing.T, s *dt.Store) (err error) {
		for i := 0; err == nil && i < 3*stallDepth; i++ {
			err = s.Apply(dt.Batch(dt.Puts(all, 0, 100, 100, 1)...))
		}
		return err
	}

	for name, test := range map[string]struct {
		damage func(path string) error
		meet   func(*testing.T, *dt.Store) error
	}{
		"flipped bit, Get":           {middle, get},
		"flipped bit, Scan":          {middle, scan},
		"flipped bit, Files":         {middle, list},
		"flipped bit, snapshot scan": {middle, scanSnapshot},
		"flipped bit, compaction":    {middle, compact},
		"flipped footer, Files":      {flip(func(size int) int { return size - 30 }), list},
		"cut short, Get":             {cut, get},
		"cut short, Files":           {cut, list},
		"cut short, compaction":      {cut, compact},
	} {
		t.Run(name, func(t *testing.T) {
			s := dt.Open(t, provider{}, config{})
			s.Write(dt.Puts(all, 0, 100, 100, 0)...)
			s.CheckGet(dt.Key(0, 0))
			tables, err := filepath.Glob(filepath.Join(inner(s).liveDir(), "*"+tableSuffix))
			must(t, err)
			must(t, test.damage(tables[0]))
			named := isDamageTo(filepath.Base(tables[0]))
			if err := test.meet(t, s); !named(err) {
				t.Fatalf("got %v, want damage to %s", err, tables[0])
			}
			checkBroken(t, s, named)
		})
	}
}

func TestATableIsCheckedOnceAndARestoredOneNever(t *testing.T) {
	var reads atomic.Int64
	counting := faulty(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileReadAt && strings.Contains(op.Path, "snapshot-") {
			reads.Inc()
		}
		return nil
	})
	readsToList := func(s *dt.Store) int64 {
		reads.Store(0)
		_, err := s.Capture().Files(t.Context())
		must(t, err)
		return reads.Load()
	}
	s := dt.Open(t, counting, config{})
	s.Write(dt.Puts(all, 0, 100, 100, 0)...)
	first, second := readsToList(s), readsToList(s)
	restored := readsToList(dt.Open(t, counting, config{Bases: []statebackend.BaseSource{s.Base(all)}}))
	if first == 0 || second != 0 || restored != 0 {
		t.Errorf("table reads: %d at first, %d the second time, %d after a restore", first, second, restored)
	}
}

func TestADamagedManifestIsNeverPublished(t *testing.T) {
	for _, fromEnd := range []int{1, 20, 60} {
		s := dt.Open(t, provider{}, config{})
		s.Write(dt.Puts(all, 0, 100, 100, 0)...)
		manifests, err := filepath.Glob(filepath.Join(inner(s).liveDir(), "MANIFEST-*"))
		must(t, err)
		current := manifests[len(manifests)-1]
		content, err := os.ReadFile(current)
		must(t, err)
		content[len(content)-fromEnd] ^= 1
		must(t, os.WriteFile(current, content, 0o600))

		snapshot, err := s.Snapshot()
		if err == nil {
			_, err = snapshot.Files(t.Context())
			must(t, snapshot.Close())
		}
		if _, ok := errors.AsType[*ref.DamageError](err); !ok {
			t.Errorf("a bit flipped %d bytes from the end: got %v, want damage", fromEnd, err)
		}
	}
}
