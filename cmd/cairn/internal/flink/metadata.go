package flink

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"github.com/cairn-state/cairn/ref"
)

// MetadataName is the file that describes a savepoint.
const MetadataName = "_metadata"

const (
	metadataMagic    = 0x4960672D
	masterStateMagic = 0xC96B1696
	javaObjectMagic  = 0xACED0005

	oldestVersion     = 3
	propertiesVersion = 4
	uidVersion        = 5
	newestVersion     = 7 // differs from 6 only in that coordinator state may be a file

	maxKeyGroups = 1 << 15
	// maxInline bounds the inline streams kept in memory. The rest are read again when needed.
	maxInline = 32 << 20
)

// The tags that begin handles.
const (
	nullTag           = 0
	inlineTag         = 1
	absoluteFileTag   = 2
	keyGroupsTag      = 3
	operatorTag       = 4
	relativeFileTag   = 6
	canonicalTag      = 7
	keyGroupsWithID   = 12
	lastKeyedTag      = 14
	mergedFileTag     = 15
	emptyMergedTag    = 16
	mergedOperatorTag = 17
)

// subtask holds one parallel instance's handles; either may be nil.
type subtask struct {
	index           int
	keyed, operator *handle
}

// handle says where the parts of a stream are.
type handle struct {
	stream *stream
	header *header

	firstGroup int
	groups     []int64 // keyed: an offset for each key group, 0 if it is empty

	elements map[string][]int64 // operator state: offsets by the state's name

	starts []int64 // every offset that has data, ascending
}

type metadataReader struct {
	decoder
	size    int64
	version int
	inline  int64
	streams []*stream
}

// parseMetadata returns the savepoint without its states, and every stream that it names.
func parseMetadata(src io.Reader, size int64) (*Savepoint, []*stream, error) {
	r := metadataReader{decoder: decoder{limit: maxInline}, size: size}
	r.reset(src, size, false)
	if r.i32() != metadataMagic {
		r.failf("it does not begin as the metadata of a Flink savepoint does")
	}
	if r.version = r.i32(); r.version > newestVersion {
		r.failf("metadata version %d: %w", r.version, ref.ErrNewerFormat)
	} else if r.version < oldestVersion {
		r.failf("metadata version %d predates Flink 1.11: %w", r.version, ErrNotCanonical)
	}
	s := &Savepoint{Version: r.version, CheckpointID: r.i64()}
	r.each(8, func() {
		if r.unsigned(4) != masterStateMagic {
			r.failf("a master state lacks its mark")
		}
		r.blob(func() {})
		s.MasterStates++
	})
	seen := map[OperatorID]bool{}
	r.each(29, func() {
		o := r.operator()
		if seen[o.ID] {
			r.failf("operator %s is listed twice", o.ID)
		}
		seen[o.ID] = true
		s.Operators = append(s.Operators, o)
	})
	if r.version < propertiesVersion {
		r.expectEnd()
	} else if r.unsigned(4) != javaObjectMagic {
		r.failf("the properties do not follow the operators")
	}
	return s, r.streams, r.err
}

func (r *metadataReader) operator() *Operator {
	o := &Operator{}
	if r.version >= uidVersion {
		o.Name, o.UID = r.utf(), r.utf()
	}
	copy(o.ID[:], r.take(len(o.ID)))
	o.Parallelism, o.MaxParallelism = r.i32(), r.i32()
	if o.Parallelism < 1 || o.Parallelism > maxKeyGroups || o.MaxParallelism < 1 || o.MaxParallelism > maxKeyGroups {
		r.failf("operator %s has parallelism %d of at most %d", o.ID, o.Parallelism, o.MaxParallelism)
	}
	if coordinator := r.stream(); coordinator != nil {
		o.CoordinatorBytes = coordinator.size
	}
	count := r.i32()
	if o.Finished = count == -1; o.Finished {
		return o
	}
	seen := map[int]bool{}
	for n := r.checkCount(int64(count), 4); n > 0 && r.err == nil; n-- {
		index := r.i32()
		if index < 0 {
			index = -(index + 1)
			o.FinishedSubtasks = append(o.FinishedSubtasks, index)
		} else {
			o.subtasks = append(o.subtasks, r.subtask(o, index))
		}
		if index >= o.Parallelism || seen[index] {
			r.failf("subtask %d of operator %s is repeated or out of range", index, o.ID)
		}
		seen[index] = true
	}
	slices.Sort(o.FinishedSubtasks)
	slices.SortFunc(o.subtasks, func(a, b subtask) int { return a.index - b.index })
	return o
}

