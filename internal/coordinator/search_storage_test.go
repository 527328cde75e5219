//go:build !race

package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/storage"
)

var errInjected = errors.New("injected fault")

// bucket is the location.
type bucket struct {
	// names is sorted, and records has the content of those that are not data, in the same order.
	names   []string
	records []*record
	// late are creates and deletes that have failed, and have yet to land.
	late []*record
	// newest is the head record with the highest number so far.
	newest *record
}

// record is a head, a mark or a shelved manifest; without data it is a delete. It never changes.
type record struct {
	name, data string
	// head is nil for the others. It has only the checkpoint that is in the record itself.
	head     *heads.Head         `explore:"-"`
	manifest *manifests.Manifest `explore:"-"`
}

func (s *search) record(c call) *record {
	if s.records[c] == nil {
		r := &record{name: c.name, data: c.data}
		switch {
		case c.verb == remove:
		case strings.HasPrefix(c.name, checkpoint.HeadPrefix):
			var number uint64
			_, err := fmt.Sscanf(c.name, checkpoint.HeadPrefix+"%d", &number)
			s.must(err)
			r.head, err = heads.Decode(number, []byte(c.data))
			s.must(err)
		case strings.HasPrefix(c.name, heads.ShelfPrefix):
			r.manifest = new(manifests.Manifest)
			s.must(wire.Format[manifests.Manifest]{Magic: "CAIRNCHK", Version: 1}.Decode([]byte(c.data), r.manifest))
		}
		s.records[c] = r
	}
	return s.records[c]
}

func (b *bucket) find(name string) *record {
	if i := slices.IndexFunc(b.records, func(r *record) bool { return r.name == name }); i >= 0 {
		return b.records[i]
	}
	return nil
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
	b.records = slices.DeleteFunc(b.records, func(r *record) bool { return slices.Contains(names, r.name) })
}

// land carries out a create or a delete.
func (w *world) land(r *record) error {
	if occupant := w.bucket.Read().find(r.name); r.data == "" {
		w.bucket.Edit(values).delete([]string{r.name})
		return nil
	} else if occupant != nil {
		if r.manifest != nil && occupant != r {
			w.violate("%s is written with two different checkpoints", r.name)
		}
		return storage.ErrExists
	}
	b := w.bucket.Edit(values)
	b.put(r.name)
	b.records = append(b.records, r)
	slices.SortFunc(b.records, func(a, b *record) int { return cmp.Compare(a.name, b.name) })
	if r.head == nil || b.newest != nil && r.head.Number <= b.newest.head.Number {
		return nil
	}
	if b.newest != nil && r.head.Epoch < b.newest.head.Epoch {
		w.violate("epoch %d has committed after the takeover by epoch %d", r.head.Epoch, b.newest.head.Epoch)
	}
	b.newest = r
	for i := range w.owners {
		w.owners[i].claimed = w.owners[i].claimed || w.owners[i].routine != nil && r.head.Token == w.tokens[i]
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
	remove verb = "delete"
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
	case a == delayCreate || a == delayDelete:
		w.bucket.Edit(values).late = append(slices.Clip(b.late), w.record(c))
		return reply{err: errInjected}
	case c.verb == list:
		// A listing is no snapshot. This one is worse than any server's, since it may miss what never changed.
		names := slices.DeleteFunc(slices.Clone(b.names), func(name string) bool {
			return !strings.HasPrefix(name, c.name) || a == listNothing || a == listOldHeads && b.newest != nil && name >= chain.Name(b.newest.head.Number-1)
		})
		return reply{data: strings.Join(names, " ")}
	case c.verb == read:
		if r := b.find(c.name); r != nil {
			return reply{data: r.data}
		}
		return reply{err: storage.ErrNotFound}
	}
	err := w.land(w.record(c))
	switch a {
	case loseCreated:
		return reply{err: errInjected}
	case repeatCreate:
		return reply{err: storage.ErrExists}
	default:
		return reply{err: err}
	}
}

// paused is commitHead, takeOver or tidy, stopped at a call to storage. A goroutine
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
	commit  *heads.Result
	opening *opening
	floor   uint64
	failed  bool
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

func (r *replayer) Read(_ context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	got := r.next(call{verb: read, name: name})
	return io.NopCloser(io.NewSectionReader(strings.NewReader(got.data), offset, length)), got.err
}

// Delete takes the last name first, as a store may.
func (r *replayer) Delete(_ context.Context, names ...string) (err error) {
	for _, name := range slices.Backward(names) {
		err = cmp.Or(err, r.next(call{verb: remove, name: name}).err)
	}
	return err
}

func (r *replayer) List(_ context.Context, prefix string) (entries []storage.Entry, err error) {
	got := r.next(call{verb: list, name: prefix})
	for name := range strings.FieldsSeq(got.data) {
		entries = append(entries, storage.Entry{Name: name})
	}
	return entries, got.err
}
