package flink

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// stream is a file of the savepoint, or a range of the metadata.
type stream struct {
	name       string
	absolute   bool // name is a URI, until resolve
	base, size int64
	inline     []byte // the content, if it is in memory
}

// resolve ties the stream to a file in the savepoint's listing. An absolute URI
// is never followed: only a file of the same name in the savepoint can serve.
func (s *stream) resolve(sizes map[string]int64) error {
	if s.absolute {
		uri := s.name
		s.name = path.Base(uri)
		if _, ok := sizes[s.name]; !ok {
			return fmt.Errorf("it refers to %q, outside its directory: %w", uri, ErrNotCanonical)
		}
	}
	if !fs.ValidPath(s.name) {
		return damaged(MetadataName, fmt.Errorf("the name %q leads outside the savepoint", s.name))
	}
	switch size, ok := sizes[s.name]; {
	case !ok:
		return damaged(MetadataName, fmt.Errorf("it names the file %q: %w", s.name, storage.ErrNotFound))
	case size != s.size:
		return damaged(s.name, fmt.Errorf("it has %d bytes, but the metadata says %d", size, s.size))
	}
	return nil
}

// damaged blames the object for a parser's error, unless that has another cause.
func damaged(object string, err error) error {
	for _, other := range []error{ErrNotCanonical, ErrValueTooLarge, ref.ErrNewerFormat, errors.ErrUnsupported} {
		if errors.Is(err, other) {
			return fmt.Errorf("%s: %w", object, err)
		}
	}
	return &ref.DamageError{Object: object, Err: err}
}

// cursor reads ranges of a stream, with one request for as long as they ascend.
type cursor struct {
	ctx    context.Context
	store  storage.Storage
	stream *stream
	stop   int64 // no range goes past this

	body     io.Closer
	buffered *bufio.Reader
	pos, end int64
	// fault is the store's error, kept apart since it is no sign of damage.
	fault error
}

// maxGap is the most that is read and dropped to save a request.
const maxGap = 1 << 20

// seek makes Read return the bytes from start to end.
func (c *cursor) seek(start, end int64) {
	if c.fault != nil {
		return
	}
	if gap := start - c.pos; c.body != nil && gap >= 0 && gap <= maxGap {
		c.end = start
		_, _ = io.Copy(io.Discard, c) // Read keeps any fault.
		c.pos, c.end = start, end
		return
	}
	c.close()
	var body io.ReadCloser
	if c.stream.inline != nil {
		body = io.NopCloser(bytes.NewReader(c.stream.inline[start:c.stop]))
	} else if body, c.fault = c.store.Read(c.ctx, c.stream.name, c.stream.base+start, c.stop-start); c.fault != nil {
		return
	}
	c.body, c.buffered = body, bufio.NewReaderSize(body, int(min(c.stop-start, readAhead)))
	c.pos, c.end = start, end
}

func (c *cursor) Read(p []byte) (int, error) {
	if c.fault == nil {
		c.fault = c.ctx.Err()
	}
	if c.fault != nil {
		return 0, c.fault
	}
	if c.pos == c.end {
		return 0, io.EOF
	}
	n, err := c.buffered.Read(p[:min(int64(len(p)), c.end-c.pos)])
	c.pos += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		c.fault = err
	}
	return n, err
}

func (c *cursor) close() {
	if c.body != nil {
		_ = c.body.Close() // Nothing was written.
		c.body = nil
	}
}

// explain turns a parser's error into the store's fault, if there was one, or into damage.
func (c *cursor) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case c.fault != nil:
		return fmt.Errorf("read %s: %w", c.stream.name, c.fault)
	}
	return damaged(c.stream.name, err)
}
