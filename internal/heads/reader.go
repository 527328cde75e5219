package heads

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/sentinel"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// looksForAHead is how often a location with data is searched before its head counts as lost.
// Another opener may have just begun, and the first release leaves no mark to find its heads by.
const looksForAHead = 3

// Reader follows the newest head of a location. It writes nothing, and pins nothing.
// One goroutine may call it. The heads that it returns are read-only.
type Reader struct {
	store storage.Storage
	// last is the head that Newest returned last, and shelved has its manifests by name.
	last    *Head
	shelved map[string]*manifests.Manifest
}

// NewReader returns a reader that has read nothing yet.
func NewReader(store storage.Storage) *Reader { return &Reader{store: store} }

// Read returns the newest head once, as [Reader.Newest] does.
func Read(ctx context.Context, store storage.Storage) (*Head, error) {
	return NewReader(store).Newest(ctx)
}

// Damage is the error for a location whose newest head record is damaged or lost.
// It wraps the *ref.DamageError.
type Damage struct {
	// Salvaged has the checkpoints that are still there. None is its Latest.
	Salvaged *Head
	// End is the highest record that is left. If Lost is set, it is only a number above all that were used.
	End  chain.Link
	Lost bool
}

// Error names the damage and the way out.
func (e *Damage) Error() string {
	if len(e.Salvaged.Checkpoints) == 0 {
		return e.Unwrap().Error() + "; to replace the state, set Start.DiscardDamaged with Start.Savepoint or Start.Empty"
	}
	return fmt.Sprintf("%v; the checkpoints %v are still there: to start from one, set Start.Checkpoint and Start.DiscardDamaged",
		e.Unwrap(), e.Salvaged.Retained())
}

// Unwrap returns the damage.
func (e *Damage) Unwrap() error { return e.Salvaged.Damaged[0] }

// Newest returns a head that was the newest at some time during the call. If that is still the
// one that it returned last, it costs two small reads, and otherwise it reads only what is new.
// The error wraps ErrNoState if there has never been a head, and may be a *Damage.
func (r *Reader) Newest(ctx context.Context) (*Head, error) {
	var near uint64
	if r.last != nil {
		if newest, err := Chain(r.store).IsNewest(ctx, r.last.Link); err != nil {
			return nil, err
		} else if newest {
			return r.last, nil
		}
		near = r.last.Number + 1
	}
	head, err := r.readRecord(ctx, near)
	if err == nil {
		err = r.readShelf(ctx, head)
	}
	if err != nil {
		return nil, err
	}
	r.last = head
	return head, nil
}

// NewestOrSalvaged is Newest for a tool that can do something with a damaged location.
func (r *Reader) NewestOrSalvaged(ctx context.Context) (*Head, error) {
	head, err := r.Newest(ctx)
	if damage, ok := errors.AsType[*Damage](err); ok {
		return damage.Salvaged, nil
	}
	return head, err
}

// readRecord returns the newest head without the checkpoints on its shelf.
func (r *Reader) readRecord(ctx context.Context, near uint64) (*Head, error) {
	// The search decodes the record that it settles on, which may list thousands of tables.
	var decoded *Head
	records := chainOf(r.store, func(head *Head) { decoded = head })
	for looks := 1; ; looks++ {
		record, err := records.Newest(ctx, near)
		if damage, ok := errors.AsType[*ref.DamageError](err); ok {
			return nil, salvage(ctx, r.store, record, damage)
		} else if err == nil && decoded != nil && decoded.Link == record.Link {
			return decoded, nil
		} else if err == nil {
			return Decode(record.Number, record.Data)
		} else if !errors.Is(err, chain.ErrEmpty) {
			return nil, err
		}
		switch data, err := listData(ctx, r.store); {
		case err != nil:
			return nil, err
		case len(data) == 0:
			return nil, fmt.Errorf("%s: %w", r.store.Location(), sentinel.ErrNoState)
		case looks == looksForAHead:
			damage := &ref.DamageError{Object: chain.Prefix, Err: fmt.Errorf("%s holds data but no head record", r.store.Location())}
			return nil, salvage(ctx, r.store, record, damage)
		}
	}
}

// readShelf completes the head's checkpoints, without those that the owner has dropped meanwhile.
func (r *Reader) readShelf(ctx context.Context, head *Head) error {
	var names []string
	for serial := head.Shelf.First; serial < head.Shelf.End; serial++ {
		names = append(names, head.Shelf.Name(serial))
	}
	found, damaged, err := r.readShelved(ctx, names)
	if err != nil {
		return err
	}
	head.Checkpoints = append(found, head.Checkpoints...)
	if len(damaged) == 0 {
		return nil
	}
	later, err := r.readRecord(ctx, head.Number)
	if err != nil {
		return err
	}
	head.Damaged = slices.DeleteFunc(damaged, func(damage *ref.DamageError) bool { return later.hasPassed(damage.Object) })
	return nil
}

// readShelved returns the manifests that can be read, and the damage to the others, both in order.
func (r *Reader) readShelved(ctx context.Context, names []string) (found []*manifests.Manifest, damaged []*ref.DamageError, err error) {
	found, damaged = make([]*manifests.Manifest, len(names)), make([]*ref.DamageError, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for i, name := range names {
		if found[i] = r.shelved[name]; found[i] == nil {
			group.Go(func() (err error) {
				if found[i], err = readShelved(ctx, r.store, name); errors.As(err, &damaged[i]) {
					return nil
				}
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	r.shelved = make(map[string]*manifests.Manifest, len(names))
	for i, name := range names {
		r.shelved[name] = found[i]
	}
	return withoutNil(found), withoutNil(damaged), nil
}

func withoutNil[T any](list []*T) []*T {
	return slices.DeleteFunc(list, func(p *T) bool { return p == nil })
}

// listData returns the writer of each of Cairn's objects, by name.
func listData(ctx context.Context, store storage.Storage) (map[string]ref.Attempt, error) {
	entries, err := store.List(ctx, objectname.DataPrefix)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", store.Location(), err)
	}
	data := map[string]ref.Attempt{}
	for _, entry := range entries {
		if writer, ours := objectname.Writer(entry.Name); ours {
			data[entry.Name] = writer
		}
	}
	return data, nil
}
