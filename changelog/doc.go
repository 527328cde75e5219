// Package changelog is keyed state that can be checkpointed in milliseconds. A
// [Backend] wraps a delegate, keeps what is in use in a write-back table, and
// logs each change in a segment.
//
//	Put, Delete ──► table ──► open segment ──seal──► upload ──► Cut
//	                 ▲ │
//	                 │ └─feed─┐
//	Get, ScanRow ────┴──── delegate
//	                           └──► Capture ──► (a base is stored) ──► Adopt
//
// A segment holds the last change of each key, and is sealed at a [Cut] or when
// it has grown large. It is uploaded at once. The delegate is fed from the table,
// in sorted batches of a few key groups, and only when memory runs short or for a
// [Capture]; so it never sees what is short-lived. [Backend.Adopt] replaces the log
// so far with the stored capture.
//
// One goroutine, the owner, reads, writes, cuts and closes. Any goroutine may
// capture, adopt, wait and ask for statistics.
//
// When another store joins the budget, the backend shrinks to its new share by itself.
// Writes are slowed as they near the limit of that share, and wait when uploads or the
// delegate have fallen further behind. If one waits too long, or if the delegate fails, the
// backend is broken: it refuses every further call, and must be reopened from its last checkpoint.
// A key or value that is refused as invalid changes nothing, and breaks nothing.
package changelog
