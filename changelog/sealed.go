package changelog

import (
	"bytes"
	"io/fs"
	"sync"

	"github.com/cairn-state/cairn/internal/sys/offheap"
)

// segmentOverhead estimates the bookkeeping of a sealed segment.
const segmentOverhead = 512

// sealed is the content of a sealed segment, in memory until its upload has ended.
type sealed struct {
	// cost is its part of heldBytes.
	cost int

	// mu keeps a store that reads on after a failed upload away from freed memory.
	mu   sync.RWMutex
	data []byte
}

// ReadAt reads the encoded segment, or fails once that has been freed.
func (s *sealed) ReadAt(p []byte, offset int64) (int, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.data == nil {
		return 0, fs.ErrClosed
	}
	return bytes.NewReader(s.data).ReadAt(p, offset)
}

// seal hands the open segment to the background, unless it is empty.
func (b *Backend) seal() { b.detach()() }

// detach puts the open segment in the log, and returns what starts the work on it.
func (b *Backend) detach() (start func()) {
	b.table.Flush()
	draft := b.open.Seal()
	if draft.Records() == 0 || b.replaying { // replayed changes are in the log already
		return draft.Free
	}
	b.mu.Lock()
	u := b.mu.log.append(int64(draft.Size()), b.config.Objects != nil)
	b.mu.Unlock()
	if u == nil {
		return draft.Free
	}
	s := &sealed{}
	b.charge(s, draft.Size()+segmentOverhead)
	return func() {
		b.workers.Go(func() {
			s.data, _ = draft.Encode(b.config.Groups)
			b.workers.Go(draft.Free) // the upload need not wait for the system to take the pages back
			b.charge(s, len(s.data)+segmentOverhead)
			b.upload(u, s)
			s.free()
			b.charge(s, 0)
		})
		if b.config.OnSeal != nil {
			b.config.OnSeal()
		}
	}
}

// charge changes what a segment costs.
func (b *Backend) charge(s *sealed, cost int) {
	b.mu.Lock()
	b.mu.heldBytes += cost - s.cost
	b.mu.Unlock()
	if cost < s.cost {
		b.progress.Raise()
	}
	s.cost = cost
}

func (s *sealed) free() {
	s.mu.Lock()
	defer s.mu.Unlock()
	offheap.Sequential.Free(s.data)
	s.data = nil
}
