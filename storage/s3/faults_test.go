package s3_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/s3"
)

func TestNothingIsLostThroughABadNetwork(t *testing.T) {
	store, proxy := proxied(t, s3.Options{})
	proxy.Set(s3test.Faults{Unavailable: 0.05, Reset: 0.05, LostReply: 0.05, CutReply: 0.05, Latency: 50 * time.Millisecond})
	contents := map[string][]byte{"large": large()}
	for i := range 60 {
		contents[fmt.Sprint("small/", i)] = large()[i : 1000*i+1]
	}
	var group errgroup.Group
	group.SetLimit(16)
	var names []string
	for name, data := range contents {
		names = append(names, name)
		group.Go(func() error {
			if err := create(t.Context(), store, name, data); err != nil && !errors.Is(err, storage.ErrExists) {
				return err
			}
			wantContent(t, store, name, data)
			return nil
		})
	}
	must(t, group.Wait())
	if entries, err := store.List(t.Context(), ""); len(entries) != len(contents) {
		t.Errorf("listed %d of %d objects: %v", len(entries), len(contents), err)
	}
	must(t, store.Delete(t.Context(), names...))
	if entries, err := store.List(t.Context(), ""); err != nil || len(entries) > 0 {
		t.Errorf("after Delete, List = %v, %v", entries, err)
	}
	if faults := proxy.Counts().Faults; len(faults) != 4 {
		t.Errorf("met only the faults %v", faults)
	}
}

func TestCreateOutlastsFaults(t *testing.T) {
	twoParts := large()[:partSize+1]
	for name, test := range map[string]struct {
		data     []byte
		op       s3test.Op
		fault    s3test.Fault
		mayExist bool // our own first try took the name
		requests requests
	}{
		"503":                 {small, s3test.Put, s3test.Unavailable, false, requests{s3test.Put: 2}},
		"conflict":            {small, s3test.Put, s3test.Conflict, false, requests{s3test.Put: 2}},
		"reset":               {small, s3test.Put, s3test.Reset, false, requests{s3test.Put: 2}},
		"lost reply":          {small, s3test.Put, s3test.LostReply, true, requests{s3test.Put: 2}},
		"broken beginning":    {twoParts, s3test.Begin, s3test.CutReply, false, requests{s3test.Begin: 2, s3test.PutPart: 2}},
		"reset part":          {twoParts, s3test.PutPart, s3test.Reset, false, requests{s3test.Begin: 1, s3test.PutPart: 3}},
		"lost completion":     {twoParts, s3test.Complete, s3test.LostReply, true, requests{s3test.Begin: 1, s3test.Complete: 2}},
		"completion conflict": {twoParts, s3test.Complete, s3test.Conflict, false, requests{s3test.Begin: 2, s3test.Abort: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			store, proxy := proxied(t, s3.Options{})
			proxy.Set(s3test.First(1, test.op, test.fault))
			if err := create(t.Context(), store, "a", test.data); !test.mayExist || !errors.Is(err, storage.ErrExists) {
				must(t, err)
			}
			for op, want := range test.requests {
				if got := proxy.Counts().Requests[op]; got != want {
					t.Errorf("%d requests to %s, want %d", got, op, want)
				}
			}
			wantContent(t, store, "a", test.data)
		})
	}
}

func TestPatienceGrowsToFitASlowServer(t *testing.T) {
	store, proxy := proxied(t, s3.Options{StallTimeout: 20 * time.Millisecond})
	proxy.Set(s3test.Faults{Latency: 100 * time.Millisecond})
	_, err := store.List(t.Context(), "")
	must(t, err)
	if tries := proxy.Counts().Requests[s3test.List]; tries < 2 {
		t.Errorf("%d tries, so none ran out of patience", tries)
	}
}

