package changelog

import (
	"slices"

	"github.com/cairn-state/cairn/internal/sys/mailbox"
	"github.com/cairn-state/cairn/ref"
)

// upload is the fate of one segment of the log. The backend's mutex guards it.
type upload struct {
	position ref.Position
	// size is an estimate until the segment is stored.
	size   int64
	object ref.Object
	stored bool
	// covered is set once a base holds the segment's changes.
	covered bool
	// retry cuts a wait between attempts short.
	retry mailbox.Signal
	err   error
}

// history is what a cut would name, and the cuts that wait for it to be stored.
// It does no I/O; the backend's mutex guards it.
type history struct {
	// parts were inherited or adopted. They are replaced, never changed.
	parts   []ref.Part
	adopted bool
	// uploads follow the parts, from origin up to end. Cuts share the slice, so it is only appended to.
	uploads     []*upload
	origin, end ref.Position
	// bytes and segments measure the parts' logs and the uploads.
	bytes    int64
	segments int
	// narrowed is set if an inherited base has files that reach outside its part.
	narrowed bool

	// unstored holds the uploads that are still being tried, in order.
	unstored []*upload
	waiting  []*Cut
	cuts     uint64

	// named is the end of the log at the latest cut or capture. What follows may be folded,
	// once it has grown to foldAt. stopFold calls off the latest fold.
	named    ref.Position
	foldAt   int64
	stopFold func()
	// maxDuringFold is the size from which writes wait for the fold that is running, or 0 if none is.
	maxDuringFold int64
}

func newHistory(parts []ref.Part) history {
	h := history{parts: parts}
	seen := map[string]bool{}
	for _, part := range parts {
		h.origin = max(h.origin, part.End())
		for _, s := range part.Log {
			if !seen[s.Object.Name] {
				seen[s.Object.Name] = true
				h.bytes, h.segments = h.bytes+s.Object.Size, h.segments+1
			}
		}
		if part.Base != nil {
			h.narrowed = h.narrowed || slices.ContainsFunc(part.Base.Files, func(f ref.File) bool {
				return f.Groups.Len() > 0 && f.Groups.Intersect(part.Groups) != f.Groups
			})
		}
	}
	h.end = h.origin
	return h
}

// append gives a sealed segment the next position, and returns its upload if it is to be kept.
func (h *history) append(size int64, keep bool) *upload {
	h.end++
	if !keep {
		return nil
	}
	u := &upload{position: h.end - 1, size: size, retry: mailbox.NewSignal()}
	h.uploads, h.unstored = append(h.uploads, u), append(h.unstored, u)
	h.bytes, h.segments = h.bytes+size, h.segments+1
	return u
}

func (h *history) unmaterialized() bool {
	return h.segments > 0 || h.end > h.origin || len(h.parts) > 1 || h.narrowed
}

// bloated reports whether the base's tables are over twice what a new one would have.
func (h *history) bloated(tidyBytes *int64) bool {
	const slack = 64 << 10
	if tidyBytes == nil || h.parts[0].Base == nil {
		return false
	}
	var bytes int64
	for _, file := range h.parts[0].Base.Files {
		if file.Immutable {
			bytes += file.Object.Size
		}
	}
	return bytes > 2*(*tidyBytes+slack)
}

func (h *history) cut() *Cut {
	h.cuts++
	h.name()
	c := &Cut{number: h.cuts, parts: h.parts, adopted: h.adopted, uploads: h.uploads, origin: h.origin, done: make(chan struct{})}
	probing := false
	for _, u := range h.unstored {
		if !c.names(u) {
			continue
		}
		c.missing++
		if u.err == nil || !probing {
			u.retry.Raise()
		}
		probing = probing || u.err != nil
	}
	if c.missing == 0 {
		close(c.done)
	} else {
		h.waiting = append(h.waiting, c)
	}
	return c
}

// endCuts ends the waiting cuts for which outcome says so.
func (h *history) endCuts(outcome func(*Cut) (ended bool, err error)) {
	h.waiting = slices.DeleteFunc(h.waiting, func(c *Cut) bool {
		ended, err := outcome(c)
		if ended {
			c.err = err
			close(c.done)
		}
		return ended
	})
	h.wakeCovered()
}

// wakeCovered has the uploads that a base covers see whether they are still wanted.
func (h *history) wakeCovered() {
	for _, u := range h.unstored {
		if !h.wants(u) {
			u.retry.Raise()
		}
	}
}

func (h *history) wants(u *upload) bool {
	return !u.covered || slices.ContainsFunc(h.waiting, func(c *Cut) bool { return c.names(u) })
}

// probes reports whether u is the oldest upload that has failed. Only that one keeps
// trying, or the requests and warnings of an outage would grow with its square.
func (h *history) probes(u *upload) bool {
	return h.unstored[slices.IndexFunc(h.unstored, func(other *upload) bool { return other == u || other.err != nil })] == u
}

// finish notes that an upload will not be tried again. If it had failed, the others try again.
func (h *history) finish(u *upload) {
	h.unstored = slices.DeleteFunc(h.unstored, func(other *upload) bool { return other == u })
	if u.err != nil {
		for _, other := range h.unstored {
			other.retry.Raise()
		}
	}
}

func (h *history) stored(u *upload, object ref.Object) {
	if !u.covered {
		h.bytes += object.Size - u.size
	}
	h.finish(u)
	u.object, u.size, u.stored, u.err = object, object.Size, true, nil
	h.endCuts(func(c *Cut) (bool, error) {
		if c.names(u) {
			c.missing--
		}
		return c.missing == 0, nil
	})
}

// failed notes a failed attempt, which ends the cuts up to the given number that need the segment.
func (h *history) failed(u *upload, err error, lastCut uint64) {
	u.err = err
	h.endCuts(func(c *Cut) (bool, error) { return c.number <= lastCut && c.names(u), err })
}

// uploadErr returns the failure of the newest segment that the log lacks.
func (h *history) uploadErr() error {
	for _, u := range slices.Backward(h.unstored) {
		if u.err != nil && !u.covered {
			return u.err
		}
	}
	return nil
}

// adopt puts a base in place of all before its end, and returns the objects that this frees.
func (h *history) adopt(part ref.Part) (freed []ref.Object) {
	seen := map[string]bool{}
	for object := range part.Objects() {
		seen[object.Name] = true
	}
	for _, old := range h.parts {
		for object := range old.Objects() {
			if !seen[object.Name] {
				seen[object.Name] = true
				freed = append(freed, object)
			}
		}
	}
	var rest []*upload
	h.bytes = 0
	for _, u := range h.uploads {
		if u.covered = u.position < part.End(); !u.covered {
			rest, h.bytes = append(rest, u), h.bytes+u.size
		} else if u.stored {
			freed = append(freed, u.object)
		}
	}
	h.parts, h.adopted, h.narrowed = []ref.Part{part}, true, false
	h.uploads, h.segments, h.origin = rest, len(rest), part.End()
	h.wakeCovered()
	return freed
}
