package filesink

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/sink"
)

const (
	timelinePrefix = "_cairn/timeline"
	stagingPrefix  = "_cairn/staged/"
)

// file is a writer's result.
type file struct {
	// Name is unique within the epoch: the attempt's number, a hyphen and a count.
	Name     string `cbor:"1,keyasint"`
	Size     int64  `cbor:"2,keyasint"`
	Checksum uint64 `cbor:"3,keyasint"`
}

// fileList is stored as one result, with one file, and as a completion's metadata, with all of the commit's.
type fileList struct {
	Files []file `cbor:"1,keyasint"`
}

var (
	listFormat = wire.Format[fileList]{Magic: "CAIRNFIL", Version: 1}
	validName  = regexp.MustCompile(`^[0-9]+-[0-9]+$`)

	fileCodec = codec.New("cairn.filesink",
		func(dst []byte, f file) ([]byte, error) {
			record, err := encodeFiles(f)
			return append(dst, record...), err
		},
		func(record []byte) (file, error) {
			files, err := decodeFiles(record)
			if err != nil {
				return file{}, err
			} else if len(files) != 1 {
				return file{}, fmt.Errorf("a result names %d files, not one", len(files))
			}
			return files[0], nil
		})
)

func encodeFiles(files ...file) ([]byte, error) { return listFormat.Encode(&fileList{files}) }

func decodeFiles(record []byte) ([]file, error) {
	var list fileList
	if err := listFormat.Decode(record, &list); err != nil {
		return nil, err
	}
	for _, f := range list.Files {
		if !validName.MatchString(f.Name) || f.Size < 0 {
			return nil, fmt.Errorf("no writer makes a file %q of %d bytes", f.Name, f.Size)
		}
	}
	return list.Files, nil
}

func stagingDir(instant sink.Instant) string {
	return fmt.Sprintf("%s%s/%010d-%010d/", stagingPrefix, instant.Stream, instant.Epoch, instant.Number)
}

// stagedUnder returns the instant of one of a stream's staged files.
func stagedUnder(stream, name string) (sink.Instant, bool) {
	instant := sink.Instant{Stream: stream}
	_, err := fmt.Sscanf(path.Base(path.Dir(name)), "%d-%d", &instant.Epoch, &instant.Number)
	return instant, err == nil && strings.HasPrefix(name, stagingDir(instant))
}

func (f file) staged(instant sink.Instant) ref.Object {
	return ref.Object{Name: stagingDir(instant) + f.Name, Size: f.Size, Checksum: f.Checksum}
}
