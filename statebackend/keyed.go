package statebackend

import "errors"

var (
	// ErrClosed is wrapped by the error of any call after Close.
	ErrClosed = errors.New("the store is closed")
	// ErrTooLarge is wrapped by the error for a key or value past its size limit.
	ErrTooLarge = errors.New("too large")
	// ErrWrongTask is wrapped by the error for a key whose group another task owns.
	ErrWrongTask = errors.New("the key belongs to another task")
	// ErrBroken is wrapped, with the cause, by every error of a store that has met
	// a local fault or a failed write. Close it and open it again.
	ErrBroken = errors.New("the store is broken and must be reopened")
)

// Visitor receives one entry and reports whether it wants more. The slices are
// lent for the call only, and it must not call back into what is being scanned.
type Visitor func(key, value []byte) bool

// Span selects keys in byte order: from Lower up to, but not including, Upper.
type Span struct {
	Lower, Upper []byte
	// Reverse visits the highest key first.
	Reverse bool
}

// Keyed is keyed state as bytes. One goroutine, its owner, calls it.
// It keeps none of the slices that it is given.
type Keyed interface {
	// Get returns the value of key, lent until the next call.
	Get(key []byte) (value []byte, found bool, err error)
	// Put sets key to value without reading it.
	Put(key, value []byte) error
	// Delete removes key without reading it.
	Delete(key []byte) error

	// ScanRow visits the keys of one row of a Row or Queue state, in order, with
	// all writes so far. The span's bounds are members; nil leaves a side open.
	// The visitor gets members as keys.
	ScanRow(row []byte, members Span, visit Visitor) error

	// ClearRow deletes all the keys of such a row, and returns how many there were.
	ClearRow(row []byte) (deleted int, err error)

	// Walk starts a pass over every key of a state, in key order.
	Walk(state StateID) Cursor
	// ScanSteps counts the entries that scans and walks have passed, tombstones included.
	ScanSteps() uint64

	// Prefetch loads the given keys, or rows, so that reading them next is a hit.
	Prefetch(keys [][]byte) error
}

// Cursor is a pass over one state that may be spread over many calls, with
// writes in between. It visits each key that is present throughout exactly once,
// with its current value, and never a deleted one. It may miss keys added
// meanwhile. It holds nothing that needs closing.
type Cursor interface {
	// Next visits further keys until the visitor declines or the pass is done.
	Next(visit Visitor) (done bool, err error)
	// Seek makes the pass go on after the given key of its state, which need not be
	// present. It may be cut short anywhere from the end of its header.
	Seek(key []byte)
}
