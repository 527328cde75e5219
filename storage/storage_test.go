package storage_test

import (
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/storagetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMemoryConforms(t *testing.T) {
	storagetest.Run(t, func(*testing.T) storage.Storage { return storage.NewMemory() })
}

func TestDirConforms(t *testing.T) {
	storagetest.Run(t, func(t *testing.T) storage.Storage { return newDir(t, filepath.Join(t.TempDir(), "new", "root")) })
}

func newDir(t testing.TB, path string) *storage.Dir {
	t.Helper()
	dir, err := storage.NewDir(path)
	if err != nil {
		t.Fatal(err)
	}
	return dir
}
