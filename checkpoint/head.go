package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// HeadPrefix begins the name of every head record.
const HeadPrefix = "heads/"

// maxHeadRaces bounds how often a reader or an opener starts over because a live owner moved on.
const maxHeadRaces = 1000

var headFormat = wire.Format[Head]{Magic: "CAIRNHED", Version: 1}

// Head is a location's commit point. The record with the highest number is the truth.
type Head struct {
	Number uint64 `cbor:"1,keyasint"`
	// Epoch is the number of the record with which the owner opened the location.
	Epoch ref.Epoch `cbor:"2,keyasint"`
	// Token is random, and tells the owner its own records from a rival's.
	Token          string           `cbor:"3,keyasint"`
	Lineage        ref.Lineage      `cbor:"4,keyasint"`
	NextCheckpoint ref.CheckpointID `cbor:"5,keyasint"`
	// Checkpoints are those retained, oldest first. Some may be of earlier lineages.
	Checkpoints []*Manifest `cbor:"6,keyasint,omitempty"`
	// Origins are the starts that have been carried out here. The last began Lineage.
	Origins []Origin `cbor:"7,keyasint,omitempty"`
}

// Name returns the name of the record's object.
func (h *Head) Name() string { return headName(h.Number) }

// Latest returns the checkpoint that a restore would use, or nil if the lineage has none yet.
func (h *Head) Latest() *Manifest {
	if n := len(h.Checkpoints); n > 0 && h.Checkpoints[n-1].Lineage == h.Lineage {
		return h.Checkpoints[n-1]
	}
	return nil
}

// Find returns a retained checkpoint. For any other, the error wraps ErrExpired.
func (h *Head) Find(id ref.CheckpointID) (*Manifest, error) {
	retained := make([]ref.CheckpointID, len(h.Checkpoints))
	for i, manifest := range h.Checkpoints {
		if retained[i] = manifest.ID; manifest.ID == id {
			return manifest, nil
		}
	}
	return nil, fmt.Errorf("checkpoint %d: %w; the location has %v", id, ErrExpired, retained)
}

// with returns the head that adds a checkpoint and keeps the newest retain.
func (h Head) with(manifest *Manifest, retain int) Head {
	h.Checkpoints = append(slices.Clone(h.Checkpoints[max(0, len(h.Checkpoints)+1-retain):]), manifest)
	h.NextCheckpoint = max(h.NextCheckpoint, manifest.ID+1)
	return h
}

// ReadHead returns the newest head record without disturbing the location's owner.
// The error wraps ErrNoState if there is none.
func ReadHead(ctx context.Context, store storage.Storage) (*Head, error) {
	head, _, err := readNewestHead(ctx, store)
	return head, err
}

// readNewestHead also returns the record's number when it cannot be read.
func readNewestHead(ctx context.Context, store storage.Storage) (*Head, uint64, error) {
	for range maxHeadRaces {
		numbers, err := listHeads(ctx, store)
		if err != nil {
			return nil, 0, err
		}
		if len(numbers) == 0 {
			return nil, 0, fmt.Errorf("%s: %w", store.Location(), ErrNoState)
		}
		newest := slices.Max(numbers)
		if head, err := readHead(ctx, store, newest); !errors.Is(err, storage.ErrNotFound) {
			return head, newest, err
		}
	}
	return nil, 0, fmt.Errorf("the head records of %s vanish faster than they can be read", store.Location())
}

func headName(number uint64) string { return fmt.Sprintf("%s%020d", HeadPrefix, number) }

func listHeads(ctx context.Context, store storage.Storage) ([]uint64, error) {
	entries, err := store.List(ctx, HeadPrefix)
	if err != nil {
		return nil, fmt.Errorf("list the head records of %s: %w", store.Location(), err)
	}
	var numbers []uint64
	for _, entry := range entries {
		number, err := strconv.ParseUint(strings.TrimPrefix(entry.Name, HeadPrefix), 10, 64)
		if err == nil && headName(number) == entry.Name {
			numbers = append(numbers, number)
		}
	}
	return numbers, nil
}

func readHead(ctx context.Context, store storage.Storage, number uint64) (*Head, error) {
	record, err := readRecord(ctx, store, headName(number))
	if err != nil {
		return nil, err
	}
	head, err := decodeHead(record)
	if err == nil && head.Number != number {
		err = fmt.Errorf("it is a copy of record %d", head.Number)
	}
	if err != nil {
		return nil, unreadable(headName(number), err)
	}
	return head, nil
}

func decodeHead(record []byte) (*Head, error) {
	var head Head
	if err := headFormat.Decode(record, &head); err != nil {
		return nil, err
	}
	for _, manifest := range head.Checkpoints {
		if err := manifest.validate(); err != nil {
			return nil, err
		}
	}
	return &head, nil
}

func readRecord(ctx context.Context, store storage.Storage, name string) ([]byte, error) {
	reader, err := store.Read(ctx, name, 0, wire.MaxSize)
	if err == nil {
		defer reader.Close()
		var record []byte
		if record, err = io.ReadAll(reader); err == nil {
			return record, nil
		}
	}
	return nil, fmt.Errorf("read %s in %s: %w", name, store.Location(), err)
}

func createRecord(ctx context.Context, store storage.Storage, name string, record []byte) error {
	if err := store.Create(ctx, name, bytes.NewReader(record), int64(len(record))); err != nil {
		return fmt.Errorf("write %s in %s: %w", name, store.Location(), err)
	}
	return nil
}

// unreadable is the error for a record that does not decode. A newer format is not damage.
func unreadable(name string, cause error) error {
	if errors.Is(cause, ref.ErrNewerFormat) {
		return fmt.Errorf("%s: %w", name, cause)
	}
	return &ref.DamageError{Object: name, Err: cause}
}
