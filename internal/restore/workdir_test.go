//go:build linux

package restore

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/cairn-state/cairn/ref"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// used opens a directory in the default root, with a database and, if it keeps them, a table.
func used(t *testing.T, location string, index int, keep bool) *Dir {
	t.Helper()
	d, err := OpenDir("", location, ref.TaskID{Index: index}, keep)
	ok(t, err)
	ok(t, os.WriteFile(d.file(), []byte("table"), 0o600))
	d.add(d.file(), ref.Object{})
	return d
}

func (d *Dir) file() string { return filepath.Join(d.Delegate(), "1.sst") }

func (d *Dir) table() string { return d.tablePath(ref.Object{}) }

// kill does what the system does for a killed process.
func kill(t *testing.T, dirs ...*Dir) {
	for _, d := range dirs {
		ok(t, d.lock.Unlock())
	}
}

func wantThere(t *testing.T, want bool, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if _, err := os.Lstat(path); (err == nil) != want {
			t.Errorf("%s exists: %t, want %t", path, err == nil, want)
		}
	}
}

func TestWithoutAUsableCacheTheDefaultRootIsPrivateAndTemporary(t *testing.T) {
	for _, home := range []string{"", os.DevNull} {
		temp, elsewhere := t.TempDir(), t.TempDir()
		t.Setenv("HOME", home)
		t.Setenv("XDG_CACHE_HOME", "")
		t.Setenv("TMPDIR", temp)
		first := filepath.Join(temp, fmt.Sprint("cairn-", os.Geteuid()))
		ok(t, os.Symlink(elsewhere, first))
		ok(t, os.Mkdir(first+".1", 0o700))
		ok(t, os.Chmod(first+".1", 0o777))
		for range 2 {
			d := used(t, "a", 0, false)
			if root := filepath.Dir(d.path); root != first+".2" {
				t.Errorf("with HOME=%q the root is %s", home, root)
			}
			ok(t, d.Close())
		}
	}
}

func TestWhatKilledProcessesLeftGoesAndNothingElse(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	live, closed := used(t, "live", 0, true), used(t, "closed", 0, true)
	ok(t, closed.Close())
	local, remote := used(t, "local", 0, false), used(t, "remote", 0, true)
	kill(t, local, remote)
	root, outside := filepath.Dir(live.path), filepath.Join(t.TempDir(), "db")
	notes, link := filepath.Join(root, "notes", "db"), filepath.Join(root, "0123456789abcdef-0.0")
	ok(t, os.MkdirAll(notes, 0o700))
	ok(t, os.Mkdir(outside, 0o700))
	ok(t, os.Symlink(filepath.Dir(outside), link))

	next := used(t, "next", 0, false)
	wantThere(t, false, local.path, remote.file())
	wantThere(t, true, remote.table())
	ok(t, next.Close())
	wantThere(t, false, remote.path, next.path)
	wantThere(t, true, live.file(), live.table(), closed.table(), notes, link, outside)

	longAgo := time.Now().Add(-keepTablesFor - time.Minute)
	ok(t, os.Chtimes(closed.path, longAgo, longAgo))
	ok(t, os.Chtimes(live.path, longAgo, longAgo))
	ok(t, used(t, "next", 0, false).Close())
	wantThere(t, false, closed.path)
	wantThere(t, true, live.file())
	ok(t, live.Close())
}

func TestTheTasksOfAKilledJobAllFindTheirTables(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	dirs := make([]*Dir, 8)
	for i := range dirs {
		dirs[i] = used(t, "remote", i, true)
		started := time.Now().Add(-2 * keepTablesFor)
		ok(t, os.Chtimes(dirs[i].path, started, started))
	}
	kill(t, dirs...)
	var opening sync.WaitGroup
	for i := range dirs {
		opening.Go(func() {
			var err error
			if dirs[i], err = OpenDir("", "remote", ref.TaskID{Index: i}, true); err != nil {
				t.Error(err)
			}
		})
	}
	opening.Wait()
	for _, d := range dirs {
		wantThere(t, true, d.table())
		ok(t, d.Close())
	}
}
