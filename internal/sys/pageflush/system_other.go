//go:build !linux

package pageflush

// system leaves the timing to the operating system, which has no call for it.
type system struct{ _ File }

func (system) send(_, _ int64) error { return nil }

func (system) await(_, _ int64) error { return nil }
