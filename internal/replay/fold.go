package replay

import (
	"context"
	"io"
	"maps"
	"math"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

const (
	// batchesPerFold is what a fold has in memory: two downloads, the result of one, and the merger's lists.
	batchesPerFold = 4
	// minFoldIndexes is what the segments' indexes may take however small the memory.
	minFoldIndexes = 4 << 20
	// maxWays keeps the segments of a divided batch from being tiny.
	maxWays = 16
)

// Objects stores what a fold makes. Any goroutine may call it.
type Objects interface {
	Put(ctx context.Context, data io.ReaderAt, size int64) (ref.Object, error)
	Release(objects ...ref.Object)
}

// Folder folds one log.
type Folder struct {
	Storage storage.Storage
	Objects Objects
	Pool    *offheap.Pool
	// Memory is the bytes that it may use. Indexes take a quarter more, and a large value a few times its size.
	Memory int64

	merger segment.Merger
	result []ref.Object
	// surplus has what is stored, and is not part of the result.
	surplus map[string]ref.Object
}

// Fold stores segments that add up to the same changes as the given ones, with one record for each key.
// It releases whatever else it has stored, which after an error is all.
func (f Folder) Fold(ctx context.Context, log []ref.Object, groups ref.Range) ([]ref.Object, error) {
	f.surplus = map[string]ref.Object{}
	defer func() { f.Objects.Release(slices.Collect(maps.Values(f.surplus))...) }()
	var indexes int64
	for _, object := range log {
		indexes += indexMemory(object, groups)
	}
	// All segments must be in one lap. So if their indexes are too large, each pass takes some of the key groups.
	passes := int(1 + indexes/max(minFoldIndexes, f.Memory/4))
	width := (groups.Len() + passes - 1) / passes
	for start := groups.Start; start < groups.End; start += width {
		if err := f.fold(ctx, log, ref.Range{Start: start, End: min(start+width, groups.End)}, 0); err != nil {
			return nil, err
		}
	}
	for _, object := range f.result {
		delete(f.surplus, object.Name)
	}
	return f.result, nil
}

// share is the folded segments of some keys, oldest first. No other share has any of those keys.
type share struct {
	groups ref.Range
	log    []ref.Object
}

// fold folds each batch of a log. A key group that takes several is divided by the hash
// of its keys into shares that may fit one, and each is folded again at the next depth.
func (f *Folder) fold(ctx context.Context, log []ref.Object, groups ref.Range, depth int) error {
	var shares []share
	err := f.plan(log, groups, depth).Download(ctx, f.Storage, func(ctx context.Context, batch Batch) error {
		ways := 1
		if batch.total > f.batchSize() {
			ways = int(min(1+batch.total*5/4/f.batchSize(), maxWays)) // with room for an uneven division
		}
		if len(shares) == 0 || shares[len(shares)-1].groups != batch.Groups[0] {
			shares = append(shares, slices.Repeat([]share{{groups: batch.Groups[0]}}, ways)...)
		}
		return f.foldBatch(ctx, batch, shares[len(shares)-ways:], depth)
	})
	for i := 0; i < len(shares) && err == nil; i++ {
		if s := shares[i]; len(s.log) > 1 {
			err = f.fold(ctx, s.log, s.groups, depth+1)
		} else {
			f.result = append(f.result, s.log...)
		}
	}
	return err
}

func (f *Folder) batchSize() int64 { return max(1, min(f.Memory/batchesPerFold, segment.MaxSize/4)) }

func (f *Folder) plan(log []ref.Object, groups ref.Range, depth int) *Log {
	part := ref.Part{Groups: groups}
	var largest int64
	for _, object := range log {
		part.Log, largest = append(part.Log, ref.Segment{Object: object}), max(largest, object.Size)
	}
	l := NewLog([]ref.Part{part}, f.Pool, f.Memory)
	if l.lapWeight, l.batchSize = math.MaxInt64, f.batchSize(); depth > 0 {
		// Dividing does not shrink a large value. With two segments to a batch, each depth has half as many.
		l.oversize = 2 * largest
	}
	return l
}

func (f *Folder) foldBatch(ctx context.Context, batch Batch, shares []share, depth int) error {
	folded, err := f.merger.Fold(batch.Segments, len(shares), uint64(depth), f.Pool)
	if err != nil {
		return err
	}
	var puts errgroup.Group
	var mu sync.Mutex
	for way, data := range folded {
		if data == nil {
			continue
		}
		puts.Go(func() error {
			defer f.Pool.Free(data)
			loan := objects.Lend(data)
			defer loan.End()
			object, err := f.Objects.Put(ctx, loan, int64(len(data)))
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			f.surplus[object.Name], shares[way].log = object, append(shares[way].log, object)
			return nil
		})
	}
	return puts.Wait()
}
