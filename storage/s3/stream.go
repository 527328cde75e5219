package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
)

// object is what the requests of one Read share.
type object struct {
	bucket *Bucket
	ctx    context.Context
	name   string

	// The first reply sets these, before any other request is sent.
	seen bool
	etag string
	size int64
}

// stream reads the bytes [next, end) of an object, and resumes where a reply breaks off.
type stream struct {
	object    *object
	next, end int64

	try  *try
	body io.ReadCloser // nil between requests
}

// request asks for the rest of the range. It cuts the range to the object's size.
func (s *stream) request(t *try) error {
	o := s.object
	reply, err := o.bucket.client.GetObject(t.ctx, &awss3.GetObjectInput{
		Bucket: &o.bucket.bucket, Key: o.bucket.key(o.name), Range: new(fmt.Sprintf("bytes=%d-%d", s.next, s.end-1)),
	})
	switch {
	case errorCode(err) == "NoSuchKey":
		return errAbsent
	case httpStatus(err) == http.StatusRequestedRangeNotSatisfiable && !o.seen:
		o.size, s.end = s.next, s.next // the object ends here at the latest
		return nil
	case err != nil:
		return err
	}
	first, size, err := rangeOf(reply)
	switch etag := aws.ToString(reply.ETag); {
	case err != nil:
	case !o.seen:
		o.seen, o.etag, o.size = true, etag, size
	case etag != o.etag || size != o.size:
		err = fmt.Errorf("it was replaced during the download: %w", errAbsent)
	}
	s.end = max(s.next, min(s.end, o.size))
	if err == nil && first != s.next && s.next < s.end {
		err = fmt.Errorf("the server sent the bytes from %d, not from %d", first, s.next)
	}
	if err != nil {
		_ = reply.Body.Close()
		return err
	}
	t.kept = true
	t.watchdog.Stop()
	s.try, s.body = t, reply.Body
	return nil
}

// rangeOf returns where a reply's body begins, and the size of the whole object.
func rangeOf(reply *awss3.GetObjectOutput) (first, size int64, err error) {
	if reply.ContentRange == nil && reply.ContentLength != nil {
		return 0, *reply.ContentLength, nil
	}
	header, last := aws.ToString(reply.ContentRange), int64(0)
	if _, err := fmt.Sscanf(header, "bytes %d-%d/%d", &first, &last, &size); err != nil || first < 0 || last < first || size <= last {
		return 0, 0, fmt.Errorf("the server sent an unusable Content-Range, %q", header)
	}
	return first, size, nil
}

func (s *stream) Read(p []byte) (n int, err error) {
	if s.next == s.end {
		return 0, errPartEnd
	}
	p = p[:min(int64(len(p)), s.end-s.next)]
	if s.body != nil {
		if n, err := s.receive(p); err == nil {
			return n, nil
		}
	}
	// A try succeeds only with a byte in hand, so a reply that always breaks off ends in an error.
	err = s.object.bucket.retry(s.object.ctx, func(t *try) error {
		if err := s.request(t); err != nil {
			return err
		}
		n, err = s.receive(p)
		return err
	})
	return n, err
}

// receive reads at least one byte of the open reply, or fails. The watchdog
// runs only meanwhile, since a slow reader is no fault of the server.
func (s *stream) receive(p []byte) (int, error) {
	s.try.progress()
	n, err := io.ReadAtLeast(s.body, p, min(1, len(p)))
	s.try.watchdog.Stop()
	s.next += int64(n)
	if err != nil || s.next == s.end {
		s.close()
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (s *stream) close() {
	if s.body != nil {
		_ = s.body.Close()
		s.try.end()
		s.body = nil
	}
}
