package changelog

import "time"

// Stats is a backend's size and work so far. What the owner counts is published
// every few thousand calls, and at each cut.
type Stats struct {
	// LogBytes and LogSegments measure the sealed log since the base, inherited
	// segments included, whether stored yet or not.
	LogBytes    int64
	LogSegments int
	// Unmaterialized is set if a new base would gain something: a sealed change
	// is in no base, there are several parts, the base was narrowed, or most of it is dead.
	Unmaterialized bool

	// CacheHits and CacheMisses count the reads that did without the delegate, and the others.
	CacheHits, CacheMisses uint64
	Writes                 uint64
	// ScanSteps counts the entries that scans have passed, in the table and in
	// the delegate, tombstones included.
	ScanSteps uint64
	// MemoryBytes is what the table and the segments in memory take from the budget.
	MemoryBytes int64

	// Stalls counts the writes that waited for background work, and StallTime their waits.
	Stalls    uint64
	StallTime time.Duration
	// UploadErr is the latest failure to upload a segment that the log still lacks.
	UploadErr error
}

// counts is the part of Stats that the owner keeps.
type counts struct {
	hits, misses, writes, steps, stalls uint64
	stallTime                           time.Duration
	ownerBytes                          int
}

// Stats may be called from any goroutine.
func (b *Backend) Stats() Stats {
	delegate := b.config.Delegate.Stats()
	b.mu.Lock()
	defer b.mu.Unlock()
	log, owner := &b.mu.log, &b.mu.published
	return Stats{
		LogBytes:       log.bytes,
		LogSegments:    log.segments,
		Unmaterialized: log.unmaterialized() || log.bloated(delegate.TidyBytes),
		CacheHits:      owner.hits,
		CacheMisses:    owner.misses,
		Writes:         owner.writes,
		ScanSteps:      owner.steps + delegate.ScanSteps,
		MemoryBytes:    int64(owner.ownerBytes + b.mu.heldBytes),
		Stalls:         owner.stalls,
		StallTime:      owner.stallTime,
		UploadErr:      log.uploadErr(),
	}
}
