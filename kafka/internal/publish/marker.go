package publish

import (
	"encoding/base64"
	"errors"
	"slices"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/sink"
)

// maxStreams keeps a marker within the 4 KiB that a broker allows an offset's metadata.
const maxStreams = 16

// marker says which commits of a partition are in Kafka. It changes only in the
// transaction that publishes one. A stream that it lacks may have been forgotten,
// so each is entered before a checkpoint with its output completes.
type marker struct {
	// Streams has the one that was last written at its end.
	Streams []stream `cbor:"1,keyasint"`
}

// stream says that the instants from From and before Next are published, and no later one is.
type stream struct {
	Name string   `cbor:"1,keyasint"`
	From position `cbor:"2,keyasint"`
	Next position `cbor:"3,keyasint"`
}

// position is an instant's epoch and number.
type position [2]uint64

func positionOf(instant sink.Instant) position {
	return position{uint64(instant.Epoch), uint64(instant.Number)}
}

func (p position) before(other position) bool { return slices.Compare(p[:], other[:]) < 0 }

// fate is what a marker knows of an instant.
type fate int

const (
	unknown fate = iota
	unpublished
	published
)

func (m marker) find(name string) int {
	return slices.IndexFunc(m.Streams, func(s stream) bool { return s.Name == name })
}

func (m marker) fate(instant sink.Instant) fate {
	i, at := m.find(instant.Stream), positionOf(instant)
	switch {
	case i < 0 || at.before(m.Streams[i].From):
		return unknown
	case at.before(m.Streams[i].Next):
		return published
	}
	return unpublished
}

// entering returns the marker with a stream that has published nothing from first on.
func (m marker) entering(first sink.Instant) marker {
	return m.with(stream{Name: first.Stream, From: positionOf(first), Next: positionOf(first)})
}

// publishing returns the marker with an instant published. It learns nothing from one of unknown fate, whose successors stay in doubt.
func (m marker) publishing(instant sink.Instant) marker {
	if m.fate(instant) != unpublished {
		return m
	}
	s, at := m.Streams[m.find(instant.Stream)], positionOf(instant)
	s.Next = position{at[0], at[1] + 1}
	return m.with(s)
}

func (m marker) with(s stream) marker {
	others := slices.DeleteFunc(slices.Clone(m.Streams), func(other stream) bool { return other.Name == s.Name })
	return marker{append(others[max(0, len(others)-maxStreams+1):], s)}
}

var markerFormat = wire.Format[marker]{Magic: "CAIRNKMK", Version: 1}

func (m marker) encode() (string, error) {
	record, err := markerFormat.Encode(&m)
	return base64.RawStdEncoding.EncodeToString(record), err
}

// decodeMarker takes any other text for a marker that knows nothing, since a reset of the offset leaves that.
func decodeMarker(metadata string) (m marker, err error) {
	record, err := base64.RawStdEncoding.DecodeString(metadata)
	if err == nil {
		err = markerFormat.Decode(record, &m)
	}
	if err == nil || errors.Is(err, cairn.ErrNewerFormat) {
		return m, err
	}
	return marker{}, nil
}
