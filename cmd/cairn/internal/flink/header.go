package flink

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

const (
	maxHeaderSize = 8 << 20
	// searchEffort bounds the bytes parsed in search of the ends of unknown
	// snapshots; each attempt counts for attemptEffort more.
	searchEffort  = 4 * maxHeaderSize
	attemptEffort = 256

	snappyIdentifier = "\xff\x06\x00\x00sNaPpY"
)

// header is the start of a keyed stream or an operator-state stream.
type header struct {
	compressed bool
	states     []*layout // a keyed state's ID is its position
}

// description is a state as a header lists it.
type description struct {
	name        string
	category    int
	options     map[string]string
	serializers map[string]*Type
}

// headerParser reads a header whose exact length is known. A snapshot has no
// length of its own, so the end of an unknown one is found by trial: it is the
// first place from which the rest of the header parses to the last byte.
type headerParser struct {
	data     []byte
	effort   int
	key      *Type     // nil in an operator-state stream
	layouts  []*layout // the result
	firstErr error
	unknown  error // names the first snapshot that needed a search
}

func parseHeader(data []byte, keyed bool) (*header, error) {
	d := sliceDecoder(data, maxHeaderSize)
	version := d.i32()
	if version != 6 && (keyed || version != 5) {
		d.failf("a state stream has the unsupported version %d", version)
	}
	h := &header{compressed: version == 6 && d.bool()}
	if d.err != nil {
		return nil, d.err
	}

	p := headerParser{data: data, effort: searchEffort}
	var ok bool
	if keyed {
		ok = p.try(d.pos,
			func(r *snapshotReader) string { p.key = r.topLevel(); return "the key" },
			func(pos int) bool { return p.lists(pos, 1, nil) })
	} else {
		if h.compressed {
			p.data = bytes.TrimSuffix(data, []byte(snappyIdentifier))
		}
		ok = p.lists(d.pos, 2, nil)
	}
	if !ok {
		return nil, errors.Join(p.unknown, p.firstErr)
	}
	h.states = p.layouts
	return h, nil
}

// lists parses n counted lists of descriptions, which must end the header.
func (p *headerParser) lists(pos, n int, done []*layout) bool {
	if n == 0 {
		p.layouts = done
		if pos < len(p.data) && p.firstErr == nil {
			p.firstErr = errors.New("the header does not end where the data begins")
		}
		return pos == len(p.data)
	}
	var count int
	return p.try(pos,
		func(r *snapshotReader) string { count = r.u16(); return "the number of states" },
		func(pos int) bool { return p.states(pos, count, n-1, done) })
}

// states parses count descriptions and then the remaining lists.
func (p *headerParser) states(pos, count, lists int, done []*layout) bool {
	if count == 0 {
		return p.lists(pos, lists, done)
	}
	var state *layout
	return p.try(pos,
		func(r *snapshotReader) string {
			d := r.description()
			if r.err == nil {
				state, r.err = d.layout(p.key)
			}
			return fmt.Sprintf("state %q", d.name)
		},
		func(pos int) bool { return p.states(pos, count-1, lists, append(done, state)) })
}

// try runs read at pos and rest after it, with each choice of ends for the
// unknown snapshots that read meets, until both succeed. read names its subject.
func (p *headerParser) try(pos int, read func(*snapshotReader) string, rest func(pos int) bool) bool {
	// A name inside an unknown body can pass for the next snapshot and hide the
	// real one, so classes that are not named like snapshots are a last resort.
	doubted := false
	likely := func(class string) bool {
		named := strings.Contains(class, "Snapshot")
		doubted = doubted || !named
		return named
	}
	return p.search(pos, read, rest, likely) || doubted && p.search(pos, read, rest, func(string) bool { return true })
}

// search is one pass of try. admit judges each unknown class that follows another.
func (p *headerParser) search(pos int, read func(*snapshotReader) string, rest func(int) bool, admit func(string) bool) bool {
	var ends []int
	for p.effort > 0 {
		r := &snapshotReader{decoder: sliceDecoder(p.data, maxHeaderSize)}
		r.take(pos)
		met, unknown := 0, ""
		r.passUnknown = func(class string) {
			if r.err == nil && met > 0 && !admit(class) {
				r.failf("%q is an unlikely serializer snapshot", class)
			}
			if r.err != nil {
				return
			}
			if met == len(ends) {
				ends = append(ends, r.pos)
			}
			r.take(ends[met] - r.pos)
			met, unknown = met+1, class
		}
		subject := read(r)
		p.effort -= r.pos - pos + attemptEffort
		if unknown != "" && p.unknown == nil {
			p.unknown = fmt.Errorf("%s has the unknown serializer snapshot %q, whose end was not found", subject, unknown)
		}
		if r.err == nil && rest(r.pos) {
			return true
		}
		if r.err != nil && p.firstErr == nil {
			p.firstErr = fmt.Errorf("%s: %w", subject, r.err)
		}
		if ends = p.nextEnds(ends); len(ends) == 0 {
			return false
		}
	}
	if p.firstErr == nil {
		p.firstErr = errors.New("the header is too complex")
	}
	return false
}

// nextEnds advances the last choice, or an earlier one if that is exhausted.
// Whatever follows a snapshot begins with the high byte of a small u16.
func (p *headerParser) nextEnds(ends []int) []int {
	for ; len(ends) > 0; ends = ends[:len(ends)-1] {
		for end := ends[len(ends)-1] + 1; end <= len(p.data); end++ {
			if p.effort--; end == len(p.data) || p.data[end] < 8 {
				ends[len(ends)-1] = end
				return ends
			}
		}
	}
	return nil
}

func (r *snapshotReader) description() description {
	d := description{name: r.utf(), category: r.i32(), options: map[string]string{}, serializers: map[string]*Type{}}
	r.each(4, func() {
		name := r.utf()
		d.options[name] = r.utf()
	})
	r.each(12, func() {
		role := r.utf()
		if !strings.HasSuffix(role, "_SERIALIZER") {
			r.failf("a serializer has no valid role")
		}
		d.serializers[role] = r.topLevel()
	})
	if d.serializers[valueRole] == nil {
		r.failf("there is no value serializer")
	}
	return d
}
