package objectname

import (
	"testing"

	"github.com/cairn-state/cairn/ref"
)

// The sweep deletes what ParseData accepts, so that must be only what Data can give.
func FuzzData(f *testing.F) {
	f.Add(Data(ref.Attempt{Epoch: 3, Number: 0}, 17))
	for _, foreign := range []string{"data/2024-01-05", "data/1-+2-3", "data/1-2-3-4", "data/1-2-3/x", "1-2-3", "data/1-2-18446744073709551616"} {
		f.Add(foreign)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if writer, serial, ok := ParseData(name); ok && Data(writer, serial) != name {
			t.Errorf("%q is taken for %q", name, Data(writer, serial))
		}
	})
}
