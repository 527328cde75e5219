// Package verify checks a location or a savepoint without disturbing its owner.
// The tests and the command line share it.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/store/objectname"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/registry"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/storage"
)

const objectsAtOnce = 4

// Options adjusts a check.
type Options struct {
	// Idle says that nobody has the location open, so that even the uploads of the current epoch can be leaks.
	Idle bool
	// Contents also decodes every catalogue, segment and object of operator state.
	Contents bool
	// Progress, if not nil, hears of the bytes checked so far. Calls do not overlap.
	Progress func(done, total int64)
}

// Report is what a check found.
type Report struct {
	// Checked lists the checkpoints, or the savepoint, whose objects were all read.
	// Expired lists those that retention dropped during the check.
	Checked, Expired []ref.CheckpointID
	Objects          int
	Bytes            int64
	// Damaged has an entry for each missing or altered object, sorted by name.
	Damaged []*ref.DamageError
	// Leaked has the objects that nothing needs. A running job deletes them by itself.
	Leaked []storage.Entry
}

// Err returns nil if nothing is damaged or leaked, and otherwise names every such object.
func (r Report) Err() error {
	var problems []error
	for _, damage := range r.Damaged {
		problems = append(problems, damage)
	}
	for _, entry := range r.Leaked {
		problems = append(problems, fmt.Errorf("%s is leaked", entry.Name))
	}
	return errors.Join(problems...)
}

// Check reads every object of every retained checkpoint, or of a savepoint.
// Reading a manifest already checks that its logs have no gap.
// The error is for a check that could not be carried out; damage is in the report.
func Check(ctx context.Context, store storage.Storage, options Options) (Report, error) {
	// Listing first means that whatever was committed in between is named by the head.
	entries, err := store.List(ctx, "")
	if err != nil {
		return Report{}, err
	}
	var report Report
	if slices.ContainsFunc(entries, func(e storage.Entry) bool { return e.Name == objectname.SavepointManifest }) {
		err = report.checkSavepoint(ctx, store, entries, options)
	} else {
		err = report.checkLocation(ctx, store, entries, options)
	}
	if damage, ok := errors.AsType[*ref.DamageError](err); ok {
		report.Damaged, err = append(report.Damaged, damage), nil
	}
	slices.SortFunc(report.Damaged, func(a, b *ref.DamageError) int { return cmp.Compare(a.Object, b.Object) })
	return report, err
}

func (r *Report) checkSavepoint(ctx context.Context, store storage.Storage, entries []storage.Entry, options Options) error {
	saved, err := savepoint.Read(ctx, store)
	if err != nil {
		return err
	}
	manifest := sealed.Open(saved)
	named := objectsOf(manifest)
	r.Checked = []ref.CheckpointID{manifest.ID}
	r.Leaked = slices.DeleteFunc(entries, func(e storage.Entry) bool {
		_, needed := named[e.Name]
		return needed || e.Name == objectname.SavepointManifest || isNested(e)
	})
	return r.read(ctx, store, []*manifests.Manifest{manifest}, options)
}

func (r *Report) checkLocation(ctx context.Context, store storage.Storage, entries []storage.Entry, options Options) error {
	reader := heads.NewReader(store)
	head, err := reader.NewestOrSalvaged(ctx)
	if errors.Is(err, checkpoint.ErrNoState) && slices.ContainsFunc(entries, isSavepointFile) {
		return &ref.DamageError{Object: objectname.SavepointManifest, Err: errors.New("it is missing: the savepoint has lost it, or is unfinished")}
	} else if err != nil {
		return err
	}
	named := objectsOf(head.Checkpoints...)
	if err := r.read(ctx, store, head.Checkpoints, options); err != nil {
		return err
	}
	// The owner deletes what retention drops, so only what it still retains can be damaged.
	later, err := reader.NewestOrSalvaged(ctx)
	if err != nil {
		return err
	}
	retained := objectsOf(later.Checkpoints...)
	gone := map[string]bool{}
	r.Damaged = slices.DeleteFunc(r.Damaged, func(damage *ref.DamageError) bool {
		_, needed := retained[damage.Object]
		gone[damage.Object] = !needed
		return !needed
	})
	for _, manifest := range head.Checkpoints {
		if slices.ContainsFunc(slices.Collect(manifest.Objects()), func(o ref.Object) bool { return gone[o.Name] }) {
			r.Expired = append(r.Expired, manifest.ID)
		} else {
			r.Checked = append(r.Checked, manifest.ID)
		}
	}
	if r.Damaged = append(r.Damaged, head.Damaged...); len(head.Damaged) > 0 {
		return nil // what the damaged records need is unknown, so nothing can be called a leak
	}
	damaged, err := heads.Chain(store).Check(ctx, head.Number)
	if r.Damaged = append(r.Damaged, damaged...); err != nil {
		return err
	}
	r.Leaked, err = leaks(ctx, store, head, named, options.Idle)
	return err
}

// leaks lists the location anew, so that what the owner has deleted meanwhile is not among them.
func leaks(ctx context.Context, store storage.Storage, head *heads.Head, named map[string]ref.Object, idle bool) ([]storage.Entry, error) {
	entries, err := store.List(ctx, registry.Prefix)
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e storage.Entry) bool {
		_, needed := named[e.Name]
		writer, ours := objectname.Writer(e.Name)
		return needed || !ours || writer.Epoch >= head.Epoch && !idle
	})
	if !idle {
		return entries, nil
	}
	records, err := head.Leftovers(ctx, store, head.Number-1)
	return append(entries, records...), err
}

func (r *Report) read(ctx context.Context, store storage.Storage, all []*manifests.Manifest, options Options) error {
	named, decoders := objectsOf(all...), map[string]decoder{}
	if options.Contents {
		var err error
		if decoders, err = decodersOf(all); err != nil {
			return err
		}
	}
	var total int64
	for _, object := range named {
		total += object.Size
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(objectsAtOnce)
	for _, object := range named {
		group.Go(func() error {
			check := decoders[object.Name]
			if check == nil {
				check = download
			}
			err := check(ctx, store, object)
			mu.Lock()
			defer mu.Unlock()
			if damage, ok := errors.AsType[*ref.DamageError](err); ok {
				r.Damaged, err = append(r.Damaged, damage), nil
			}
			r.Objects++
			r.Bytes += object.Size
			if options.Progress != nil {
				options.Progress(r.Bytes, total)
			}
			return err
		})
	}
	return group.Wait()
}

func objectsOf(all ...*manifests.Manifest) map[string]ref.Object {
	named := map[string]ref.Object{}
	for _, manifest := range all {
		for object := range manifest.Objects() {
			named[object.Name] = object
		}
	}
	return named
}

// isNested reports whether an entry is in a directory below a savepoint, and so is someone else's.
func isNested(entry storage.Entry) bool { return strings.Contains(entry.Name, "/") }

func isSavepointFile(entry storage.Entry) bool { return savepoint.IsFile(entry.Name) }
