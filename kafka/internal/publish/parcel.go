package publish

import (
	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/wire"
)

// Cause is the record whose handler emitted a result. Topic is empty if there was none.
type Cause struct {
	Topic  string
	Offset int64
}

// Result is an emitted record, with its cause.
type Result struct {
	kgo.Record
	Cause Cause
}

// Parcel is a run of results, as a checkpoint stores it.
type Parcel struct {
	// Origin is set by [Target.Add].
	Origin Origin   `cbor:"1,keyasint"`
	Topics []string `cbor:"2,keyasint"`
	Count  int      `cbor:"3,keyasint"`
	// Packed is a Snappy block with the results one after another, in the order of [Packer.Append].
	Packed []byte `cbor:"-"`
}

// PlainSize returns the bytes of the results before compression, or 0 if the parcel is malformed.
func (p *Parcel) PlainSize() int {
	size, _ := s2.DecodedLen(p.Packed)
	return size
}

var (
	parcelFormat = wire.Format[Parcel]{Magic: "CAIRNKOU", Version: 1}
	// ParcelCodec stores a parcel. A decoded one lies in the bytes that it came from.
	ParcelCodec = codec.New("cairn.kafka.output", appendParcel, decodeParcel)
)

// appendParcel leaves the results outside the frame, which would copy them twice more. Whatever stores a parcel has a checksum.
func appendParcel(dst []byte, p Parcel) ([]byte, error) {
	label, err := parcelFormat.Encode(&p)
	return append(appendNullable(dst, label), p.Packed...), err
}

func decodeParcel(stored []byte) (p Parcel, err error) {
	u := unpacker{data: stored}
	err = parcelFormat.Decode(u.nullable(), &p)
	p.Packed = stored[u.at:]
	return p, err
}
