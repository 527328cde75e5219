package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"reflect"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/storage"
)

// FuzzRecords gives both of the runner's decoders input with a right checksum.
func FuzzRecords(f *testing.F) {
	seed := func(record []byte, err error) {
		if err != nil {
			f.Fatal(err)
		}
		f.Add(record[:len(record)-8])
	}
	seed(layoutFormat.Encode(&layout{Partitions: 3}))
	seed(progressFormat.Encode(&storedProgress{Partitions: 3, Inputs: map[string]input{"a": {Next: 7, Epoch: noEpoch, Topic: topicID{1}, Latest: math.MinInt64, Timed: true}}}))
	f.Fuzz(func(t *testing.T, unsealed []byte) {
		record, root := binary.BigEndian.AppendUint64(bytes.Clone(unsealed), xxh3.Hash(unsealed)), storage.NewMemory()
		if err := root.Create(t.Context(), layoutName, bytes.NewReader(record), int64(len(record))); err != nil {
			t.Fatal(err)
		}
		err := checkLayout(t.Context(), root, 3)
		if _, damaged := errors.AsType[*cairn.DamageError](err); err != nil && !damaged && !errors.Is(err, ErrPartitionCount) && !errors.Is(err, cairn.ErrNewerFormat) {
			t.Errorf("an error of no known kind: %v", err)
		}

		var first, second storedProgress
		if progressFormat.Decode(record, &first) != nil {
			return
		}
		if record, err = progressFormat.Encode(&first); err == nil {
			err = progressFormat.Decode(record, &second)
		}
		if err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v is stored again as %+v, %v", first, second, err)
		}
	})
}
