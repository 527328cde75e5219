package materializer

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// journal is a changelog.Objects that names each object for its content, and refuses the content "bad".
type journal chan string

var errRefused = errors.New("refused")

func (j journal) Put(_ context.Context, data io.ReaderAt, size int64) (ref.Object, error) {
	content, err := io.ReadAll(io.NewSectionReader(data, 0, size))
	if string(content) == "bad" {
		synctest.Wait() // for the files before it
		return ref.Object{}, errRefused
	}
	j <- "put " + string(content)
	return ref.Object{Name: string(content), Size: size}, err
}

func (j journal) Release(objects ...ref.Object) {
	for _, object := range objects {
		j <- "release " + object.Name
	}
}

type textFile struct{ *strings.Reader }

func (textFile) Close() error { return nil }

// snapshotOf returns files that hold their own names. Only those named *.sst are immutable.
func snapshotOf(names string) (files []statebackend.SnapshotFile) {
	for name := range strings.FieldsSeq(names) {
		files = append(files, statebackend.SnapshotFile{
			Name: name, Size: int64(len(name)), Immutable: strings.HasSuffix(name, ".sst"),
			Open: func() (statebackend.FileReader, error) { return textFile{strings.NewReader(name)}, nil },
		})
	}
	return files
}

func TestEachTableIsUploadedOnceAndHeldWhileABaseMayReuseIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := make(journal, 10)
		u := newUploader(calls, &ref.Base{Files: []ref.File{{Name: "1.sst", Object: ref.Object{Name: "1.sst", Size: 5}, Immutable: true}}})
		for _, run := range []struct{ files, want string }{
			{"1.sst 2.sst MANIFEST", "put 2.sst, put MANIFEST"},
			// No checkpoint names the tables of a failed run, so only the hold keeps them.
			{"1.sst 3.sst 4.sst MANIFEST bad", "put 3.sst, put 4.sst, put MANIFEST, release MANIFEST"},
			{"3.sst bad", "release 4.sst"},
			{"2.sst 3.sst MANIFEST", "put MANIFEST"},
			// The changelog has released 1.sst, since the last base did without it.
			{"1.sst 3.sst", "put 1.sst"},
		} {
			_, _, err := u.upload(t.Context(), snapshotOf(run.files))
			var got []string
			for len(calls) > 0 {
				got = append(got, <-calls)
			}
			slices.Sort(got)
			if strings.Join(got, ", ") != run.want || errors.Is(err, errRefused) != strings.HasSuffix(run.files, "bad") {
				t.Fatalf("%s: got %q and the error %v, want %q", run.files, got, err, run.want)
			}
		}
	})
}
