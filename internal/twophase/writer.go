// Package twophase is the protocol of package sink, as two state machines without
// I/O, goroutines or a clock. Both are plain data; Clone gives an independent copy.
//
// Output is stored in one place only: the state of the writer that made it. There
// it carries the number of the first checkpoint that can include it. Once a
// checkpoint has completed, the committer asks every writer for the batches that
// it covers, and commits those of one number together, in order. So what a commit
// holds follows from the checkpoint alone, and never from when a message arrived.
//
// Messages may be lost, late, repeated or reordered. The one assumption is that a
// request never reaches an attempt that had been replaced before it was made.
package twophase

import (
	"slices"

	"github.com/cairn-state/cairn/ref"
)

// Instant names the output of all writers between two cuts.
type Instant struct {
	Stream string    `cbor:"1,keyasint"`
	Epoch  ref.Epoch `cbor:"2,keyasint"`
	// Number is the first checkpoint that can include the output. It rises
	// throughout the history of a state, across epochs and lineages.
	Number ref.CheckpointID `cbor:"3,keyasint"`
}

// Batch is one writer's share of an instant.
type Batch struct {
	Instant Instant `cbor:"1,keyasint"`
	// Attempt is the number of the attempt that made it.
	Attempt uint64   `cbor:"2,keyasint"`
	Results [][]byte `cbor:"3,keyasint"`
}

// Held is what a writer checkpoints. The results in it never change.
type Held struct {
	// Committed says that every instant with a lower number is committed. It stands
	// in for the dropped batches, so that the rest of their instant is dropped too.
	Committed ref.CheckpointID `cbor:"1,keyasint,omitempty"`
	Batches   []Batch          `cbor:"2,keyasint,omitempty"`
}

// between returns a copy of the batches numbered from low up to, but not including, high.
func between(batches []Batch, low, high ref.CheckpointID) (kept []Batch) {
	for _, b := range batches {
		if low <= b.Instant.Number && b.Instant.Number < high {
			kept = append(kept, b)
		}
	}
	return kept
}

// Request asks a writer for its batches numbered below Covered, which a completed
// checkpoint includes. Those below Committed it may drop.
type Request struct {
	Epoch     ref.Epoch        `cbor:"1,keyasint"`
	Covered   ref.CheckpointID `cbor:"2,keyasint"`
	Committed ref.CheckpointID `cbor:"3,keyasint"`
}

// Report answers a request.
type Report struct {
	Stream  string           `cbor:"1,keyasint"`
	Epoch   ref.Epoch        `cbor:"2,keyasint"`
	Writer  int              `cbor:"3,keyasint"`
	Writers int              `cbor:"4,keyasint"`
	Covered ref.CheckpointID `cbor:"5,keyasint"`
	Held    Held             `cbor:"6,keyasint"`
}

// Writer is one attempt of one writer task.
type Writer struct {
	Index, Writers int
	// Open has the results since the last cut.
	Open Batch
	Held Held
}

// NewWriter starts an attempt whose first cut is numbered first.Number or higher.
// restored is its share of the writers' state: any number of pieces, from any tasks.
func NewWriter(index, writers int, attempt uint64, first Instant, restored ...Held) Writer {
	w := Writer{Index: index, Writers: writers, Open: Batch{Instant: first, Attempt: attempt}}
	for _, held := range restored {
		w.Held = Held{Committed: max(w.Held.Committed, held.Committed), Batches: append(w.Held.Batches, held.Batches...)}
	}
	return w
}

// Clone returns an independent copy.
func (w Writer) Clone() Writer {
	w.Open.Results = slices.Clip(w.Open.Results)
	return w
}

// Add takes a result, and keeps it.
func (w *Writer) Add(result []byte) { w.Open.Results = append(w.Open.Results, result) }

// Cut closes the open batch and returns the state to checkpoint. next is the lowest
// ID of a later cut: one more than this cut's, or the same for a task's final cut.
func (w *Writer) Cut(next ref.CheckpointID) Held {
	if len(w.Open.Results) > 0 {
		w.Held.Batches = append(slices.Clip(w.Held.Batches), w.Open)
	}
	w.Open.Instant.Number, w.Open.Results = next, nil
	return w.Held
}

// Answer returns the report for a request, or false if that is of another epoch.
func (w *Writer) Answer(request Request) (Report, bool) {
	if request.Epoch != w.Open.Instant.Epoch {
		return Report{}, false
	}
	committed := max(w.Held.Committed, request.Committed)
	// Held changes only to drop batches, or each checkpoint would bring about the next.
	if kept := between(w.Held.Batches, committed, ^ref.CheckpointID(0)); len(kept) < len(w.Held.Batches) {
		w.Held = Held{Committed: committed, Batches: kept}
	}
	return Report{
		Stream: w.Open.Instant.Stream, Epoch: request.Epoch, Writer: w.Index, Writers: w.Writers, Covered: request.Covered,
		Held: Held{Committed: committed, Batches: between(w.Held.Batches, committed, request.Covered)},
	}, true
}
