package registry

import (
	"testing"

	"github.com/cairn-state/cairn/ref"
)

// The sweep deletes what parseName accepts, so that must be only what objectName can give.
func FuzzName(f *testing.F) {
	f.Add(objectName(ref.Attempt{Epoch: 3, Number: 0}, 17))
	for _, foreign := range []string{"data/2024-01-05", "data/1-+2-3", "data/1-2-3-4", "data/1-2-3/x", "1-2-3", "data/1-2-18446744073709551616"} {
		f.Add(foreign)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if writer, serial, ok := parseName(name); ok && objectName(writer, serial) != name {
			t.Errorf("%q is taken for %q", name, objectName(writer, serial))
		}
	})
}
