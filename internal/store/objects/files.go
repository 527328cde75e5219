package objects

import (
	"context"
	"fmt"
	"io"

	"go.uber.org/atomic"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// filesAtOnce leaves most of a shared upload pool to the segments that checkpoints wait for.
const filesAtOnce = 2

// PutFunc stores data under a new name. Any goroutine may call it.
type PutFunc func(ctx context.Context, data io.ReaderAt, size int64) (ref.Object, error)

// Numbered returns a PutFunc that names its objects prefix0, prefix1 and so on.
func Numbered(store storage.Storage, prefix string) PutFunc {
	var count atomic.Uint64
	return func(ctx context.Context, data io.ReaderAt, size int64) (ref.Object, error) {
		return Put(ctx, store, fmt.Sprintf("%s%d", prefix, count.Inc()-1), data, size)
	}
}

// PutFiles uploads the files of a snapshot, but for those with a named object at
// the same index of known, which may be nil. It returns an entry for every file
// even after an error; those that were not stored have an object without a name.
func PutFiles(ctx context.Context, files []statebackend.SnapshotFile, known []ref.Object, put PutFunc) ([]ref.File, error) {
	stored := make([]ref.File, len(files))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	for i, file := range files {
		stored[i] = ref.File{Name: file.Name, Groups: file.Groups, Immutable: file.Immutable}
		if known != nil && known[i].Name != "" {
			stored[i].Object = known[i]
			continue
		}
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			reader, err := file.Open()
			if err != nil {
				return err
			}
			defer reader.Close()
			stored[i].Object, err = put(ctx, reader, file.Size)
			return err
		})
	}
	return stored, group.Wait()
}
