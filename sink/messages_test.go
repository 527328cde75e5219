package sink

import (
	"encoding/binary"
	"reflect"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/internal/twophase"
)

// FuzzReport repairs the checksum, so that damage reaches the decoder and the committer.
func FuzzReport(f *testing.F) {
	const checksumSize = 8
	batch := twophase.Batch{Instant: twophase.Instant{Stream: "s", Epoch: 1}, Results: [][]byte{[]byte("row")}}
	sent := Report{letter[twophase.Report]{
		To:   address{Lineage: "lineage", Sink: "sink"},
		Body: twophase.Report{Stream: "s", Epoch: 1, Writers: 1, Covered: 1, Held: twophase.Held{Batches: []twophase.Batch{batch}}},
	}}
	data, err := sent.MarshalBinary()
	var received Report
	if err != nil || received.UnmarshalBinary(data) != nil || !reflect.DeepEqual(received, sent) {
		f.Fatalf("sent %v, received %v: %v", sent, received, err)
	}
	f.Add(data[:len(data)-checksumSize])
	f.Fuzz(func(t *testing.T, data []byte) {
		var report Report
		committer := twophase.NewCommitter(1, nil)
		if report.UnmarshalBinary(binary.BigEndian.AppendUint64(data[:len(data):len(data)], xxh3.Hash(data))) != nil || committer.Receive(report.letter.Body) != nil {
			return
		}
		if commit, due := committer.Next(); due && commit.Instant.Number >= committer.Covered {
			t.Fatalf("no checkpoint covers %v", commit.Instant)
		}
	})
}
