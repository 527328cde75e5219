package s3

import (
	"context"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
)

// abandonedAfter is the age from which an open upload is taken for that of a killed
// process. Being wrong loses nothing: Create sends an upload again if it is dropped.
const abandonedAfter = 24 * time.Hour

// abortAbandoned frees the parts that killed processes have left, now that name is taken:
// those for that name, and the old ones in its top folder. Other programs may write
// beside the folders. What it cannot free now is left for the next call.
func (b *Bucket) abortAbandoned(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, abortTime)
	defer cancel()
	scope, _, inFolder := strings.Cut(name, "/")
	if inFolder {
		scope += "/"
	}
	open, err := b.client.ListMultipartUploads(ctx, &awss3.ListMultipartUploadsInput{Bucket: &b.bucket, Prefix: b.key(scope)})
	if err != nil {
		return
	}
	for _, u := range open.Uploads {
		other, ours := strings.CutPrefix(aws.ToString(u.Key), b.prefix)
		old := u.Initiated != nil && !u.Initiated.IsZero() && time.Since(*u.Initiated) > abandonedAfter
		if ours && ctx.Err() == nil && (other == name || old && inFolder && strings.HasPrefix(other, scope)) {
			upload{Bucket: b, name: other, id: u.UploadId}.abort(ctx)
		}
	}
}
