package filesink

import (
	"bufio"
	"fmt"
	"os"

	"github.com/zeebo/xxh3"
)

// spool is a file on its way to a store, which needs to know the size and may read more than once.
type spool struct {
	buffer *bufio.Writer
	temp   *os.File
	hash   *xxh3.Hasher
	size   int64
	// linked says that the temporary still has a name.
	linked bool
}

func newSpool(dir string) (*spool, error) {
	temp, err := os.CreateTemp(dir, ".cairn-spool-")
	if err != nil {
		return nil, fmt.Errorf("spool a file: %w", err)
	}
	// Where an open file can lose its name, not even a killed process leaves it behind.
	s := &spool{temp: temp, hash: xxh3.New(), linked: os.Remove(temp.Name()) != nil}
	s.buffer = bufio.NewWriterSize(temp, 64<<10)
	return s, nil
}

// Write fails for good after its first error, and so does flush.
func (s *spool) Write(p []byte) (int, error) {
	n, err := s.buffer.Write(p)
	_, _ = s.hash.Write(p[:n]) // a hash never fails
	s.size += int64(n)
	return n, err
}

// discard cannot fail in a way that matters: nothing more is wanted of the file.
func (s *spool) discard() {
	_ = s.temp.Close()
	if s.linked {
		_ = os.Remove(s.temp.Name())
	}
}

func (s *spool) flush() error { return s.buffer.Flush() }
