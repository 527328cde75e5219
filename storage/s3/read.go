package s3

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"sync"

	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/storage"
)

// Read implements [storage.Storage]. Up to PartSize bytes take one request;
// further parts are fetched in parallel, ahead of the reader.
func (b *Bucket) Read(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if err := objectname.CheckRead(name, offset, length); err != nil {
		return nil, b.failed("read", name, err)
	}
	offset = min(offset, maxParts*maxPartSize) // past the end of any object
	if length == storage.ToEnd {
		length = math.MaxInt64
	}
	ctx, cancel := context.WithCancel(ctx)
	o := &object{bucket: b, ctx: ctx, name: name}
	// A range cannot be empty, yet an empty read must find out whether the object exists.
	first := &stream{object: o, next: offset, end: offset + max(1, min(length, b.options.PartSize))}
	if err := b.retry(ctx, first.request); err != nil {
		cancel()
		return nil, b.failed("read", name, err)
	}
	end := offset + max(0, min(length, o.size-offset))
	first.end = min(first.end, end)
	return &download{object: o, cancel: cancel, parts: []part{first}, next: first.end, end: end}, nil
}

// A part is a range of an object, read once from start to end.
type part interface {
	io.Reader
	close()
}

// download reads a range part by part. It fetches ahead into whichever of the
// bucket's buffers are free, and streams when none is, so readers never wait for each other.
type download struct {
	object *object
	cancel context.CancelFunc

	mu        sync.Mutex // held throughout a Read, which cancel ends
	parts     []part     // begun and not yet read, in order
	next, end int64      // the range that no part covers yet
	err       error
}

func (d *download) Read(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.err == nil {
		d.beginParts()
		if len(d.parts) == 0 {
			return 0, io.EOF
		}
		n, err := d.parts[0].Read(p)
		if err == nil {
			return n, nil
		} else if !errors.Is(err, errPartEnd) {
			d.err = d.object.bucket.failed("read", d.object.name, err)
			break
		}
		d.parts[0].close()
		d.parts = d.parts[1:]
	}
	return 0, d.err
}

func (d *download) beginParts() {
	bucket := d.object.bucket
	for d.next < d.end {
		buffered := bucket.readAhead.TryAcquire(1)
		if !buffered && len(d.parts) > 0 {
			return
		}
		s := &stream{object: d.object, next: d.next, end: d.next + min(d.end-d.next, bucket.options.PartSize)}
		d.next = s.end
		if buffered {
			d.parts = append(d.parts, prefetch(s))
		} else {
			d.parts = append(d.parts, s)
		}
	}
}

// Close waits for the download's goroutines, and frees its buffers.
func (d *download) Close() error {
	d.cancel()
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.parts {
		p.close()
	}
	d.parts, d.err = nil, fs.ErrClosed
	return nil
}

// errPartEnd ends a part. It is not io.EOF, which the error of a broken connection may wrap.
var errPartEnd = errors.New("end of part")

// prefetched is a part that a goroutine of its own reads into a buffer.
type prefetched struct {
	bucket *Bucket
	buffer *[]byte

	done   chan struct{} // closing it hands the fields below to the reader
	unread []byte
	err    error
}

// prefetch takes over a unit of the bucket's readAhead.
func prefetch(s *stream) *prefetched {
	p := &prefetched{bucket: s.object.bucket, done: make(chan struct{})}
	p.buffer, _ = p.bucket.buffers.Get().(*[]byte)
	p.unread = (*p.buffer)[:s.end-s.next]
	go func() {
		defer close(p.done)
		defer s.close()
		_, p.err = io.ReadFull(s, p.unread)
	}()
	return p
}

func (p *prefetched) Read(into []byte) (int, error) {
	<-p.done
	if p.err != nil {
		return 0, p.err
	}
	if len(p.unread) == 0 {
		return 0, errPartEnd
	}
	n := copy(into, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

func (p *prefetched) close() {
	<-p.done
	p.bucket.buffers.Put(p.buffer)
	p.bucket.readAhead.Release(1)
}
