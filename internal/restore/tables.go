package restore

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// The local tables are hard links, named for their contents. They only ever save
// a download, so a failure to keep or drop one is not worth reporting.

func (d *Dir) tablePath(object ref.Object) string {
	return filepath.Join(d.tables(), tableName(object))
}

func tableName(object ref.Object) string {
	return fmt.Sprintf("%016x-%d", object.Checksum, object.Size)
}

// Add keeps a local file that has been stored as object.
func (d *Dir) Add(file statebackend.SnapshotFile, object ref.Object) {
	if file.Immutable && file.Path != "" {
		d.add(file.Path, object)
	}
}

func (d *Dir) add(path string, object ref.Object) {
	if d.keep {
		_ = os.Link(path, d.tablePath(object))
	}
}

// KeepOnly drops every local table that is not in base.
func (d *Dir) KeepOnly(base ref.Base) {
	wanted := make(map[string]bool, len(base.Files))
	for _, file := range base.Files {
		wanted[tableName(file.Object)] = true
	}
	entries, _ := os.ReadDir(d.tables())
	for _, entry := range entries {
		if !wanted[entry.Name()] {
			_ = os.Remove(filepath.Join(d.tables(), entry.Name()))
		}
	}
}

// link puts the local copy of object at path, if there is one and it is intact.
func (d *Dir) link(object ref.Object, path string, checked bool) bool {
	source := d.tablePath(object)
	if checked || intact(source, object) {
		return os.Link(source, path) == nil
	}
	_ = os.Remove(source)
	return false
}

func intact(path string, object ref.Object) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() != object.Size {
		return false
	}
	checksum, err := objects.Checksum(file, object.Size)
	return err == nil && checksum == object.Checksum
}
