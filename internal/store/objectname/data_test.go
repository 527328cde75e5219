package objectname

import (
	"strings"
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

func FuzzReceipt(f *testing.F) {
	f.Add("files", "S-1-2-ab.c", uint64(3), uint64(17))
	f.Fuzz(func(t *testing.T, sink, commit string, epoch, cut uint64) {
		want := Receipt{Sink: sink, Commit: commit, Writer: ref.Attempt{Epoch: ref.Epoch(epoch), Number: 1}, Cut: ref.CheckpointID(cut)}
		if got, ok := ParseReceipt(want.Name()); !strings.Contains(sink, "/") && (!ok || got != want) {
			t.Errorf("%+v is taken for %+v", want, got)
		}
		if got, ok := ParseReceipt(ReceiptPrefix + sink + commit); ok && got.Name() != ReceiptPrefix+sink+commit {
			t.Errorf("%q is taken for %q", sink+commit, got.Name())
		}
	})
}
