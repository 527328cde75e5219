package s3_test

import (
	"strings"
	"testing"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/storage/s3"
)

func TestOpenNeedsOnlyAnEndpointAndKeys(t *testing.T) {
	proxy := s3test.New(t).Proxy(1)
	proxy.Setenv()
	t.Setenv("AWS_REGION", "")
	t.Setenv("AWS_DEFAULT_REGION", "")
	t.Setenv("AWS_ENDPOINT_URL_S3", "")
	store, err := s3.OpenLocation(t.Context(), proxy.URL()+"/a b%20/")
	must(t, err)
	wantRequests(t, proxy, requests{})
	must(t, create(t.Context(), store, "c", small))
	wantContent(t, proxy.Store(), "a b%20/c", small)
}

func TestOpenLocationTakesAPathOrAURL(t *testing.T) {
	scripted(t).Setenv()
	dir := t.TempDir()
	for location, want := range map[string]string{dir: dir, "s3://bucket": "s3://bucket", "S3://bucket/a/b/": "s3://bucket/a/b"} {
		store, err := s3.OpenLocation(t.Context(), location)
		must(t, err)
		if store.Location() != want {
			t.Errorf("%q opened %q", location, store.Location())
		}
	}
	for location, cause := range map[string]string{
		"":                        "empty",
		"gs://bucket/a":           "gs:// locations are not supported",
		"https://me:hush@host/a":  "https:// locations are not supported",
		"s3://":                   "s3://bucket/prefix",
		"s3://me:hush@bucket/a":   "s3://bucket/prefix",
		"s3://bucket/a?key=hush":  "s3://bucket/prefix",
		"s3://bucket/a/../others": "prefix",
	} {
		store, err := s3.OpenLocation(t.Context(), location)
		wantRefusal(t, err, cause)
		if store != nil || err != nil && strings.Contains(err.Error(), "hush") {
			t.Errorf("%q gave %v, %v", location, store, err)
		}
	}
}

func TestNewRefusesBadSettings(t *testing.T) {
	client := scripted(t).Client
	for cause, test := range map[string]struct {
		client  *awss3.Client
		bucket  string
		options s3.Options
	}{
		"client":      {nil, "b", s3.Options{}},
		"bucket":      {client, "", s3.Options{}},
		"PartSize":    {client, "b", s3.Options{PartSize: 1 << 20}},
		"Concurrency": {client, "b", s3.Options{Concurrency: -1}},
	} {
		_, err := s3.New(test.client, test.bucket, "", test.options)
		wantRefusal(t, err, cause)
	}
}
