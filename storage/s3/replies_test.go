package s3_test

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/s3"
)

// scripted returns a place whose server gives these replies in turn: those that SeaweedFS never gives.
func scripted(t *testing.T, replies ...http.HandlerFunc) *s3test.Place {
	var served atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := int(served.Inc()); n <= len(replies) {
			replies[n-1](w, r)
		} else {
			s3test.Refuse(w, r, http.StatusBadRequest, "Unscripted")
		}
	}))
	t.Cleanup(func() {
		server.Close()
		if n := int(served.Load()); n != len(replies) {
			t.Errorf("%d requests, want %d", n, len(replies))
		}
	})
	return s3test.At(t, server.URL, "p")
}

func reply(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, body)
	}
}

func refusal(status int, code string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { s3test.Refuse(w, r, status, code) }
}

func page(token string, keys ...string) http.HandlerFunc {
	body := fmt.Sprintf("<IsTruncated>%v</IsTruncated><NextContinuationToken>%s</NextContinuationToken>", token != "", token)
	for _, key := range keys {
		body += "<Contents><Key>" + key + "</Key><Size>1</Size></Contents>"
	}
	return reply("<ListBucketResult>" + body + "</ListBucketResult>")
}

func TestListJoinsPagesInAnyOrder(t *testing.T) {
	store := scripted(t, page("1", "p/c", "p/", "p/folder/"), page("2"), page("", "p/a", "p/c")).Store()
	want := []storage.Entry{{Name: "a", Size: 1}, {Name: "c", Size: 1}}
	if got, err := store.List(t.Context(), ""); !slices.Equal(got, want) {
		t.Errorf("List = %v, %v, want %v", got, err, want)
	}
}

func TestListNeverPassesOffAPartAsTheWhole(t *testing.T) {
	_, err := scripted(t, page("1", "p/a"), page("1", "p/a")).Store().List(t.Context(), "")
	wantRefusal(t, err, "cut the listing short")
	for _, body := range []string{"", "<html><body>Welcome</body></html>"} {
		_, err = scripted(t, reply(body)).Store().List(t.Context(), "")
		wantRefusal(t, err, "not an S3 listing")
	}
}

func TestDeleteHeedsTheFailuresInAGoodReply(t *testing.T) {
	failure := func(code string) http.HandlerFunc {
		return reply("<DeleteResult><Error><Key>p/a</Key><Code>" + code + "</Code></Error></DeleteResult>")
	}
	must(t, scripted(t, failure("InternalError"), failure("NoSuchKey")).Store().Delete(t.Context(), "a"))

	twoBatches := slices.Repeat([]string{"a"}, 1001)
	err := scripted(t, failure("AccessDenied"), reply("<DeleteResult/>")).Store().Delete(t.Context(), twoBatches...)
	wantRefusal(t, err, "p/a not deleted: api error AccessDenied")
}

func TestEachTryOfADeleteCarriesItsMD5AndNoOtherChecksum(t *testing.T) {
	checked := func(then http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			sum := md5.Sum(body)
			if got := r.Header.Get("Content-MD5"); err != nil || got != base64.StdEncoding.EncodeToString(sum[:]) {
				t.Errorf("Content-MD5 is %q for %q (%v)", got, body, err)
			}
			for name := range r.Header {
				if strings.Contains(name, "Checksum") {
					t.Errorf("the request has %s too", name)
				}
			}
			then(w, r)
		}
	}
	store := scripted(t, checked(refusal(http.StatusServiceUnavailable, "SlowDown")), checked(reply("<DeleteResult/>"))).Store()
	must(t, store.Delete(t.Context(), "a", "b"))
}

var (
	begun         = reply("<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
	part, aborted = reply(""), reply("")
	completed     = reply("<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>")
)

func TestOnlyOldUploadsInTheSameFolderAreAborted(t *testing.T) {
	open := "<ListMultipartUploadsResult>"
	for key, age := range map[string]time.Duration{"p/data/old": 25 * time.Hour, "p/data/live": time.Hour, "p/foreign": 99 * time.Hour} {
		open += fmt.Sprintf("<Upload><Key>%s</Key><UploadId>2</UploadId><Initiated>%s</Initiated></Upload>", key, time.Now().Add(-age).UTC().Format(time.RFC3339))
	}
	store := scripted(t, begun, part, part, completed, reply(open+"</ListMultipartUploadsResult>"), func(_ http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodDelete || !strings.HasSuffix(r.URL.Path, "/p/data/old") {
			t.Errorf("got %s %s", r.Method, r.URL)
		}
	}).StoreWith(s3.Options{PartSize: partSize})
	must(t, create(t.Context(), store, "data/new", large()[:partSize+1]))
}

func TestUploadThatARivalAbortsFindsItsNameTaken(t *testing.T) {
	gone := refusal(http.StatusNotFound, "NoSuchUpload")
	exists := func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("a"))
	}
	store := scripted(t, begun, gone, exists, gone).StoreWith(s3.Options{PartSize: partSize, Concurrency: 1})
	if err := create(t.Context(), store, "a", large()[:partSize+1]); !errors.Is(err, storage.ErrExists) {
		t.Errorf("got %v", err)
	}
}

func TestUploadThatTheServerForgotIsSentAgain(t *testing.T) {
	store := scripted(t,
		begun, part, part, refusal(http.StatusNotFound, "NoSuchUpload"), refusal(http.StatusNotFound, "NoSuchKey"), aborted,
		begun, part, part, reply("<Error><Code>InternalError</Code></Error>"),
		completed, refusal(http.StatusForbidden, "AccessDenied"), // It need not be allowed to list uploads.
	).StoreWith(s3.Options{PartSize: partSize})
	must(t, create(t.Context(), store, "a", large()[:partSize+1]))
}

func TestSlowUploadIsTriedAgainBeforeItsDeadline(t *testing.T) {
	t.Parallel()
	hang := func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}
	store := scripted(t, hang, reply("")).StoreWith(s3.Options{StallTimeout: time.Hour})
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
	defer cancel()
	must(t, create(ctx, store, "a", small))
}

func TestDownloadThatStallsResumes(t *testing.T) {
	t.Parallel()
	store := scripted(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Range", "bytes 0-5/6")
		fmt.Fprint(w, "abc")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}, func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("Range"); got != "bytes=3-5" {
			t.Errorf("resumed with %q", got)
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("abcdef"))
	}).StoreWith(s3.Options{StallTimeout: 2 * time.Second})
	wantContent(t, store, "a", []byte("abcdef"))
}

func TestReplyWithTheWrongRangeIsRefused(t *testing.T) {
	_, err := scripted(t, reply("abcdef")).Store().Read(t.Context(), "a", 2, 2)
	wantRefusal(t, err, "from 0, not from 2")
}

func TestMissingCredentialsFileIsNoMissingObject(t *testing.T) {
	client := awss3.New(scripted(t).Client.Options(), func(o *awss3.Options) {
		o.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{}, &fs.PathError{Op: "open", Path: "token", Err: fs.ErrNotExist}
		})
	})
	store, err := s3.New(client, s3test.Bucket, "", s3.Options{})
	must(t, err)
	_, err = store.Read(t.Context(), "a", 0, storage.ToEnd)
	wantRefusal(t, err, "open token")
}
