package s3

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/config"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/storage"
)

// Open returns the store at s3://bucket/prefix, with default [Options]. As in
// the AWS command line, the prefix is taken literally, without percent-decoding.
//
// Credentials, region and endpoint come from the usual AWS environment variables
// and files. With an endpoint of your own (AWS_ENDPOINT_URL), requests use path
// style and the region is optional. For anything else, give [New] a client.
func Open(ctx context.Context, url string) (*Bucket, error) {
	scheme, rest := objectname.CutScheme(url)
	bucket, prefix, _ := strings.Cut(rest, "/")
	// The URL is not echoed, since it may hold a secret.
	if scheme != "s3" || bucket == "" || strings.ContainsAny(bucket, "@: ") || strings.Contains(rest, "?") {
		return nil, errors.New("s3: the URL must be s3://bucket/prefix; credentials, region and endpoint come from the AWS settings")
	}
	settings, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return nil, fmt.Errorf("s3: load the AWS settings: %w", err)
	}
	client := awss3.NewFromConfig(settings, func(o *awss3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil
		if o.BaseEndpoint != nil && o.Region == "" {
			o.Region = "us-east-1"
		}
	})
	if client.Options().Region == "" {
		return nil, errors.New("s3: no region is set: set AWS_REGION to the bucket's, or AWS_ENDPOINT_URL to your own server")
	}
	return New(client, bucket, prefix, Options{})
}

// OpenLocation returns the store that a user named: [Open] for an s3:// URL,
// and [storage.NewDir] for a path. Other URLs are refused.
func OpenLocation(ctx context.Context, location string) (storage.Storage, error) {
	switch scheme, _ := objectname.CutScheme(location); scheme {
	case "":
		return asStorage(storage.NewDir(location))
	case "s3":
		return asStorage(Open(ctx, location))
	default:
		return nil, fmt.Errorf("%s:// locations are not supported: give a directory or s3://bucket/prefix", scheme)
	}
}

// asStorage keeps a nil pointer from becoming a non-nil interface.
func asStorage(store storage.Storage, err error) (storage.Storage, error) {
	if err != nil {
		return nil, err
	}
	return store, nil
}
