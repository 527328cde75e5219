package segment

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

const (
	magic        = "CAIRNSEG"
	version      = 1
	headerSize   = len(magic) + 2 + 4 + 4
	extentSize   = 2 + 4 + 8
	checksumSize = 8

	// MaxSize limits a segment.
	MaxSize = 256 << 20
)

// Extent locates the block of one key group within a segment.
type Extent struct {
	Group        int
	Offset, Size int64
	checksum     uint64
}

// Index lists blocks that follow one another in a segment.
type Index []Extent

// Block is the records of one key group.
type Block struct {
	Group int
	Data  []byte
	// Object names the segment, for errors.
	Object string
}

func indexSize(extents int) int { return headerSize + extents*extentSize + checksumSize }

// putIndex fills in the start of a segment whose blocks are in place.
func putIndex(segment []byte, blocks []Block) {
	out := binary.BigEndian.AppendUint16(append(segment[:0], magic...), version)
	out = binary.BigEndian.AppendUint32(out, uint32(len(blocks)))
	out = binary.BigEndian.AppendUint32(out, uint32(xxh3.Hash(out)))
	for _, block := range blocks {
		out = binary.BigEndian.AppendUint16(out, uint16(block.Group))
		out = binary.BigEndian.AppendUint32(out, uint32(len(block.Data)))
		out = binary.BigEndian.AppendUint64(out, xxh3.Hash(block.Data))
	}
	binary.BigEndian.PutUint64(segment[len(out):], xxh3.Hash(out))
}

func damage(object string, err error) error { return &ref.DamageError{Object: object, Err: err} }

// ReadFull fills buffer from a stream of the named segment; an early end is damage.
func ReadFull(r io.Reader, object string, buffer []byte) error {
	_, err := io.ReadFull(r, buffer)
	if err == io.EOF || err == io.ErrUnexpectedEOF { // a wrapped one is a broken connection, not a short object
		return damage(object, errors.New("it ends too soon"))
	}
	return err
}

// ReadIndex reads exactly the index from the start of a segment.
// Damage is a *ref.DamageError, here and in the rest of the package.
func ReadIndex(r io.Reader, object ref.Object) (Index, error) {
	raw := make([]byte, headerSize)
	if err := ReadFull(r, object.Name, raw); err != nil {
		return nil, err
	}
	extents, err := parseHeader(raw, object)
	if err != nil {
		return nil, err
	}
	raw = append(raw, make([]byte, indexSize(extents)-headerSize)...)
	if err := ReadFull(r, object.Name, raw[headerSize:]); err != nil {
		return nil, err
	}
	end := len(raw) - checksumSize
	if xxh3.Hash(raw[:end]) != binary.BigEndian.Uint64(raw[end:]) {
		return nil, damage(object.Name, errors.New("checksum mismatch in the index"))
	}
	index, offset := make(Index, 0, extents), int64(len(raw))
	for field := range slices.Chunk(raw[headerSize:end], extentSize) {
		extent := Extent{
			Group:    int(binary.BigEndian.Uint16(field)),
			Offset:   offset,
			Size:     int64(binary.BigEndian.Uint32(field[2:])),
			checksum: binary.BigEndian.Uint64(field[6:]),
		}
		if len(index) > 0 && extent.Group <= index[len(index)-1].Group {
			return nil, damage(object.Name, errors.New("its key groups are out of order"))
		}
		index, offset = append(index, extent), offset+extent.Size
	}
	if offset != object.Size {
		return nil, damage(object.Name, fmt.Errorf("its index describes %d bytes, not %d", offset, object.Size))
	}
	return index, nil
}

func parseHeader(header []byte, object ref.Object) (extents int, err error) {
	fields := header[len(magic):]
	found, count := binary.BigEndian.Uint16(fields), binary.BigEndian.Uint32(fields[2:])
	switch {
	case string(header[:len(magic)]) != magic:
		err = errors.New("not a changelog segment")
	case uint32(xxh3.Hash(header[:headerSize-4])) != binary.BigEndian.Uint32(fields[6:]):
		err = errors.New("checksum mismatch in the header")
	case found > version:
		return 0, fmt.Errorf("segment %s has version %d (this release reads up to %d): %w", object.Name, found, version, ref.ErrNewerFormat)
	case count > statebackend.MaxKeyGroups || int64(indexSize(int(count))) > object.Size || object.Size > MaxSize:
		err = fmt.Errorf("no segment has %d key groups in %d bytes", count, object.Size)
	default:
		return int(count), nil
	}
	return 0, damage(object.Name, err)
}

// Within returns the extents of the given key groups.
func (ix Index) Within(groups ref.Range) Index {
	byGroup := func(e Extent, group int) int { return cmp.Compare(e.Group, group) }
	start, _ := slices.BinarySearchFunc(ix, groups.Start, byGroup)
	end, _ := slices.BinarySearchFunc(ix, groups.End, byGroup)
	return ix[start:max(start, end)]
}

// Span returns where the blocks lie in the segment.
func (ix Index) Span() (offset, size int64) {
	if len(ix) == 0 {
		return 0, 0
	}
	last := ix[len(ix)-1]
	return ix[0].Offset, last.Offset + last.Size - ix[0].Offset
}

// Blocks splits the bytes of Span and verifies their checksums. The blocks alias data.
func (ix Index) Blocks(object string, data []byte) ([]Block, error) {
	blocks := make([]Block, len(ix))
	for i, extent := range ix {
		blocks[i] = Block{Group: extent.Group, Data: data[:extent.Size], Object: object}
		if xxh3.Hash(blocks[i].Data) != extent.checksum {
			return nil, damage(object, fmt.Errorf("checksum mismatch in key group %d", extent.Group))
		}
		data = data[extent.Size:]
	}
	return blocks, nil
}

// Check reads a whole segment to its end, verifies every checksum and record,
// and returns its index.
func Check(r io.Reader, object ref.Object) (Index, error) {
	index, err := ReadIndex(r, object)
	if err != nil {
		return nil, err
	}
	var merger Merger
	for i, extent := range index {
		// ReadAll grows with the bytes that arrive, whatever size was claimed.
		data, err := io.ReadAll(io.LimitReader(r, extent.Size))
		if err != nil {
			return nil, err
		}
		if int64(len(data)) < extent.Size {
			return nil, damage(object.Name, errors.New("it ends too soon"))
		}
		blocks, err := index[i:i+1].Blocks(object.Name, data)
		if err == nil {
			err = merger.Merge([][]Block{blocks}, AnyOrder, func(statebackend.Change) bool { return true })
		}
		if err != nil {
			return nil, err
		}
	}
	extra, err := io.CopyN(io.Discard, r, 1)
	if extra > 0 {
		return nil, damage(object.Name, errors.New("bytes follow its last block"))
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return index, nil
}
