package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/store/partitioned"
	"github.com/cairn-state/cairn/internal/testkit/wiretest"
	"github.com/cairn-state/cairn/storage"
)

var sampleAnnouncement = announcement{Partition: 1, Partitions: 2, Watermark: 7, Idle: true}

func TestReleasedRecordsStillRead(t *testing.T) {
	wiretest.Frozen(t, announcementFormat, "434149524e4b574d0001a401010202030704f56272d1a1b813fd61", sampleAnnouncement)
	in := input{Next: 7, Epoch: noEpoch, Topic: topicID{1}, Latest: -5, Timed: true, Senders: []sender{{Watermark: 4, Idle: true}}}
	wiretest.Frozen(t, progressFormat, "434149524e4f46460002a3010302a16161a601070220035001000000000000000000000000000000042405f50681a2010402f503a2010102025657264cacf3e7d9",
		storedProgress{Partitions: 3, Inputs: map[string]input{"a": in}, Overflow: overflowRange{Head: 1, Tail: 2}})
}

func TestANewerAnnouncementIsNoUsersRecord(t *testing.T) {
	record, _ := announcementFormat.Encode(&sampleAnnouncement)
	if _, is, err := asAnnouncement(&kgo.Record{Key: announcementKey, Value: wiretest.Newer(record)}); !is || !errors.Is(err, cairn.ErrNewerFormat) {
		t.Errorf("got %t, %v", is, err)
	}
}

// FuzzRecords gives the runner's decoders input with a right checksum.
func FuzzRecords(f *testing.F) {
	seed := func(record []byte, err error) {
		if err != nil {
			f.Fatal(err)
		}
		f.Add(record[:len(record)-8])
	}
	seed([]byte("CAIRNKFK\x00\x01\xa1\x01\x03checksum"), nil)
	seed(announcementFormat.Encode(&sampleAnnouncement))
	seed(progressFormat.Encode(&storedProgress{Partitions: 3, Inputs: map[string]input{"a": {Next: 7, Epoch: noEpoch, Topic: topicID{1}, Latest: math.MinInt64, Timed: true}}}))
	f.Fuzz(func(t *testing.T, unsealed []byte) {
		record, root := binary.BigEndian.AppendUint64(bytes.Clone(unsealed), xxh3.Hash(unsealed)), storage.NewMemory()
		if err := root.Create(t.Context(), "partitions", bytes.NewReader(record), int64(len(record))); err != nil {
			t.Fatal(err)
		}
		_, err := partitioned.Count(t.Context(), root)
		if _, damaged := errors.AsType[*cairn.DamageError](err); err != nil && !damaged && !errors.Is(err, cairn.ErrNewerFormat) {
			t.Errorf("an error of no known kind: %v", err)
		}

		if a, is, err := asAnnouncement(&kgo.Record{Key: announcementKey, Value: record}); is && err == nil {
			new(input).announced(a)
		}

		var first, second storedProgress
		if progressFormat.Decode(record, &first) != nil {
			return
		}
		if record, err = progressFormat.Encode(&first); err == nil {
			err = progressFormat.Decode(record, &second)
		}
		if err != nil || fmt.Sprint(first) != fmt.Sprint(second) {
			t.Errorf("%+v is stored again as %+v, %v", first, second, err)
		}
	})
}
