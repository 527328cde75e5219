// Package s3 keeps checkpoints in Amazon S3, or in another server that speaks
// its protocol and honours If-None-Match on writes.
//
// The store needs the permissions s3:GetObject, s3:PutObject, s3:DeleteObject,
// s3:ListBucket and s3:AbortMultipartUpload. With s3:ListBucketMultipartUploads it
// also frees the parts that killed processes have left, whenever it writes a large object.
package s3

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/semaphore"

	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/storage"
)

// The limits of S3's multipart uploads.
const (
	minPartSize = 5 << 20
	maxPartSize = 5 << 30
	maxParts    = 10_000
)

// Options tunes a Bucket. The zero value is a good one.
type Options struct {
	// PartSize is the most that one request moves; larger objects go in parts.
	// It lies between 5 MiB and 5 GiB. The default is 8 MiB.
	PartSize int64

	// Concurrency is the number of parts that one upload sends at once, and the
	// number that all downloads together hold ahead of their readers. A Bucket
	// thus buffers at most Concurrency × PartSize bytes. The default is 4.
	Concurrency int

	// StallTimeout is how long a request may make next to no progress before it
	// is sent again. It is cut to a quarter of the time left to the context's
	// deadline, and doubles after each stall. The default is 5 s.
	StallTimeout time.Duration
}

// Bucket is a [storage.Storage] under one prefix of a bucket.
type Bucket struct {
	client   *awss3.Client
	bucket   string
	prefix   string // empty, or ending in a slash
	options  Options
	maxTries int

	readAhead *semaphore.Weighted // one unit for each buffer in use
	buffers   sync.Pool
}

// New returns the store under prefix, which may be empty. It sends no request.
//
// The store does its own retrying in place of the client's: it tries a request
// 10 times, or RetryMaxAttempts times if the client sets that.
func New(client *awss3.Client, bucket, prefix string, options Options) (*Bucket, error) {
	options.PartSize = cmp.Or(options.PartSize, 8<<20)
	options.Concurrency = cmp.Or(options.Concurrency, 4)
	options.StallTimeout = cmp.Or(options.StallTimeout, 5*time.Second)
	prefix = strings.Trim(prefix, "/")
	switch {
	case client == nil:
		return nil, errors.New("s3: the client is nil")
	case bucket == "":
		return nil, errors.New("s3: the bucket's name is empty")
	case prefix != "" && objectname.Check(prefix) != nil:
		return nil, fmt.Errorf(`s3: prefix %q must be UTF-8, with no empty, "." or ".." element`, prefix)
	case options.PartSize < minPartSize || options.PartSize > maxPartSize:
		return nil, fmt.Errorf("s3: PartSize %d is not between 5 MiB and 5 GiB", options.PartSize)
	case options.Concurrency < 0 || options.StallTimeout < 0:
		return nil, errors.New("s3: Concurrency and StallTimeout cannot be negative")
	}
	if prefix != "" {
		prefix += "/"
	}
	return &Bucket{
		client: awss3.New(client.Options(), func(o *awss3.Options) {
			o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
			o.DisableLogOutputChecksumValidationSkipped = true // a range never has a checksum
		}),
		bucket:    bucket,
		prefix:    prefix,
		options:   options,
		maxTries:  cmp.Or(max(0, client.Options().RetryMaxAttempts), 10),
		readAhead: semaphore.NewWeighted(int64(options.Concurrency)),
		buffers:   sync.Pool{New: func() any { return new(make([]byte, options.PartSize)) }},
	}, nil
}

// Location implements [storage.Storage].
func (b *Bucket) Location() string {
	return strings.TrimSuffix("s3://"+b.bucket+"/"+b.prefix, "/")
}

func (b *Bucket) key(name string) *string { return new(b.prefix + name) }

var (
	errTaken  = fmt.Errorf("%w", storage.ErrExists)
	errAbsent = fmt.Errorf("%w", storage.ErrNotFound)
)

// failed names the operation and the object in err, which may be nil.
func (b *Bucket) failed(op, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errorCode(err) == "NoSuchBucket":
		err = fmt.Errorf("bucket %q does not exist: %w", b.bucket, err)
	case errors.Is(err, errTaken) || errors.Is(err, errAbsent):
	case errors.Is(err, storage.ErrExists) || errors.Is(err, storage.ErrNotFound):
		// A missing credentials file, say, must not pass for a missing object.
		err = errors.New(err.Error())
	}
	return &fs.PathError{Op: op, Path: b.Location() + "/" + name, Err: err}
}
