package changelog

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/format/segment"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/internal/sys/offheap"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

const (
	parallelDownloads = 8
	// maxMerged bounds the segments in one merge, however small they are.
	maxMerged = 1024
	// entryOverhead estimates what a key costs in the table beyond its bytes.
	entryOverhead = 40
	// headSize is read first from each segment. It holds the index, unless there
	// are very many key groups, and all of a small segment.
	headSize = 8 << 10
)

// piece is the part of an inherited segment that the backend owns.
type piece struct {
	object ref.Object
	groups ref.Range
	data   []byte
	blocks []segment.Block
}

// replay brings in the logs. If what they add up to fits the
// table they go there, which is quick and leaves it warm. Otherwise they stream to
// the delegate.
func (b *Backend) replay(ctx context.Context, parts []ref.Part) error {
	var pieces []piece
	var size int64
	for _, part := range parts {
		for _, s := range part.Log {
			pieces, size = append(pieces, piece{object: s.Object, groups: part.Groups}), size+s.Object.Size
		}
	}
	if size > 0 {
		b.withTable(b.join)
	}
	share := int64(limitsFor(b.config.Budget.Changelog()).share)
	// Two batches are in memory at a time, unless one can hold it all.
	batchSize := share / 4
	if size <= share*5/8 {
		batchSize = size
	}
	b.withTable(func() {
		if slices.ContainsFunc(parts, func(p ref.Part) bool { return p.Base != nil }) {
			b.table.DoubtDelegate()
		}
		b.replaying, b.downloaded = true, min(size, 2*batchSize)
		b.upkeep()
	})

	var consume func(context.Context, [][]segment.Block) error
	err := b.download(ctx, pieces, batchSize, func(ctx context.Context, segments [][]segment.Block) error {
		if consume == nil {
			consume = b.replayToTable
			if float64(size)*expansion(segments) > float64(share/2) {
				b.withTable(b.table.DoubtDelegate)
				consume = b.replayToDelegate
			}
		}
		return consume(ctx, segments)
	})
	if err != nil {
		return err
	}
	b.withTable(func() {
		b.seal()
		b.replaying, b.downloaded, b.counts = false, 0, counts{}
		b.observe()
	})
	return nil
}

func (b *Backend) withTable(f func()) {
	b.tableMu.Lock()
	defer b.tableMu.Unlock()
	f()
}

// expansion estimates, from one key group, the bytes of table that a byte of the segments needs.
func expansion(segments [][]segment.Block) float64 {
	var sample [][]segment.Block
	var in, out int
	for _, blocks := range segments {
		if len(blocks) > 0 && (len(sample) == 0 || blocks[0].Group == sample[0][0].Group) {
			sample, in = append(sample, blocks[:1]), in+len(blocks[0].Data)
		}
	}
	var merger segment.Merger
	// Damage will show again in the replay itself.
	_ = merger.Merge(sample, segment.AnyOrder, func(change statebackend.Change) bool {
		out += len(change.Key) + len(change.Value) + entryOverhead
		return true
	})
	return float64(max(1, out)) / float64(max(1, in))
}

func (b *Backend) replayToDelegate(ctx context.Context, segments [][]segment.Block) error {
	var mergeErr error
	batch := statebackend.Batch{Restoring: true, Changes: func(yield func(statebackend.Change) bool) {
		mergeErr = mergeAhead(ctx, segments, segment.KeyOrder, yield)
	}}
	for _, block := range slices.Concat(segments...) {
		batch.Bytes += len(block.Data)
	}
	err := b.config.Delegate.Apply(batch)
	return errors.Join(mergeErr, err)
}

func (b *Backend) replayToTable(ctx context.Context, segments [][]segment.Block) error {
	var writeErr error
	err := mergeAhead(ctx, segments, segment.AnyOrder, func(change statebackend.Change) bool {
		rowSize, _ := rowSizeOf(change.Key) // the merge has checked it
		writeErr = b.change(ctx, change.Key, rowSize, change.Value, change.Delete)
		return writeErr == nil
	})
	return errors.Join(err, writeErr)
}

