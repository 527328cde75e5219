package dirstore_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/internal/testkit/vfsdir"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/storagetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const root = "/var/lib/state"

// names reach every kind of directory: new and old, the root, its children and deeper ones.
var names = []string{"heads/1", "heads/2", "top", "data/1/2/a", "data/1/2/b", "data/1/3/a", "data/4/a"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, fsys vfs.FS) storage.Storage {
	t.Helper()
	store, err := vfsdir.New(fsys, root)
	must(t, err)
	return store
}

// create stores an object's name as its content.
func create(t *testing.T, store storage.Storage, name string) error {
	return store.Create(t.Context(), name, strings.NewReader(name), int64(len(name)))
}

// checkPowerLoss requires that any power loss now leaves the promised objects, and no partial one.
func checkPowerLoss(t *testing.T, mem *vfsdir.Disk, promised []string) {
	t.Helper()
	for _, percent := range []int{0, 50, 80} {
		store := open(t, mem.AfterPowerLoss(1, percent))
		entries, err := store.List(t.Context(), "")
		must(t, err)
		for _, entry := range entries {
			reader, err := store.Read(t.Context(), entry.Name, 0, storage.ToEnd)
			must(t, err)
			data, err := io.ReadAll(reader)
			must(t, errors.Join(err, reader.Close()))
			if string(data) != entry.Name {
				t.Fatalf("after a power loss %s holds %q", entry.Name, data)
			}
		}
		for _, name := range promised {
			if !slices.ContainsFunc(entries, func(e storage.Entry) bool { return e.Name == name }) {
				t.Fatalf("a power loss took %s", name)
			}
		}
	}
}

func TestConformsInMemory(t *testing.T) {
	storagetest.Run(t, func(t *testing.T) storage.Storage { return open(t, vfs.NewMem()) })
}

func TestPowerLossAtAnyCallKeepsWhatWasCreated(t *testing.T) {
	mem := vfsdir.NewDisk()
	var promised []string
	store := open(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(errorfs.Op) error {
		checkPowerLoss(t, mem, promised)
		return nil
	})))
	for _, name := range names {
		must(t, create(t, store, name))
		promised = append(promised, name)
	}
	checkPowerLoss(t, mem, promised)
}

// The first writer stops at each call in turn: for good, as if it died, or for that call alone.
// Whoever goes on finds directories and objects that exist but were never synced.
func TestCreateAfterAFailureAtAnyCallIsDurable(t *testing.T) {
	for _, dies := range []bool{true, false} {
		sawTaken := false
		for failAt, calls := 1, 0; calls >= failAt-1; failAt++ { // until a run ends before its failure
			mem := vfsdir.NewDisk()
			calls = -1 << 30 // opening is not under test
			store := open(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(errorfs.Op) error {
				if calls++; calls == failAt || dies && calls > failAt {
					return errorfs.ErrInjected
				}
				return nil
			})))
			calls = 0
			for i, name := range names {
				err := create(t, store, name)
				if errors.Is(err, errorfs.ErrInjected) {
					if dies {
						store = open(t, mem)
					}
					if err = create(t, store, name); errors.Is(err, storage.ErrExists) {
						sawTaken, err = true, nil
					}
				}
				must(t, err)
				checkPowerLoss(t, mem, names[:i+1])
			}
		}
		if !sawTaken {
			t.Error("no failure came after a link")
		}
	}
}

func TestDirectoryMadeAgainIsSyncedAgain(t *testing.T) {
	mem := vfsdir.NewDisk()
	store := open(t, mem)
	must(t, create(t, store, "data/1/a"))
	must(t, store.Delete(t.Context(), "data/1/a"))
	must(t, mem.MkdirAll(root+"/data/1", 0o777)) // by another writer, who has not synced yet
	must(t, create(t, store, "data/1/b"))
	checkPowerLoss(t, mem, []string{"data/1/b"})

	must(t, mem.RemoveAll(root+"/data"))
	must(t, create(t, store, "data/c"))
	checkPowerLoss(t, mem, []string{"data/c"})
}

func TestSmallCallsTouchLittle(t *testing.T) {
	var syncs int
	var listed []string
	store := open(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		switch op.Kind {
		case errorfs.OpFileSync:
			syncs++
		case errorfs.OpList:
			listed = append(listed, op.Path)
		default:
		}
		return nil
	})))
	for _, name := range names {
		must(t, create(t, store, name))
	}
	syncs, listed = 0, nil
	must(t, create(t, store, "heads/3"))
	_, err := store.List(t.Context(), "heads/")
	must(t, err)
	_, err = store.List(t.Context(), "data/4")
	must(t, err)
	if want := []string{root + "/heads", root + "/data", root + "/data/4"}; syncs != 2 || !slices.Equal(listed, want) {
		t.Errorf("synced %d times and listed %q, want 2 and %q", syncs, listed, want)
	}
}

// A former owner learns of its successor from a listing, in which it must find the old head record or the new one.
func TestAListingDoesNotMissBothAnObjectAndItsReplacement(t *testing.T) {
	mem := vfs.NewMem()
	owner := open(t, mem)
	must(t, create(t, owner, "heads/1"))
	head := 1
	lister := open(t, errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if name := fmt.Sprint("heads/", head); op.Kind == errorfs.OpStat && strings.HasSuffix(op.Path, name) && head < 4 {
			head++
			return errors.Join(create(t, owner, fmt.Sprint("heads/", head)), owner.Delete(t.Context(), name))
		}
		return nil
	})))
	entries, err := lister.List(t.Context(), "heads/")
	if err != nil || len(entries) != 1 || entries[0].Name != "heads/4" {
		t.Fatalf("got %v, %v", entries, err)
	}
}
