// Package statebackend is the byte-level contract of keyed state: key groups,
// the layout of keys, the [Keyed] interface that typed state is built on, and
// the [Delegate] that a changelog wraps.
//
// The interfaces here are implemented by Cairn's own packages only, and may
// gain methods.
package statebackend
