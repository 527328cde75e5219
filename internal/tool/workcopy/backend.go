package workcopy

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"

	"github.com/cairn-state/cairn/changelog"
	"github.com/cairn-state/cairn/internal/restore"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/storage"
)

// workDirName stands in for a location. It is the same for all copies, so that
// the next one clears out what a killed process has left.
const workDirName = "working copy"

// backend is the keyed state of all of an operator's key groups.
type backend struct {
	*restore.Keyed
	dir *restore.Dir
}

func openBackend(ctx context.Context, c *Copy, index int, store storage.Storage, parts []ref.Part) (*backend, error) {
	provider := c.disk
	if slices.ContainsFunc(parts, func(p ref.Part) bool { return p.Base != nil && p.Base.Format == memoryOnDisk{}.Format() }) {
		provider = memoryOnDisk{c.disk}
	}
	dir, err := restore.OpenDir(c.workDir, workDirName, ref.TaskID{Index: index}, false)
	if err != nil {
		return nil, err
	}
	keyed, err := restore.Open(ctx, provider, dir, changelog.Config{
		Groups: ref.Range{End: c.keyGroups}, Parts: parts, Storage: store, Objects: discardLog{},
		Budget: c.budget, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return &backend{Keyed: keyed, dir: dir}, nil
}

// scan visits every key in order, until visit fails.
func (b *backend) scan(ctx context.Context, visit func(key, value []byte) error) error {
	if _, err := b.Backend.Cut(); err != nil {
		return err
	}
	capture, err := b.Backend.Capture()
	if err != nil {
		return err
	}
	var snapshot statebackend.Snapshot
	if snapshot, err = capture.Wait(ctx); err != nil {
		return err
	}
	var visitErr error
	err = snapshot.Scan(ctx, func(key, value []byte) bool {
		visitErr = visit(key, value)
		return visitErr == nil
	})
	return errors.Join(visitErr, err, snapshot.Close())
}

func (b *backend) close() error { return errors.Join(b.Close(), b.dir.Close()) }

// discardLog lets a backend be cut, which a capture needs, without storing its log.
type discardLog struct{}

func (discardLog) Put(context.Context, io.ReaderAt, int64) (ref.Object, error) {
	return ref.Object{}, nil
}

func (discardLog) Release(...ref.Object) {}
