package integration

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/storage/s3"
)

// onS3 returns a site whose requests pass through a proxy.
func onS3(t *testing.T) (*site, *s3test.Proxy) {
	proxy := s3test.New(t).Proxy(1)
	// With this patience a busy server adds nothing to the counts.
	s := onPebble(t).at(proxy.StoreWith(s3.Options{StallTimeout: time.Minute}))
	s.options.Storage = s.Storage
	return s, proxy
}

func TestOpenRefusesAMissingBucket(t *testing.T) {
	store, err := s3.New(s3test.New(t).Client, "no-such-bucket", "state", s3.Options{})
	ok(t, err)
	says(t, newSite(t).at(store).openErr(), "no-such-bucket", "does not exist")
}

func TestOpenRefusesAServerThatIgnoresIfNoneMatch(t *testing.T) {
	s, proxy := onS3(t)
	proxy.Set(s3test.Faults{StripIfNoneMatch: true})
	err := s.openErr()
	is(t, err, errors.ErrUnsupported)
	says(t, err, "If-None-Match")
}

func TestASmallCheckpointOnS3IsThreeRequests(t *testing.T) {
	s, proxy := onS3(t)
	store := s.open()
	proxy.Set(s3test.Faults{})
	for i := range 10 {
		store.commit(fmt.Sprint("a=", i))
	}
	// The sweep that follows Open may fall within the count, and so may the first mark.
	const listingsOfASweep = 5
	if requests := proxy.Counts().Requests; requests[s3test.Put] < 20 || requests[s3test.Put] > 21 || requests[s3test.List] > listingsOfASweep || requests[s3test.Get] > 11 {
		t.Fatalf("ten checkpoints made the requests %v", requests)
	}
}

func TestNothingIsLostThroughAFaultyNetwork(t *testing.T) {
	t.Parallel()
	const budget = 4 << 20
	s, proxy := onS3(t)
	s.options.Resources = cairn.NewResources(cairn.ResourceOptions{Memory: budget})
	s.options.Materialize.LogBytes = budget / 2
	s.options.Checkpoints.FailureLimit = 100
	proxy.Set(s3test.Faults{Unavailable: 0.08, Reset: 0.08, LostReply: 0.08, Latency: 50 * time.Millisecond})

	store := s.open()
	var pairs []string
	// The writer waits for no checkpoint, so only the budget keeps it from outrunning the uploads.
	for round := range 8 {
		written := noise(fmt.Sprint(round, "/"), 1000, 1000)
		pairs = append(pairs, written...)
		for some := range slices.Chunk(written, 100) {
			store.set(some...)
			if used := store.Stats().Changelog.MemoryBytes; used > budget {
				t.Fatalf("the store holds %d bytes, with a budget of %d", used, budget)
			}
		}
		store.begin()
	}
	// A checkpoint may fail; the next must make up for it.
	for {
		if _, err := store.begin().Wait(t.Context()); err == nil {
			break
		}
	}
	t.Logf("%d writes waited; the proxy saw %+v", store.Stats().Changelog.Stalls, proxy.Counts())
	ok(t, store.Close())
	// An upload that Close cuts short may land after the last sweep, so this store starts none.
	s.options.WorkDir, s.options.Materialize = t.TempDir(), cairn.MaterializePolicy{}
	store = s.open()
	store.want(pairs...)
	for _, fault := range []s3test.Fault{s3test.Unavailable, s3test.Reset, s3test.LostReply} {
		if proxy.Counts().Faults[fault] == 0 {
			t.Errorf("the run met no fault of kind %v", fault)
		}
	}
	proxy.Set(s3test.Faults{})
	ok(t, store.Close())
	s.wantClean()
}

func TestAnOutageShowsInHealthAndATolerantJobRecovers(t *testing.T) {
	t.Parallel()
	s, proxy := onS3(t)
	// Fewer tries make the outage show sooner.
	client := awss3.New(proxy.Client.Options(), func(o *awss3.Options) { o.RetryMaxAttempts = 3 })
	location, err := s3.New(client, s3test.Bucket, proxy.Prefix, s3.Options{StallTimeout: time.Minute})
	ok(t, err)
	s = s.at(location)
	s.options.Checkpoints.FailureLimit = 10
	store := s.open()
	store.commit("a=1")

	proxy.Set(s3test.Faults{Outage: true})
	if _, err := store.begin("b=1").Wait(t.Context()); err == nil {
		t.Fatal("a checkpoint completed during the outage")
	}
	_ = as[*cairn.Failure](t, store.Health())
	ok(t, store.Err())

	proxy.Set(s3test.Faults{})
	store.commit("c=1")
	_, failing := errors.AsType[*cairn.Failure](store.Health())
	equal(t, "Health still shows the failure", failing, false)
	ok(t, store.Close())
	s.wantRestored("a=1", "b=1", "c=1")
}
