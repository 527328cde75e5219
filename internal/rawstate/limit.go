package rawstate

import (
	"fmt"
	"strings"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/statebackend"
)

const (
	// MaxOperatorBytes limits a task's operator state and the output in its sinks,
	// which an assignment carries as one record. The rest of that is for names and framing.
	MaxOperatorBytes = wire.MaxSize - 16<<20
	// elementOverhead is the most that an element's length takes in the record.
	elementOverhead = 5
)

func sizeOf(elements [][]byte) (size int) {
	for _, element := range elements {
		size += elementOverhead + len(element)
	}
	return size
}

// ofSink reports whether the state is a sink's list. AddOutput has admitted what it
// holds, so that the sink's write at a cut cannot be refused.
func (e *entry) ofSink() bool { return strings.HasPrefix(e.Name, sinkPrefix) }

// resize admits a write that gives operator state a new size. State that a rescale
// has left over the limit can always shrink.
func (e *entry) resize(size int) error {
	if size == e.bytes || e.ofSink() {
		return nil
	}
	if err := e.store.admit(size - e.bytes); err != nil {
		return err
	}
	e.count(size)
	return nil
}

func (e *entry) count(size int) {
	if !e.ofSink() {
		e.store.operatorBytes += size - e.bytes
		e.bytes = size
	}
}

func (s *Store) admit(growth int) error {
	output := int64(s.output.Uncut) + s.output.Held.Load()
	if total := int64(s.operatorBytes+growth) + output; growth > 0 && total > MaxOperatorBytes {
		return fmt.Errorf("the task's operator state would be %w: %d bytes, with %d of uncommitted output, over the limit of %d MiB; keyed state has no such limit",
			statebackend.ErrTooLarge, total, output, MaxOperatorBytes>>20)
	}
	return nil
}

// AddOutput admits a result of the given size to a sink, and counts it. It enters the guard itself.
func (s *Store) AddOutput(size int) error {
	if err := s.EnterToWrite(); err != nil {
		return err
	}
	defer s.guard.Leave()
	if err := s.admit(size); err != nil {
		return err
	}
	s.output.Uncut += size
	s.NoteChange()
	return nil
}