func TestFailedMultipartUploadIsAborted(t *testing.T) {
	t.Parallel()
	place := s3test.New(t)
	proxy := place.Proxy(1)
	store := proxy.StoreWith(s3.Options{PartSize: partSize})
	openUploads := func(name string) int {
		reply, err := place.Client.ListMultipartUploads(t.Context(), &awss3.ListMultipartUploadsInput{
			Bucket: new(s3test.Bucket), Prefix: new(place.Prefix + "/" + name), // MinIO needs the whole name.
		})
		if err != nil {
			t.Error(err)
			return -1
		}
		return len(reply.Uploads)
	}
	wantAborted := func(ctx context.Context, name, cause string) {
		t.Helper()
		if err := create(ctx, store, name, large()[:partSize+1]); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("Create gave %v, want %q", err, cause)
		}
		if n := openUploads(name); n != 0 {
			t.Errorf("%s: %d uploads stay open", cause, n)
		}
	}

	_, err := place.Client.CreateMultipartUpload(t.Context(), &awss3.CreateMultipartUploadInput{Bucket: new(s3test.Bucket), Key: new(place.Prefix + "/killed")})
	must(t, err)
	before := openUploads("killed")
	must(t, create(t.Context(), store, "killed", large()[:partSize+1]))
	if after := openUploads("killed"); before != 1 || after != 0 {
		t.Errorf("a killed process had %d uploads open, and has %d once the name is taken", before, after)
	}

	must(t, create(t.Context(), store, "taken", small))
	wantAborted(t.Context(), "taken", storage.ErrExists.Error())

	proxy.Set(s3test.First(2, s3test.PutPart, s3test.Denied))
	wantAborted(t.Context(), "a", "AccessDenied")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	proxy.Set(s3test.Faults{Choose: func(op s3test.Op, _ int, _ string) s3test.Fault {
		if op != s3test.Complete {
			return s3test.None
		}
		if n := openUploads("a"); n != 1 {
			t.Errorf("the server shows %d open uploads during one", n)
		}
		cancel()
		return s3test.Hang
	}})
	wantAborted(ctx, "a", context.Canceled.Error())
}

func TestDownloadResumesWhereItBroke(t *testing.T) {
	store, proxy := proxied(t, s3.Options{})
	must(t, create(t.Context(), store, "a", large()))
	proxy.Set(s3test.First(6, s3test.Get, s3test.CutReply))
	wantContent(t, store, "a", large())
	// A reset may discard what the proxy had already sent, so some bytes can go twice.
	if counts := proxy.Counts(); counts.Faults[s3test.CutReply] != 6 || counts.Downloaded >= 2*int64(len(large())) {
		t.Errorf("%+v for %d bytes", counts, len(large()))
	}
}

func TestBrokenListingIsFetchedAgain(t *testing.T) {
	store, proxy := proxied(t, s3.Options{})
	must(t, create(t.Context(), store, "a", small))
	proxy.Set(s3test.First(2, s3test.List, s3test.CutReply))
	if entries, err := store.List(t.Context(), ""); len(entries) != 1 {
		t.Errorf("List = %v, %v", entries, err)
	}
	wantRequests(t, proxy, requests{s3test.List: 3})
}

func TestOutageEndsInAnErrorWithItsCause(t *testing.T) {
	store, proxy := proxied(t, s3.Options{})
	must(t, create(t.Context(), store, "a", small))
	impatient, err := s3.New(awss3.New(proxy.Client.Options(), func(o *awss3.Options) { o.RetryMaxAttempts = 2 }),
		s3test.Bucket, proxy.Prefix, s3.Options{})
	must(t, err)

	proxy.Set(s3test.Faults{Outage: true})
	wantRefusal(t, create(t.Context(), impatient, "b", small), "request send failed")
	wantRequests(t, proxy, requests{s3test.Put: 2})

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	proxy.Set(s3test.Faults{Choose: func(_ s3test.Op, earlier int, _ string) s3test.Fault {
		if earlier > 0 {
			cancel()
		}
		return s3test.Unavailable
	}})
	_, err = store.Read(ctx, "a", 0, storage.ToEnd)
	wantRefusal(t, err, "SlowDown")
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error too", err)
	}

	// Half of one byte is none, so these replies never make progress.
	proxy.Set(s3test.Faults{CutReply: 1})
	reader, err := impatient.Read(t.Context(), "a", 0, 1)
	if err == nil {
		_, err = io.ReadAll(reader)
		must(t, reader.Close())
	}
	wantRefusal(t, err, "read "+store.Location()+"/a")

	proxy.Set(s3test.Faults{})
	wantContent(t, store, "a", small)
}

func TestRefusalIsNotRetried(t *testing.T) {
	store, proxy := proxied(t, s3.Options{})
	proxy.Set(s3test.First(1, s3test.Put, s3test.Denied))
	wantRefusal(t, create(t.Context(), store, "a", small), "AccessDenied")
	wantRequests(t, proxy, requests{s3test.Put: 1})
}

// Callers detect such a server by this very sign, so the store must not hide it.
func TestServerThatIgnoresTheConditionOverwrites(t *testing.T) {
	store, proxy := proxied(t, s3.Options{})
	proxy.Set(s3test.Faults{StripIfNoneMatch: true})
	must(t, create(t.Context(), store, "a", nil))
	must(t, create(t.Context(), store, "a", small))
	wantContent(t, store, "a", small)
}
