package lsm

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
)

// garblingFS flips a bit in what a read of a table returns, whenever garble says so.
type garblingFS struct {
	vfs.FS
	garble func() bool
}

type garblingFile struct {
	vfs.File
	garble func() bool
}

func (g garblingFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := g.FS.Open(name, options...)
	if err != nil || !strings.HasSuffix(name, tableSuffix) {
		return file, err
	}
	return garblingFile{file, g.garble}, nil
}

func (f garblingFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	if n > 0 && f.garble() {
		p[n/2] ^= 1
	}
	return n, err
}

func TestARescaleThatMisreadsGivesAnErrorOrAllKeys(t *testing.T) {
	source := dt.Open(t, provider{}, config{})
	source.Write(dt.Puts(all, 0, 30, 300, 0)...)
	source.Write(dt.Puts(all, 10, 40, 300, 1)...) // If this table is lost, old values come back.
	middle, end := ref.Range{Start: 4, End: 11}, ref.Range{Start: 11, End: 13}
	bases := []statebackend.BaseSource{source.Base(middle), source.Base(end)}
	groups := ref.Range{Start: middle.Start, End: end.End}
	want := source.Model.Within(dt.SpanOf(groups))

	failing := func(cause error, matches func(errorfs.Op) bool) func(func() bool) provider {
		return func(due func() bool) provider {
			return faulty(func(op errorfs.Op) error {
				if matches(op) && due() {
					return cause
				}
				return nil
			})
		}
	}
	for name, test := range map[string]struct {
		provider func(due func() bool) provider
		// mayPass is for a fault that can hit bytes which nobody looks at.
		mayPass bool
	}{
		"a read fails": {provider: failing(syscall.EIO, func(op errorfs.Op) bool {
			return op.Kind.ReadOrWrite() == errorfs.OpIsRead && op.Kind != errorfs.OpGetDiskUsage && op.Kind != errorfs.OpOpenDir
		})},
		"a table vanishes": {provider: failing(fs.ErrNotExist, func(op errorfs.Op) bool {
			return op.Kind == errorfs.OpOpen && strings.HasSuffix(op.Path, tableSuffix)
		})},
		"a bit flips": {mayPass: true, provider: func(due func() bool) provider { return provider{FS: garblingFS{vfs.Default, due}} }},
	} {
		t.Run(name, func(t *testing.T) {
			failures := 0
			for at, fired := int64(1), true; fired; at++ {
				var calls atomic.Int64
				d, err := test.provider(func() bool { return calls.Inc() == at }).Open(t.Context(), config{Dir: t.TempDir(), Groups: groups, Bases: bases})
				if fired = calls.Load() >= at; err == nil {
					got := dt.Model{}
					reader := d.NewReader()
					err = reader.Scan(dt.SpanOf(all), func(key, value []byte) bool {
						got[string(key)] = bytes.Clone(value)
						return true
					})
					must(t, errors.Join(reader.Close(), d.Close()))
					if err == nil && !maps.EqualFunc(got, want, bytes.Equal) {
						t.Fatalf("fault %d gave no error, and a wrong state: %d keys for %d", at, len(got), len(want))
					}
				}
				switch {
				case errors.Is(err, statebackend.ErrBroken):
					failures++
				case err != nil || fired && !test.mayPass:
					t.Errorf("fault %d: got %v, want ErrBroken", at, err)
				}
			}
			if failures < 4 {
				t.Errorf("only %d faults had an effect", failures)
			}
		})
	}
}
