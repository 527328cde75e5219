// Package s3test gives tests a place on the S3 server that .ci/seaweedfs or .ci/minio starts,
// and a proxy that makes that server unreliable.
package s3test

import (
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn-state/cairn/storage/s3"
)

// These match both scripts.
const (
	// Bucket holds every Place.
	Bucket = "cairn-test"

	region    = "us-east-1"
	accessKey = "test"
	secretKey = "testsecret"
)

// Place is a prefix of Bucket that one test has to itself, and a way to reach it.
type Place struct {
	// Endpoint is the URL of the server, or of a proxy in front of it.
	Endpoint string
	Prefix   string
	Client   *awss3.Client

	t testing.TB
}

// New returns an empty place, which is emptied again when the test ends.
// Without a server it skips the test, or fails it if CI=true.
func New(t testing.TB) *Place {
	t.Helper()
	endpoint := os.Getenv("CAIRN_TEST_S3")
	if endpoint == "" {
		const message = `this test needs an S3 server: eval "$(.ci/seaweedfs start)" starts one and sets CAIRN_TEST_S3`
		if os.Getenv("CI") == "true" {
			t.Fatal(message)
		}
		t.Skip(message)
	}
	p := At(t, endpoint, "test-"+rand.Text())
	t.Cleanup(p.empty)
	return p
}

// At returns a place on a server of the test's own.
func At(t testing.TB, endpoint, prefix string) *Place {
	return &Place{Endpoint: endpoint, Prefix: prefix, t: t, Client: awss3.New(awss3.Options{
		BaseEndpoint: &endpoint,
		Region:       region,
		UsePathStyle: true,
		Credentials:  credentials.NewStaticCredentialsProvider(accessKey, secretKey, ""),
		HTTPClient:   &http.Client{Transport: newTransport(t)},
		// As in a client made from the AWS settings.
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenSupported,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenSupported,
	})}
}

func newTransport(t testing.TB) *http.Transport {
	transport := &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}
	t.Cleanup(transport.CloseIdleConnections)
	return transport
}

func (p *Place) empty() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	store := p.Store()
	entries, err := store.List(ctx, "")
	if err == nil {
		names := make([]string, len(entries))
		for i, entry := range entries {
			names[i] = entry.Name
		}
		err = store.Delete(ctx, names...)
	}
	if err != nil {
		p.t.Errorf("clean up: %v", err)
	}
}

// URL returns the place as s3://bucket/prefix.
func (p *Place) URL() string { return "s3://" + Bucket + "/" + p.Prefix }

// Store returns a store with default options at the place.
func (p *Place) Store() *s3.Bucket { return p.StoreWith(s3.Options{}) }

// StoreWith returns a store at the place.
func (p *Place) StoreWith(options s3.Options) *s3.Bucket {
	p.t.Helper()
	store, err := s3.New(p.Client, Bucket, p.Prefix, options)
	if err != nil {
		p.t.Fatal(err)
	}
	return store
}

// Env returns the variables that lead s3.Open to Endpoint and nowhere else,
// whatever the user's own AWS settings are. Append them to a child's environment.
func (p *Place) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + p.Endpoint,
		"AWS_ENDPOINT_URL_S3=" + p.Endpoint,
		"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=false",
		"AWS_REGION=" + region,
		"AWS_ACCESS_KEY_ID=" + accessKey,
		"AWS_SECRET_ACCESS_KEY=" + secretKey,
		"AWS_SESSION_TOKEN=",
		"AWS_PROFILE=",
		"AWS_DEFAULT_PROFILE=",
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

// Setenv sets Env in this process until the test ends. Call it on a Proxy if the
// test checks for leaks: the proxy ends the connections that s3.Open's client keeps.
func (p *Place) Setenv() {
	for _, variable := range p.Env() {
		name, value, _ := strings.Cut(variable, "=")
		p.t.Setenv(name, value)
	}
}
