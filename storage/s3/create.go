package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/store/objectname"
)

const (
	// progressStep is how much an upload must send to count as moving.
	progressStep = 256 << 10
	// abortTime bounds the clean-up after a failed multipart upload, which outlives the caller's context.
	abortTime = 2 * time.Second
	// maxUploads bounds how often all the parts of one object are sent.
	maxUploads = 3
)

var errUploadLost = errors.New("the server dropped the multipart upload")

// Create implements [storage.Storage]. Up to PartSize bytes take one request.
func (b *Bucket) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	err := objectname.CheckCreate(name, size)
	switch {
	case err != nil:
	case size > maxParts*maxPartSize:
		err = fmt.Errorf("%d bytes are more than S3 takes in one object", size)
	case size <= b.options.PartSize:
		err = b.send(ctx, io.NewSectionReader(data, 0, size), func(ctx context.Context, body io.Reader) error {
			_, err := b.client.PutObject(ctx, &awss3.PutObjectInput{
				Bucket: &b.bucket, Key: b.key(name), IfNoneMatch: new("*"), Body: body, ContentLength: &size,
			})
			return err
		})
	default:
		err = errUploadLost
		for n := 0; n < maxUploads && errors.Is(err, errUploadLost); n++ {
			err = b.createInParts(ctx, name, data, size)
		}
	}
	if httpStatus(err) == http.StatusPreconditionFailed {
		err = errTaken
	}
	return b.failed("create", name, err)
}

// upload is one multipart upload.
type upload struct {
	*Bucket
	name     string
	id       *string
	checksum types.ChecksumAlgorithm
}

func (b *Bucket) createInParts(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	u := upload{Bucket: b, name: name}
	// The SDK adds a checksum to each part unless told not to, and the upload must announce it.
	if b.client.Options().RequestChecksumCalculation == aws.RequestChecksumCalculationWhenSupported {
		u.checksum = types.ChecksumAlgorithmCrc32
	}
	err := b.retry(ctx, func(t *try) error {
		reply, err := b.client.CreateMultipartUpload(t.ctx, &awss3.CreateMultipartUploadInput{
			Bucket: &b.bucket, Key: b.key(name), ChecksumAlgorithm: u.checksum,
		})
		if err == nil {
			u.id = reply.UploadId
		}
		return err
	})
	if err != nil {
		return err
	}
	parts, err := u.sendParts(ctx, data, size)
	if err == nil {
		err = u.complete(ctx, parts)
	}
	if errorCode(err) == "NoSuchUpload" {
		err = fmt.Errorf("%w (NoSuchUpload)", errUploadLost)
	}
	if errors.Is(err, errUploadLost) {
		// A rival may have won, or a try of ours whose reply was lost.
		if existing, readErr := u.Read(ctx, u.name, 0, 0); readErr == nil {
			err = errors.Join(errTaken, existing.Close())
		}
	}
	if err != nil {
		u.abort(ctx)
		return err
	}
	b.abortAbandoned(ctx, name)
	return nil
}

func (u upload) sendParts(ctx context.Context, data io.ReaderAt, size int64) ([]types.CompletedPart, error) {
	partSize := max(u.options.PartSize, (size+maxParts-1)/maxParts)
	parts := make([]types.CompletedPart, (size+partSize-1)/partSize)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(u.options.Concurrency)
	for i := range parts {
		number, offset := int32(i+1), int64(i)*partSize
		part := io.NewSectionReader(data, offset, min(partSize, size-offset))
		group.Go(func() error {
			return u.send(ctx, part, func(ctx context.Context, body io.Reader) error {
				reply, err := u.client.UploadPart(ctx, &awss3.UploadPartInput{
					Bucket: &u.bucket, Key: u.key(u.name), UploadId: u.id, PartNumber: &number,
					Body: body, ContentLength: new(part.Size()), ChecksumAlgorithm: u.checksum,
				})
				if err == nil {
					parts[i] = types.CompletedPart{PartNumber: &number, ETag: reply.ETag, ChecksumCRC32: reply.ChecksumCRC32}
				}
				return err
			})
		})
	}
	return parts, group.Wait()
}

func (u upload) complete(ctx context.Context, parts []types.CompletedPart) error {
	return u.retry(ctx, func(t *try) error {
		_, err := u.client.CompleteMultipartUpload(t.ctx, &awss3.CompleteMultipartUploadInput{
			Bucket: &u.bucket, Key: u.key(u.name), UploadId: u.id, IfNoneMatch: new("*"),
			MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
		})
		// S3 does not let an upload be completed after a conflict.
		if code := errorCode(err); code == "ConditionalRequestConflict" {
			return fmt.Errorf("%w (%s)", errUploadLost, code)
		}
		return err
	})
}

// abort frees the parts. If it cannot, they are left to abortAbandoned.
func (u upload) abort(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTime)
	defer cancel()
	_ = u.retry(ctx, func(t *try) error {
		_, err := u.client.AbortMultipartUpload(t.ctx, &awss3.AbortMultipartUploadInput{
			Bucket: &u.bucket, Key: u.key(u.name), UploadId: u.id,
		})
		return err
	})
}

// send retries a request that has data as its body.
func (b *Bucket) send(ctx context.Context, data *io.SectionReader, request func(context.Context, io.Reader) error) error {
	return b.retry(ctx, func(t *try) error {
		body := &source{data: data, try: t}
		err := request(t.ctx, io.NewSectionReader(body, 0, data.Size()))
		if readErr := body.detach(); readErr != nil {
			return backoff.Permanent(fmt.Errorf("read the data to upload: %w", readErr))
		}
		return err
	})
}

// source is the caller's data as one try reads it, from any goroutine.
type source struct {
	data *io.SectionReader

	mu    sync.Mutex
	try   *try // nil once the try is over
	moved int
	err   error
}

func (s *source) ReadAt(p []byte, offset int64) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.try == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := s.data.ReadAt(p, offset)
	if n < len(p) {
		if err == nil || errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		s.err = err
		return n, err
	}
	if s.moved += n; s.moved >= progressStep {
		s.moved = 0
		s.try.progress()
	}
	return n, nil
}

// detach keeps the HTTP transport, which may outlive the request, away from
// the caller's data. It returns the error that reading the data gave, if any.
func (s *source) detach() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.try = nil
	return s.err
}
