package lsm

import (
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type config = statebackend.Config

var all, low, high = dt.AllGroups, ref.Range{End: 8}, ref.Range{Start: 8, End: 16}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func inner(s *dt.Store) *delegate { return s.Delegate.(*delegate) }

// eventually polls, since Pebble's background work has no event to wait on.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// tableBytes measures the tables in the store's directory, without asking the store.
func tableBytes(s *dt.Store) (size int64) {
	_ = filepath.Walk(s.Config.Dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && strings.HasSuffix(path, tableSuffix) { // Files come and go meanwhile.
			size += info.Size()
		}
		return nil
	})
	return size
}

func tableNames(base statebackend.BaseSource) (names []string) {
	for _, file := range base.Files {
		if file.Immutable {
			names = append(names, file.Name)
		}
	}
	return names
}

func baseBytes(base statebackend.BaseSource) (size int64) {
	for _, file := range base.Files {
		size += file.Object.Size
	}
	return size
}
