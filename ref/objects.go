package ref

import (
	"iter"
	"time"
)

// Object refers to one immutable object in a store.
type Object struct {
	// Name is relative to the location that holds the manifest.
	Name string `cbor:"1,keyasint"`
	Size int64  `cbor:"2,keyasint"`
	// Checksum is the 64-bit XXH3 of the whole object.
	Checksum uint64 `cbor:"3,keyasint"`
}

// File is one file of a base.
type File struct {
	// Name is the delegate's name for the file, without a directory.
	Name   string `cbor:"1,keyasint"`
	Object Object `cbor:"2,keyasint"`
	// Groups covers every key group that the file matters to.
	Groups Range `cbor:"3,keyasint"`
	// Immutable marks a file that later bases of the same delegate may reuse.
	Immutable bool `cbor:"4,keyasint,omitempty"`
}

// Base is a stored snapshot of a delegate. It holds exactly the changes before End.
type Base struct {
	ID MaterializationID `cbor:"1,keyasint"`
	// Format names the delegate that can open the files.
	Format string   `cbor:"2,keyasint"`
	End    Position `cbor:"3,keyasint"`
	Files  []File   `cbor:"4,keyasint"`
	// Time is when the snapshot was taken.
	Time time.Time `cbor:"5,keyasint"`
}

// Schedule is how a task stands with its next base, so that a restart does not put that off.
type Schedule struct {
	// Since is when the wait for it began, in Unix milliseconds, or 0 if that is not known.
	Since int64 `cbor:"1,keyasint,omitempty"`
	// Late says that it has been due since the task was restored.
	Late bool `cbor:"2,keyasint,omitempty"`
}

// Segment is a stored piece of a changelog: the changes from Position to Position+1.
type Segment struct {
	Position Position `cbor:"1,keyasint"`
	Object   Object   `cbor:"2,keyasint"`
}

// Part is the keyed state of a range of key groups: a base, and the gap-free
// log that follows it. Whatever they hold outside Groups is not state.
// Parts are shared between checkpoints, so treat their contents as read-only.
type Part struct {
	Groups Range `cbor:"1,keyasint"`
	// Base is nil until the first materialization; the log then starts at 0.
	Base *Base     `cbor:"2,keyasint,omitempty"`
	Log  []Segment `cbor:"3,keyasint,omitempty"`
}

// End returns the position after the part's last change.
func (p Part) End() Position {
	switch {
	case len(p.Log) > 0:
		return p.Log[len(p.Log)-1].Position + 1
	case p.Base != nil:
		return p.Base.End
	}
	return 0
}

// Objects yields every object that the part names.
func (p Part) Objects() iter.Seq[Object] {
	return func(yield func(Object) bool) {
		if p.Base != nil {
			for _, f := range p.Base.Files {
				if !yield(f.Object) {
					return
				}
			}
		}
		for _, s := range p.Log {
			if !yield(s.Object) {
				return
			}
		}
	}
}

// Size returns the total size of the base's files.
func (b Base) Size() int64 {
	var size int64
	for _, f := range b.Files {
		size += f.Object.Size
	}
	return size
}
