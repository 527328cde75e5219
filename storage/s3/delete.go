package s3

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/cairn-state/cairn/internal/store/objectname"
)

const maxDeletesPerRequest = 1000

// Delete implements [storage.Storage]. It takes one request for each 1,000 names.
func (b *Bucket) Delete(ctx context.Context, names ...string) error {
	objects := make([]types.ObjectIdentifier, len(names))
	for i, name := range names {
		if err := objectname.Check(name); err != nil {
			return b.failed("delete", name, err)
		}
		objects[i].Key = b.key(name)
	}
	var refusals error
	for batch := range slices.Chunk(objects, maxDeletesPerRequest) {
		err := b.retry(ctx, func(t *try) error { return b.deleteBatch(t.ctx, batch) })
		if err != nil && !errors.Is(err, errNotDeleted) {
			return b.failed("delete in", "", err)
		}
		// One stubborn object must not keep those of later batches for ever.
		refusals = errors.Join(refusals, err)
	}
	return b.failed("delete in", "", refusals)
}

var errNotDeleted = errors.New("not deleted")

// useContentMD5 gives a batch delete the one checksum that every server takes. In place
// of it the SDK sends a CRC, and MinIO before 2025, for one, then refuses the request.
func useContentMD5(stack *middleware.Stack) error {
	_, _ = stack.Initialize.Remove("AWSChecksum:SetupInputContext") // If another SDK names it otherwise, both are sent.
	return smithyhttp.AddContentChecksumMiddleware(stack)
}

// deleteBatch turns the failures that a successful reply lists into an error.
func (b *Bucket) deleteBatch(ctx context.Context, batch []types.ObjectIdentifier) error {
	reply, err := b.client.DeleteObjects(ctx, &awss3.DeleteObjectsInput{
		Bucket: &b.bucket, Delete: &types.Delete{Objects: batch, Quiet: new(true)},
	}, awss3.WithAPIOptions(useContentMD5))
	if err != nil {
		return err
	}
	for _, failure := range reply.Errors {
		cause := &smithy.GenericAPIError{Code: aws.ToString(failure.Code), Message: aws.ToString(failure.Message)}
		if cause.Code != "NoSuchKey" {
			return fmt.Errorf("%s %w: %w", aws.ToString(failure.Key), errNotDeleted, cause)
		}
	}
	return nil
}
