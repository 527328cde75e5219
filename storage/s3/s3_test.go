package s3_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/s3"
	"github.com/cairn-state/cairn/storage/storagetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const partSize = 5 << 20

var (
	small = []byte("a small object")
	// large has three parts.
	large = sync.OnceValue(func() []byte {
		data := make([]byte, 2*partSize+100)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		return data
	})
)

type requests = map[s3test.Op]int

// proxied runs the test in parallel, with a store behind a proxy. Unless the test says
// otherwise the store is patient, so that a busy server adds nothing to the counts.
func proxied(t *testing.T, options s3.Options) (*s3.Bucket, *s3test.Proxy) {
	t.Parallel()
	proxy := s3test.New(t).Proxy(1)
	options.PartSize, options.StallTimeout = partSize, cmp.Or(options.StallTimeout, time.Minute)
	return proxy.StoreWith(options), proxy
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(ctx context.Context, store storage.Storage, name string, data []byte) error {
	return store.Create(ctx, name, bytes.NewReader(data), int64(len(data)))
}

func wantContent(t *testing.T, store storage.Storage, name string, want []byte) {
	t.Helper()
	reader, err := store.Read(t.Context(), name, 0, storage.ToEnd)
	must(t, err)
	defer reader.Close()
	wantRest(t, reader, want)
}

func wantRest(t *testing.T, reader io.Reader, want []byte) {
	t.Helper()
	got := make([]byte, len(want)+1)
	if n, err := io.ReadFull(reader, got); !bytes.Equal(got[:n], want) || err != io.ErrUnexpectedEOF {
		t.Errorf("read %d bytes (%v), not the %d that were stored", n, err, len(want))
	}
}

func wantRequests(t *testing.T, proxy *s3test.Proxy, want requests) {
	t.Helper()
	if got := proxy.Counts().Requests; !maps.Equal(got, want) {
		t.Errorf("requests: %v, want %v", got, want)
	}
}

// wantRefusal requires an error that gives its cause, and says nothing about an object's existence.
func wantRefusal(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) || errors.Is(err, storage.ErrExists) || errors.Is(err, storage.ErrNotFound) {
		t.Errorf("got %v, want a refusal with %q", err, cause)
	}
}

func TestConforms(t *testing.T) {
	t.Parallel()
	storagetest.Run(t, func(t *testing.T) storage.Storage {
		t.Parallel()
		return s3test.New(t).Store()
	})
}

func TestSmallCallsTakeOneRequestEach(t *testing.T) {
	store, proxy := proxied(t, s3.Options{})
	must(t, create(t.Context(), store, "heads/1", small))
	if err := create(t.Context(), store, "heads/1", small); !errors.Is(err, storage.ErrExists) {
		t.Errorf("the second Create gave %v", err)
	}
	wantContent(t, store, "heads/1", small)
	_, err := store.List(t.Context(), "heads/")
	must(t, errors.Join(err, store.Delete(t.Context(), "heads/1", "a", "b")))
	wantRequests(t, proxy, requests{s3test.Put: 2, s3test.Get: 1, s3test.List: 1, s3test.Delete: 1})
}

func TestPrefixesKeepStoresApart(t *testing.T) {
	t.Parallel()
	place := s3test.New(t)
	job, err := s3.New(place.Client, s3test.Bucket, place.Prefix+"/job/", s3.Options{})
	must(t, err)
	must(t, create(t.Context(), place.Store(), "job2/a", small))
	must(t, create(t.Context(), job, "a", small))
	if entries, err := job.List(t.Context(), ""); len(entries) != 1 || entries[0].Name != "a" {
		t.Errorf("List = %v, %v, want a alone", entries, err)
	}
	if got := job.Location(); got != place.URL()+"/job" {
		t.Errorf("Location = %q", got)
	}
}

func TestMissingBucketIsNoMissingObject(t *testing.T) {
	t.Parallel()
	store, err := s3.New(s3test.New(t).Client, "no-such-bucket", "", s3.Options{})
	must(t, err)
	const cause = `bucket "no-such-bucket" does not exist`
	_, err = store.List(t.Context(), "")
	wantRefusal(t, err, cause)
	_, err = store.Read(t.Context(), "a", 0, storage.ToEnd)
	wantRefusal(t, err, cause)
	wantRefusal(t, store.Delete(t.Context(), "a"), cause)
	// SeaweedFS answers a write with "access denied".
	wantRefusal(t, create(t.Context(), store, "a", small), "no-such-bucket")
}

func TestDownloadsShareBoundedBuffers(t *testing.T) {
	store, proxy := proxied(t, s3.Options{Concurrency: 1})
	must(t, create(t.Context(), store, "a", large()))
	gets := make(chan struct{}, 100)
	proxy.Set(s3test.Faults{Choose: func(s3test.Op, int, string) s3test.Fault {
		gets <- struct{}{}
		return s3test.None
	}})
	// begin reads one byte, and waits for the given number of requests.
	begin := func(requests int) io.ReadCloser {
		reader, err := store.Read(t.Context(), "a", 0, storage.ToEnd)
		must(t, err)
		t.Cleanup(func() { _ = reader.Close() })
		_, err = reader.Read(make([]byte, 1))
		must(t, err)
		for range requests {
			<-gets
		}
		return reader
	}
	must(t, begin(2).Close()) // fetches ahead, and gives the buffer back
	holder := begin(2)
	other := begin(1)
	wantRest(t, other, large()[1:]) // without a buffer, and without waiting for one
	wantRequests(t, proxy, requests{s3test.Get: 2 + 2 + 3})
	wantRest(t, holder, large()[1:])
}

func TestObjectThatGoesDuringADownloadIsNotFound(t *testing.T) {
	store, _ := proxied(t, s3.Options{})
	for _, replaced := range []bool{false, true} {
		must(t, create(t.Context(), store, "a", large()[:partSize+1]))
		reader, err := store.Read(t.Context(), "a", 0, storage.ToEnd)
		must(t, err)
		must(t, store.Delete(t.Context(), "a"))
		if replaced {
			must(t, create(t.Context(), store, "a", large()[1:partSize+2]))
		}
		if _, err := io.Copy(io.Discard, reader); !errors.Is(err, storage.ErrNotFound) {
			t.Errorf("replaced %v: the download gave %v", replaced, err)
		}
		must(t, reader.Close())
	}
}
