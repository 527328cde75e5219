package changelog

import (
	"bytes"
	"io/fs"
	"sync"

	"go.uber.org/atomic"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/sys/offheap"
)

const (
	// segmentOverhead and blockOverhead estimate the bookkeeping of a sealed segment.
	segmentOverhead = 512
	blockOverhead   = 48
)

// sealed is the content of a sealed segment, in memory until the feeder and the
// upload have both let go of it.
type sealed struct {
	// end is above the stamps of its records.
	end segment.Stamp
	// pinned bounds the memory that its keys hold in the table.
	pinned int
	// replayed is set if its changes came from an inherited log.
	replayed bool
	// encoded is closed once data and blocks are set.
	encoded chan struct{}
	blocks  []segment.Block
	holders atomic.Int32
	// cost is its part of heldBytes, guarded by the backend's mutex.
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
	draft, grown := b.open.Seal(), b.grown
	b.grown = 0
	if draft.Records() == 0 {
		return draft.Free
	}
	s := &sealed{
		end:      b.open.Start(),
		pinned:   draft.Size() + max(grown, draft.Records()*entryOverhead),
		cost:     draft.Size() + segmentOverhead,
		encoded:  make(chan struct{}),
		replayed: b.replaying,
	}
	s.holders.Store(2)
	var u *upload
	b.mu.Lock()
	b.mu.heldBytes += s.cost
	b.mu.feed.push(s)
	if !b.replaying { // replayed changes are in the log already
		u = b.mu.log.append(int64(draft.Size()), b.config.Objects != nil)
	}
	b.mu.Unlock()

	return func() {
		b.workers.Go(func() {
			defer b.letGo(s)
			b.encode(s, &draft)
			if u != nil {
				b.upload(u, s)
			}
		})
		if u != nil && b.config.OnSeal != nil {
			b.config.OnSeal()
		}
	}
}

func (b *Backend) encode(s *sealed, draft *segment.Draft) {
	s.data, s.blocks = draft.Encode(b.config.Groups)
	b.workers.Go(draft.Free) // the upload need not wait for the system to take the pages back
	cost := len(s.data) + len(s.blocks)*blockOverhead + segmentOverhead
	b.mu.Lock()
	b.mu.heldBytes += cost - s.cost
	b.mu.feed.bytes += cost - s.cost
	s.cost = cost
	b.mu.Unlock()
	close(s.encoded)
	b.progress.Raise()
}

// letGo ends the feeder's or the upload's use of a segment.
func (b *Backend) letGo(s *sealed) {
	if s.holders.Dec() > 0 {
		return
	}
	s.mu.Lock()
	offheap.Sequential.Free(s.data)
	s.data, s.blocks = nil, nil
	s.mu.Unlock()
	b.mu.Lock()
	b.mu.heldBytes -= s.cost
	b.mu.Unlock()
	b.progress.Raise()
}
