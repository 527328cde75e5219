//go:build !race

package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/cairn-state/cairn/storage"
)

var errInjected = errors.New("injected fault")

// bucket is the location.
type bucket struct {
	// names is sorted, and heads has the content of those that are head records.
	names []string
	heads []*record
	// late are creates that have failed, and have yet to land.
	late []*record
	// newest is the head record with the highest number so far.
	newest *record
}

// record is an encoded head. It never changes.
type record struct {
	data string
	head *Head `explore:"-"`
}

func (s *search) record(data string) *record {
	if s.records[data] == nil {
		head, err := decodeHead([]byte(data))
		s.must(err)
		s.records[data] = &record{data, head}
	}
	return s.records[data]
}

func (b *bucket) has(name string) bool {
	_, found := slices.BinarySearch(b.names, name)
	return found
}

func (b *bucket) put(name string) {
	if i, found := slices.BinarySearch(b.names, name); !found {
		b.names = slices.Insert(b.names, i, name)
	}
}

func (b *bucket) delete(names []string) {
	b.names = slices.DeleteFunc(b.names, func(name string) bool { return slices.Contains(names, name) })
	b.heads = slices.DeleteFunc(b.heads, func(r *record) bool { return slices.Contains(names, r.head.Name()) })
}

func (w *world) createHead(r *record) error {
	if w.bucket.Read().has(r.head.Name()) {
		return storage.ErrExists
	}
	b := w.bucket.Edit(values)
	b.put(r.head.Name())
	b.heads = append(b.heads, r)
	slices.SortFunc(b.heads, func(a, b *record) int { return cmp.Compare(a.head.Number, b.head.Number) })
	if b.newest != nil && r.head.Number <= b.newest.head.Number {
		return nil
	}
	if b.newest != nil && r.head.Epoch < b.newest.head.Epoch {
		w.violate("epoch %d has committed after the takeover by epoch %d", r.head.Epoch, b.newest.head.Epoch)
	}
	b.newest = r
	for i := range w.owners {
		if m := w.owners[i].machine.Read(); m != nil && m.head.Token == r.head.Token && r.head.Latest() != nil {
			w.owners[i].published = r.head.Latest().ID
		}
	}
	return nil
}

type verb string

const (
	create verb = "create"
	read   verb = "read"
	list   verb = "list"
)

type call struct {
	verb       verb
	name, data string
}

// reply has an object's content, or the names of a listing.
type reply struct {
	data string
	err  error
}

// answer carries a call out, with the fault that the action stands for.
func (w *world) answer(c call, a action) reply {
	switch b := w.bucket.Read(); {
	case a == failCall:
		return reply{err: errInjected}
	case a == delayCreate:
		w.bucket.Edit(values).late = append(slices.Clip(b.late), w.record(c.data))
		return reply{err: errInjected}
	case c.verb == list:
		names := slices.DeleteFunc(slices.Clone(b.names), func(name string) bool { return !strings.HasPrefix(name, c.name) })
		return reply{data: strings.Join(names, " ")}
	case c.verb == read:
		if i := slices.IndexFunc(b.heads, func(r *record) bool { return r.head.Name() == c.name }); i >= 0 {
			return reply{data: b.heads[i].data}
		}
		return reply{err: storage.ErrNotFound}
	}
	err := w.createHead(w.record(c.data))
	switch a {
	case loseCreated:
		return reply{err: errInjected}
	case repeatCreate:
		return reply{err: storage.ErrExists}
	default:
		return reply{err: err}
	}
}

// paused is commitHead or takeOver, stopped at a call to storage. A goroutine
// cannot be copied, so the function is run again from the start with the replies
// so far. Each such run is made once, and shared by all the states that reach it.
type paused struct {
	id        int
	*progress `explore:"-"`
}

type progress struct {
	function func(storage.Storage) ending
	replies  []reply
	// call is the one that awaits its reply. If it is zero, the function has returned.
	call   call
	ending ending
	after  map[reply]*paused
}

type ending struct {
	commit  *headResult
	opening *opening
}

func (s *search) run(function func(storage.Storage) ending, replies []reply) *paused {
	store := &replayer{replies: replies}
	ended := function(store)
	s.runs++
	return &paused{s.runs, &progress{function, replies, store.unanswered, ended, map[reply]*paused{}}}
}

// begin starts a function whose behaviour depends only on key and on its replies.
func (s *search) begin(key string, function func(storage.Storage) ending) *paused {
	if s.begun[key] == nil {
		s.begun[key] = s.run(function, nil)
	}
	return s.begun[key]
}

func (s *search) resume(p *paused, r reply) *paused {
	if p.after[r] == nil {
		p.after[r] = s.run(p.function, append(slices.Clip(p.replies), r))
	}
	return p.after[r]
}

// replayer gives recorded replies, and then notes the next call and fails.
type replayer struct {
	storage.Storage
	replies    []reply
	unanswered call
}

func (r *replayer) next(c call) (next reply) {
	if len(r.replies) == 0 {
		r.unanswered = cmp.Or(r.unanswered, c)
		return reply{err: context.Canceled}
	}
	next, r.replies = r.replies[0], r.replies[1:]
	return next
}

func (r *replayer) Location() string { return "the model" }

func (r *replayer) Create(_ context.Context, name string, data io.ReaderAt, size int64) error {
	content := make([]byte, size)
	if _, err := data.ReadAt(content, 0); err != nil {
		return err
	}
	return r.next(call{create, name, string(content)}).err
}

func (r *replayer) Read(_ context.Context, name string, _, _ int64) (io.ReadCloser, error) {
	got := r.next(call{verb: read, name: name})
	return io.NopCloser(strings.NewReader(got.data)), got.err
}

func (r *replayer) List(_ context.Context, prefix string) (entries []storage.Entry, err error) {
	got := r.next(call{verb: list, name: prefix})
	for name := range strings.FieldsSeq(got.data) {
		entries = append(entries, storage.Entry{Name: name})
	}
	return entries, got.err
}