func (r *metadataReader) subtask(o *Operator, index int) subtask {
	s := subtask{index: index, operator: r.operatorHandle()}
	o.RawOperatorBytes += r.operatorHandle().size()
	s.keyed = r.keyedHandle(o, false)
	o.RawKeyedBytes += r.keyedHandle(o, true).size()
	o.Bytes += s.operator.size() + s.keyed.size()
	if input, output := r.i32(), r.i32(); input != 0 || output != 0 {
		r.failf("it holds records in flight, as an unaligned checkpoint does: %w", ErrNotCanonical)
	}
	return s
}

func (r *metadataReader) operatorHandle() *handle {
	if present := r.i32(); present != 1 {
		if present != 0 {
			r.failf("a subtask has %d operator-state handles", present)
		}
		return nil
	}
	switch tag := r.u8(); tag {
	case nullTag:
		return nil
	case operatorTag:
	case mergedOperatorTag:
		r.failf("it uses merged checkpoint files: %w", ErrNotCanonical)
	default:
		r.failf("an operator-state handle has the unknown tag %d", tag)
	}
	h := &handle{elements: map[string][]int64{}}
	r.each(7, func() {
		name := r.utf()
		if _, repeated := h.elements[name]; r.u8() > 2 || repeated {
			r.failf("operator state %q is repeated or has an unknown mode", name)
		}
		h.elements[name] = r.offsets()
		h.starts = append(h.starts, h.elements[name]...)
	})
	slices.Sort(h.starts)
	h.stream = r.requiredStream()
	return h
}

func (r *metadataReader) keyedHandle(o *Operator, raw bool) *handle {
	tag := r.u8()
	switch {
	case tag == nullTag:
		return nil
	case tag == canonicalTag, raw && (tag == keyGroupsTag || tag == keyGroupsWithID):
	case tag == keyGroupsTag, tag > operatorTag && tag <= lastKeyedTag && tag != relativeFileTag:
		r.failf("its keyed state is in a backend's native format: %w", ErrNotCanonical)
	default:
		r.failf("a keyed-state handle has the unknown tag %d", tag)
	}
	h := &handle{firstGroup: r.i32(), groups: r.offsets(), stream: r.requiredStream()}
	if tag == keyGroupsWithID {
		r.utf()
	}
	if h.firstGroup < 0 || h.firstGroup > o.MaxParallelism-len(h.groups) {
		r.failf("operator %s has key groups beyond its %d", o.ID, o.MaxParallelism)
	}
	h.starts = slices.DeleteFunc(slices.Clone(h.groups), func(offset int64) bool { return offset == 0 })
	return h
}

func (r *metadataReader) offsets() (offsets []int64) {
	r.each(8, func() { offsets = append(offsets, r.i64()) })
	return offsets
}

func (r *metadataReader) requiredStream() *stream {
	s := r.stream()
	if s == nil {
		r.failf("a state handle has no stream")
		return &stream{}
	}
	return s
}

func (r *metadataReader) stream() *stream {
	s := &stream{}
	switch tag := r.u8(); tag {
	case nullTag:
		return nil
	case inlineTag:
		r.utf()
		s.name, s.size = MetadataName, int64(r.count(1))
		s.base = r.size - r.left
		if r.inline += s.size; r.inline <= maxInline {
			s.inline = bytes.Clone(r.take(int(s.size)))
		} else if r.skip(s.size) > 0 {
			r.fail(errTruncated)
		}
		return s
	case relativeFileTag:
		s.name, s.size = r.utf(), r.i64()
	case absoluteFileTag:
		s.size, s.name, s.absolute = r.i64(), r.utf(), true
	case mergedFileTag, emptyMergedTag:
		r.failf("it uses merged checkpoint files: %w", ErrNotCanonical)
	default:
		r.failf("a stream handle has the unknown tag %d", tag)
	}
	r.streams = append(r.streams, s)
	return s
}

func (h *handle) size() int64 {
	if h == nil {
		return 0
	}
	return h.stream.size
}

// headerSize checks the offsets, and returns the length of what precedes them.
func (h *handle) headerSize() (int64, error) {
	size := h.stream.size
	for _, start := range slices.Backward(h.starts) {
		if start <= 0 || start >= size {
			return 0, fmt.Errorf("offset %d is out of order, or outside its stream of %d bytes", start, h.stream.size)
		}
		size = start
	}
	if size > maxHeaderSize {
		return 0, fmt.Errorf("a header of %d bytes exceeds the limit of %d", size, maxHeaderSize)
	}
	return size, nil
}

// end returns where the data at one of the handle's offsets ends.
func (h *handle) end(start int64) int64 {
	if i, _ := slices.BinarySearch(h.starts, start); i+1 < len(h.starts) {
		return h.starts[i+1]
	}
	return h.stream.size
}
