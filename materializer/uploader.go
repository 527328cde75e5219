package materializer

import (
	"context"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

// uploader stores snapshots, each immutable file once. File names mean nothing
// across restores, so an uploader never outlives the delegate that it began with.
type uploader struct {
	objects changelog.Objects
	// current is the immutable files of the latest base. The changelog releases them.
	current map[string]ref.Object
	// spare is the immutable files that failed runs got through. The uploader releases them.
	spare map[string]ref.Object
}

func newUploader(store changelog.Objects, restored *ref.Base) *uploader {
	u := &uploader{objects: store}
	if restored != nil {
		u.current = immutable(restored.Files)
	}
	return u
}

// upload returns the stored form of each file, in order. The caller must adopt it unless there is an error.
func (u *uploader) upload(ctx context.Context, files []statebackend.SnapshotFile) (stored []ref.File, uploaded int64, err error) {
	known := make([]ref.Object, len(files))
	for i, file := range files {
		known[i] = u.reusable(file)
	}
	stored, err = objects.PutFiles(ctx, files, known, u.objects.Put)
	for i, file := range stored {
		if file.Object != known[i] {
			uploaded += file.Object.Size
		}
	}

	kept := immutable(stored)
	for name, object := range u.spare {
		if kept[name] != object {
			u.objects.Release(object)
		}
	}
	u.spare = map[string]ref.Object{}
	if err == nil {
		u.current = kept
		return stored, uploaded, nil
	}
	for _, file := range stored {
		switch {
		case file.Object.Name == "" || file.Object == u.current[file.Name]:
		case file.Immutable:
			u.spare[file.Name] = file.Object
		default:
			u.objects.Release(file.Object)
		}
	}
	return nil, uploaded, err
}

// reusable returns the object that already holds file, or one without a name.
func (u *uploader) reusable(file statebackend.SnapshotFile) ref.Object {
	for _, set := range []map[string]ref.Object{u.current, u.spare} {
		if object, ok := set[file.Name]; ok && file.Immutable && object.Size == file.Size {
			return object
		}
	}
	return ref.Object{}
}

func immutable(files []ref.File) map[string]ref.Object {
	byName := map[string]ref.Object{}
	for _, file := range files {
		if file.Immutable {
			byName[file.Name] = file.Object
		}
	}
	return byName
}
