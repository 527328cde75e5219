package verify

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/cairn-state/cairn/internal/format/catalog"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// decoder reads a whole object, and checks its checksum and whatever it knows of its format.
type decoder func(context.Context, storage.Storage, ref.Object) error

// decodersOf checks the catalogues, and returns the decoder of each object whose format is Cairn's own.
func decodersOf(all []*manifests.Manifest) (map[string]decoder, error) {
	decoders := map[string]decoder{}
	for _, manifest := range all {
		for _, operator := range manifest.Operators {
			if _, err := catalog.Decode(operator.Catalog); errors.Is(err, ref.ErrNewerFormat) {
				return nil, fmt.Errorf("operator %q: %w", operator.Name, err)
			} else if err != nil {
				return nil, &ref.DamageError{Object: fmt.Sprintf("operator %q of checkpoint %d", operator.Name, manifest.ID), Err: err}
			}
			for _, task := range operator.Tasks {
				if task.Spilled != nil {
					decoders[task.Spilled.Name] = decodeLists
				}
				for _, part := range task.Parts {
					for _, logged := range part.Log {
						decoders[logged.Object.Name] = decodeSegment
					}
				}
			}
		}
	}
	return decoders, nil
}

func download(ctx context.Context, store storage.Storage, object ref.Object) error {
	return objects.Download(ctx, store, object, io.Discard)
}

func decodeLists(ctx context.Context, store storage.Storage, object ref.Object) error {
	_, err := manifests.TaskState{Spilled: &object}.Unspill(ctx, store)
	return err
}

func decodeSegment(ctx context.Context, store storage.Storage, object ref.Object) error {
	stream, err := objects.Open(ctx, store, object)
	if err != nil {
		return err
	}
	_, err = segment.Check(stream, object)
	return errors.Join(err, stream.Close())
}
