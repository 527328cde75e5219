// Package lsm keeps state on the local disk, in a log-structured merge tree
// (Pebble). It suits state of any size, and its bases are incremental: a table
// is uploaded once.
//
// The local files are a working copy. They are not synced, and mean nothing
// after a crash; the changelog and the checkpoints make state durable.
//
// Delegates that share a [statebackend.Budget] share one cache of that budget's
// Delegates bytes, or of 8 MiB if that is more. Without cgo the cache lives on
// the Go heap, where the collector adds its usual headroom; GOMEMLIMIT bounds it.
//
// A full disk, an I/O error or a damaged table breaks a delegate: every later
// call fails with [statebackend.ErrBroken] and the cause, and it yields no more
// snapshots. Close it and restore.
package lsm

import (
	"github.com/cairn-state/cairn/statebackend"
)

// Option changes a default of [New].
type Option struct {
	apply func(*provider)
}

// WithoutCompression stores tables uncompressed, which trades disk space and
// upload size for CPU time. By default a block is compressed if that saves a
// quarter of it. Bases restore under either setting.
func WithoutCompression() Option {
	return Option{func(p *provider) { p.Uncompressed = true }}
}

// New returns a provider of delegates on the local disk.
func New(options ...Option) statebackend.Provider {
	var p provider
	for _, option := range options {
		if option.apply != nil {
			option.apply(&p)
		}
	}
	return p
}
