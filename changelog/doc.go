// Package changelog is keyed state that can be checkpointed in milliseconds. A
// [Backend] wraps a delegate, keeps what is in use in a write-back table, and
// logs each change in a segment.
//
//	Put, Delete ──► table ──► open segment ──seal──► upload ──► Cut
//	                  ▲                        │
//	Get, ScanRow ─────┴─── delegate ◄──feed────┘
//	                           └──► Capture ──► (a base is stored) ──► Adopt
//
// A segment holds the last change of each key, and is sealed at a [Cut] or when
// it has grown large. It is uploaded at once. The delegate is fed lazily, with
// many segments merged into one sorted batch: when memory runs short, or for a
// [Capture]. [Backend.Adopt] then replaces the log so far with the stored capture.
//
// One goroutine, the owner, reads, writes, cuts and closes. Any goroutine may
// capture, adopt, wait and ask for statistics.
//
// Writes are slowed as they near the limit of the budget while the delegate is busy.
// A write waits when uploads or the delegate fall behind by more than the budget
// allows. If it waits too long, or if the delegate fails, the backend is broken:
// it refuses every further call, and must be reopened from its last checkpoint.
// A key or value that is refused as invalid changes nothing, and breaks nothing.
package changelog
