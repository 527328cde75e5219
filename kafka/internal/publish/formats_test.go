package publish

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/wiretest"
	"github.com/cairn-state/cairn/sink"
)

var (
	sampleMarker = marker{Streams: []stream{{Name: "s", From: position{1, 2}, Next: position{3, 4}}}}
	sampleLabel  = Parcel{Origin: Origin{"g", "t", 5}, Topics: []string{"a", "b"}, Count: 1}
)

func TestReleasedRecordsStillRead(t *testing.T) {
	wiretest.Frozen(t, markerFormat, "434149524e4b4d4b0001a10181a301617302820102038203040f1720466a3306d5", sampleMarker)
	wiretest.Frozen(t, parcelFormat, "434149524e4b4f550001a301a301616702617403050282616161620301e0c5c0986dff5e6f", sampleLabel)
}

func TestReleasedResultsStillRead(t *testing.T) {
	want := []Result{
		{kgo.Record{Topic: "a", Partition: 2, Timestamp: time.UnixMilli(1000), Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte{}}}}, Cause{"b", 70}},
		{kgo.Record{Topic: "a", Timestamp: time.UnixMilli(999), Value: []byte("v")}, Cause{"b", 71}},
	}
	packed, _ := hex.DecodeString("1758" + "0004d00f026b0102026800028c01" + "000001010276000202")
	got, err := (&Parcel{Topics: []string{"a", "b"}, Count: 2, Packed: packed}).unpack(new(unpacked))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestANewerMarkerIsNotTakenForAReset(t *testing.T) {
	record, _ := markerFormat.Encode(&sampleMarker)
	if _, err := decodeMarker(base64.RawStdEncoding.EncodeToString(wiretest.Newer(record))); !errors.Is(err, cairn.ErrNewerFormat) {
		t.Errorf("got %v", err)
	}
}

func FuzzMarker(f *testing.F) {
	seed, _ := markerFormat.Encode(&sampleMarker)
	f.Add(wiretest.Unsealed(seed))
	f.Fuzz(func(t *testing.T, unsealed []byte) {
		_, _ = decodeMarker(string(unsealed)) // it must not panic
		m, err := decodeMarker(base64.RawStdEncoding.EncodeToString(wiretest.Seal(unsealed)))
		if err != nil {
			return
		}
		instant := sink.Instant{Stream: "s", Epoch: 3, Number: 9}
		text, err := m.entering(instant).publishing(instant).encode()
		if again, _ := decodeMarker(text); err != nil || again.fate(instant) != published {
			t.Errorf("%+v does not remember a commit: %+v, %v", m, again, err)
		}
	})
}

func FuzzStoredParcel(f *testing.F) {
	var packer Packer
	packer.Append(&kgo.Record{Topic: "a", Key: []byte("k")}, Cause{"b", 7})
	seed := packer.Seal()
	label, _ := parcelFormat.Encode(&seed)
	f.Add(wiretest.Unsealed(label), seed.Packed)
	f.Fuzz(func(t *testing.T, unsealed, packed []byte) {
		_, _ = decodeParcel(packed) // it must not panic
		p, err := decodeParcel(append(appendNullable(nil, wiretest.Seal(unsealed)), packed...))
		if err != nil {
			return
		}
		if results, err := p.unpack(new(unpacked)); err == nil && len(results) != p.Count {
			t.Errorf("%d results of %d", len(results), p.Count)
		}
	})
}
