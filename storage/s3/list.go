package s3

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/storage"
)

// List implements [storage.Storage]. It takes one request for each 1,000 objects.
func (b *Bucket) List(ctx context.Context, prefix string) ([]storage.Entry, error) {
	// Some servers would resolve "..", where S3 finds nothing.
	if objectname.CheckPrefix(prefix) != nil {
		return nil, b.failed("list", prefix, ctx.Err())
	}
	var entries []storage.Entry
	request := &awss3.ListObjectsV2Input{Bucket: &b.bucket, Prefix: b.key(prefix)}
	if dir, last := path.Split(prefix); last == "." || last == ".." {
		request.Prefix = b.key(dir) // MinIO would refuse it, although a name can begin like that.
	}
	for {
		var page *awss3.ListObjectsV2Output
		err := b.retry(ctx, func(t *try) (err error) {
			page, err = b.client.ListObjectsV2(t.ctx, request)
			if err == nil && page.IsTruncated == nil {
				// The SDK takes an empty body for an empty listing.
				err = errors.New("the reply is not an S3 listing")
			}
			return err
		})
		if err != nil {
			return nil, b.failed("list", prefix, err)
		}
		for _, object := range page.Contents {
			// Consoles leave folder markers, which end in a slash.
			name, ours := strings.CutPrefix(aws.ToString(object.Key), b.prefix)
			if ours && strings.HasPrefix(name, prefix) && objectname.Check(name) == nil {
				entries = append(entries, storage.Entry{Name: name, Size: aws.ToInt64(object.Size)})
			}
		}
		if !*page.IsTruncated {
			break
		}
		if next := aws.ToString(page.NextContinuationToken); next == "" || next == aws.ToString(request.ContinuationToken) {
			return nil, b.failed("list", prefix, errors.New("the server cut the listing short, with no way to go on"))
		}
		request.ContinuationToken = page.NextContinuationToken
	}
	// Not every server lists in S3's order.
	slices.SortFunc(entries, func(x, y storage.Entry) int { return strings.Compare(x.Name, y.Name) })
	return slices.Compact(entries), nil
}
