package sink

import (
	"reflect"
	"testing"

	"github.com/cairn-state/cairn/internal/testkit/wiretest"
	"github.com/cairn-state/cairn/internal/twophase"
)

var (
	sampleAddress = address{Lineage: "lineage", Sink: "sink"}
	sampleInstant = twophase.Instant{Stream: "s", Epoch: 1, Number: 3}
	sampleHeld    = twophase.Held{Committed: 2, Batches: []twophase.Batch{{Instant: sampleInstant, Attempt: 5, Results: [][]byte{[]byte("row")}}}}
	samplePiece   = piece{Held: sampleHeld, Holder: "holder"}
	sampleRequest = letter[twophase.Request]{To: sampleAddress, Body: twophase.Request{Epoch: 1, Covered: 4, Committed: 2}}
	sampleReport  = letter[twophase.Report]{To: sampleAddress, Body: twophase.Report{Stream: "s", Epoch: 1, Writers: 1, Covered: 4, Held: sampleHeld}}
)

func TestReleasedRecordsReadBack(t *testing.T) {
	wiretest.Frozen(t, pieceFormat, "434149524e534e4b0001a201a201020281a301a3016173020103030205038143726f770266686f6c646572c29b8964881a5f30", samplePiece)
	wiretest.Frozen(t, requestFormat, "434149524e5352510001a201a201676c696e65616765026473696e6b02a30101020403021e0db2747f78155d", sampleRequest)
	wiretest.Frozen(t, reportFormat, "434149524e5352500001a201a201676c696e65616765026473696e6b02a6016173020103000401050406a201020281a301a3016173020103030205038143726f77c9087e739dd30bfd", sampleReport)
}

func TestACommitKeepsItsReleasedID(t *testing.T) {
	if id := commitID(twophase.Commit{Instant: sampleInstant, Attempts: []uint64{2, 5}}); id != "s-0000000001-0000000003-1776adbaea7a5f55" {
		t.Fatal(id)
	}
}

// deliver fails if the committer takes a report, and would then commit what no checkpoint covers.
func deliver(t *testing.T, report twophase.Report) {
	committer := twophase.NewCommitter(sampleInstant.Epoch, &sampleInstant.Number)
	if committer.Receive(report) != nil {
		return
	}
	if commit, due := committer.Next(); due && commit.Instant.Number > sampleInstant.Number {
		t.Fatalf("no checkpoint covers %v", commit.Instant)
	}
}

func seed(f *testing.F) func([]byte, error) {
	return func(record []byte, err error) {
		if err != nil {
			f.Fatal(err)
		}
		f.Add(wiretest.Unsealed(record))
	}
}

func FuzzPiece(f *testing.F) {
	seed(f)(pieceCodec.Append(nil, samplePiece))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := pieceCodec.Decode(wiretest.Seal(data)); err == nil {
			writer := twophase.NewWriter(0, 1, 1, sampleInstant, p.Held)
			report, _ := writer.Answer(sampleRequest.Body)
			deliver(t, report)
		}
	})
}

func FuzzRequest(f *testing.F) {
	seed(f)(Request{sampleRequest}.MarshalBinary())
	f.Fuzz(func(t *testing.T, data []byte) {
		var request, again Request
		if request.UnmarshalBinary(wiretest.Seal(data)) != nil {
			return
		}
		if data, err := request.MarshalBinary(); err != nil || again.UnmarshalBinary(data) != nil || !reflect.DeepEqual(again, request) {
			t.Fatalf("sent %v, received %v: %v", request, again, err)
		}
	})
}

func FuzzReport(f *testing.F) {
	seed(f)(Report{sampleReport}.MarshalBinary())
	f.Fuzz(func(t *testing.T, data []byte) {
		var report Report
		if report.UnmarshalBinary(wiretest.Seal(data)) == nil {
			deliver(t, report.letter.Body)
		}
	})
}
