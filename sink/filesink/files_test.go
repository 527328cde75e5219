package filesink

import (
	"io/fs"
	"testing"

	"github.com/cairn-state/cairn/internal/testkit/wiretest"
	"github.com/cairn-state/cairn/sink"
)

var sampleFile = file{Name: "2-0", Size: 7, Checksum: 1<<63 + 1}

func TestAReleasedListReadsBack(t *testing.T) {
	wiretest.Frozen(t, listFormat, "434149524e46494c0001a10181a30163322d300207031b8000000000000001c5f0cec76cfd9761", fileList{[]file{sampleFile}})
}

func FuzzFile(f *testing.F) {
	for _, files := range [][]file{{sampleFile}, {}, {{Name: "../../x"}}, {{Name: "1-1", Size: -1}}} {
		record, err := encodeFiles(files...)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(wiretest.Unsealed(record))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		result, err := fileCodec.Decode(wiretest.Seal(data))
		if err != nil {
			return
		}
		instant := sink.Instant{Stream: "s", Epoch: 1, Number: 2}
		staged := result.staged(instant)
		if under, ours := stagedUnder("s", staged.Name); !ours || under != instant || !fs.ValidPath(staged.Name) || staged.Size < 0 {
			t.Fatalf("%+v was taken", result)
		}
	})
}