// download passes the pieces to consume in order, in batches of about batchSize
// bytes. It fetches each batch while the one before is being consumed.
func (b *Backend) download(ctx context.Context, pieces []piece, batchSize int64, consume func(context.Context, [][]segment.Block) error) error {
	defer freePieces(pieces)
	var current []piece
	for rest := pieces; len(rest) > 0 || len(current) > 0; {
		next := rest[:batchLength(rest, batchSize)]
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(1 + parallelDownloads)
		if len(current) > 0 {
			group.Go(func() error { return consume(ctx, blocksOf(current)) })
		}
		for i := range next {
			group.Go(func() error { return b.fetchPiece(ctx, &next[i]) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		freePieces(current)
		current, rest = next, rest[len(next):]
	}
	return nil
}

func batchLength(pieces []piece, size int64) int {
	for i, p := range pieces {
		if size -= p.object.Size; i > 0 && size < 0 || i == maxMerged {
			return i
		}
	}
	return len(pieces)
}

func blocksOf(pieces []piece) [][]segment.Block {
	blocks := make([][]segment.Block, len(pieces))
	for i, p := range pieces {
		blocks[i] = p.blocks
	}
	return blocks
}

func freePieces(pieces []piece) {
	for i := range pieces {
		offheap.Sequential.Free(pieces[i].data)
		pieces[i].data, pieces[i].blocks = nil, nil
	}
}

// fetchPiece reads a segment's index, and then only the blocks of the piece's key groups.
func (b *Backend) fetchPiece(ctx context.Context, p *piece) error {
	source := &rangeReader{ctx: ctx, backend: b, object: p.object}
	index, err := segment.ReadIndex(source, p.object)
	if err != nil {
		return err
	}
	owned := index.Within(p.groups)
	offset, size := owned.Span()
	p.data = offheap.Sequential.Alloc(int(size))
	offheap.Populate(p.data)
	fromHead := copy(p.data, source.head[min(offset, int64(len(source.head))):])
	if err := source.fetch(offset+int64(fromHead), p.data[fromHead:]); err != nil {
		return err
	}
	if p.blocks, err = owned.Blocks(p.object.Name, p.data); err != nil || len(owned) < len(index) || len(index) == 0 {
		return err
	}
	// With all of it in hand, a sound segment under the wrong name shows too.
	hash := xxh3.New()
	_, _ = hash.Write(source.head[:offset]) // a hash never fails
	_, _ = hash.Write(p.data)
	if hash.Sum64() != p.object.Checksum {
		return &ref.DamageError{Object: p.object.Name, Err: errors.New("checksum mismatch")}
	}
	return nil
}

// rangeReader reads the start of an object in few requests, and keeps what it fetched.
type rangeReader struct {
	ctx     context.Context
	backend *Backend
	object  ref.Object
	head    []byte
	read    int
}

func (r *rangeReader) Read(p []byte) (int, error) {
	have := len(r.head)
	if want := int(min(r.object.Size, int64(max(headSize, r.read+len(p))))); want > have {
		r.head = append(r.head, make([]byte, want-have)...)
		if err := r.fetch(int64(have), r.head[have:]); err != nil {
			return 0, err
		}
	}
	n, err := bytes.NewReader(r.head[r.read:]).Read(p)
	r.read += n
	return n, err
}

func (r *rangeReader) fetch(offset int64, buffer []byte) error {
	if len(buffer) == 0 {
		return nil
	}
	stream, err := objects.OpenRange(r.ctx, r.backend.config.Storage, r.object, offset, int64(len(buffer)))
	if err != nil {
		return err
	}
	return errors.Join(segment.ReadFull(stream, r.object.Name, buffer), stream.Close())
}
