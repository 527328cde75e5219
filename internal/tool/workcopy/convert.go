package workcopy

import (
	"cmp"
	"context"
	"errors"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/memory"
)

// memoryOnDisk restores bases of the memory delegate onto the local disk, one file at a
// time, so that a tool does not need as much memory as all the tasks of the job had.
type memoryOnDisk struct{ disk statebackend.Provider }

func (memoryOnDisk) Format() string { return memory.New().Format() }

func (memoryOnDisk) UsesDisk() bool { return true }

func (m memoryOnDisk) Open(ctx context.Context, config statebackend.Config) (statebackend.Delegate, error) {
	bases := config.Bases
	config.Bases = nil
	disk, err := m.disk.Open(ctx, config)
	if err != nil {
		return nil, err
	}
	for _, base := range bases {
		for _, file := range base.Files {
			one := statebackend.BaseSource{Groups: base.Groups, Files: []ref.File{file}, Fetch: base.Fetch}
			if err := transfer(ctx, one, disk); err != nil {
				return nil, errors.Join(err, disk.Close())
			}
		}
	}
	return disk, nil
}

// transfer applies the entries of a base with one file.
func transfer(ctx context.Context, base statebackend.BaseSource, to statebackend.Delegate) error {
	from, err := memory.New().Open(ctx, statebackend.Config{Groups: base.Groups, Bases: []statebackend.BaseSource{base}})
	if err != nil {
		return err
	}
	defer from.Close()
	snapshot, err := from.Snapshot()
	if err != nil {
		return err
	}
	defer snapshot.Close()
	var scanErr error
	err = to.Apply(statebackend.Batch{
		Bytes: int(base.Files[0].Object.Size),
		Changes: func(yield func(statebackend.Change) bool) {
			scanErr = snapshot.Scan(ctx, func(key, value []byte) bool { return yield(statebackend.Change{Key: key, Value: value}) })
		},
	})
	return cmp.Or(err, scanErr)
}
