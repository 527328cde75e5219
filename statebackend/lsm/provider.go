package lsm

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/internal/delegatecheck"
)

// provider implements [statebackend.Provider]. Its zero value is ready to use.
type provider struct {
	// FS is [vfs.Default] if nil.
	FS vfs.FS
	// Uncompressed stores all blocks as they are.
	Uncompressed bool

	// keysPerStripe, unless 0, lets a test divide a small database.
	keysPerStripe int64
	// largestWhole, unless 0, lets a test have small values stored in pieces.
	largestWhole int
}

// OnFS lets tests inject faults, with no Pebble type in Cairn's API. fs must wrap
// [vfs.Default]: restored files and snapshots are passed around as real paths.
func (p provider) OnFS(fs vfs.FS) statebackend.Provider {
	p.FS = fs
	return p
}

// Splitting lets tests have values above a small size stored in pieces.
func (p provider) Splitting(largestWhole int) statebackend.Provider {
	p.largestWhole = largestWhole
	return p
}

// Format implements [statebackend.Provider].
func (provider) Format() string { return "lsm" }

// UsesDisk implements [statebackend.Provider].
func (provider) UsesDisk() bool { return true }

// Open implements [statebackend.Provider].
func (p provider) Open(ctx context.Context, config statebackend.Config) (statebackend.Delegate, error) {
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
