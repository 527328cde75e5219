// Package pebbledb is the delegate behind statebackend/lsm: Pebble without a
// write-ahead log, shielded so that no I/O fault can hang or end the process.
// It is internal so that tests can choose its file system, while no Pebble type
// appears in Cairn's API.
package pebbledb

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn-state/cairn/internal/delegatecheck"
	"github.com/cairn-state/cairn/statebackend"
)

// Provider implements [statebackend.Provider]. Its zero value is ready to use.
type Provider struct {
	// FS replaces [vfs.Default], which it must wrap: restored files and
	// snapshots are passed around as real paths.
	FS vfs.FS
	// Uncompressed stores all blocks as they are.
	Uncompressed bool

	// keysPerStripe, unless 0, lets a test divide a small database.
	keysPerStripe int64
}

// Format implements [statebackend.Provider].
func (Provider) Format() string { return "lsm" }

// UsesDisk implements [statebackend.Provider].
func (Provider) UsesDisk() bool { return true }

// Open implements [statebackend.Provider].
func (p Provider) Open(ctx context.Context, config statebackend.Config) (statebackend.Delegate, error) {
	if err := delegatecheck.Config(config); err != nil {
		return nil, err
	}
	if config.Dir == "" {
		return nil, errors.New("the lsm backend needs a working directory")
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	if p.FS == nil {
		p.FS = vfs.Default
	}
	d := newDelegate(p, config)
	if err := d.restore(ctx, config.Bases); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.busy.Go(d.upkeep)
	return d, nil
}
