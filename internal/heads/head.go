// Package heads reads and commits a location's head records, which say who owns it and
// which checkpoints it retains. Package chain orders them; this one knows their content.
package heads

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/sentinel"
	"github.com/cairn-state/cairn/internal/store/chain"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

// Version 1 has every retained checkpoint in the record, and neither a predecessor nor a shelf.
var headFormat = wire.Format[Head]{Magic: "CAIRNHED", Version: 2}

// Head is a location's commit point. The newest record is the truth.
type Head struct {
	Number uint64 `cbor:"1,keyasint"`
	// Epoch is the number of the record with which the owner opened the location.
	Epoch ref.Epoch `cbor:"2,keyasint"`
	// Token is random, and tells the owner its own records from a rival's.
	Token          string           `cbor:"3,keyasint"`
	Lineage        ref.Lineage      `cbor:"4,keyasint"`
	NextCheckpoint ref.CheckpointID `cbor:"5,keyasint"`
	// Checkpoints are those retained, oldest first. Some may be of earlier lineages.
	// The record holds only the last, and the others are on the Shelf.
	Checkpoints []*manifests.Manifest `cbor:"6,keyasint,omitempty"`
	// Origins are the starts that have been carried out here. The last began Lineage.
	Origins []Origin   `cbor:"7,keyasint,omitempty"`
	Follows chain.Link `cbor:"8,keyasint"`
	// Try counts the owner's earlier writes to this number, so that no two are alike.
	Try   uint64 `cbor:"9,keyasint,omitempty"`
	Shelf Shelf  `cbor:"10,keyasint"`

	// Link identifies the record, once it has been read or committed.
	Link chain.Link `cbor:"-"`
	// Damaged has the records that cannot be read, whose checkpoints are lacking.
	Damaged []*ref.DamageError `cbor:"-"`
}

// Origin records a start that has been carried out. If it names no source, the start was empty.
type Origin struct {
	SavepointID       string            `cbor:"1,keyasint,omitempty"`
	SavepointLocation string            `cbor:"2,keyasint,omitempty"`
	Checkpoint        *ref.CheckpointID `cbor:"3,keyasint,omitempty"`
	Label             string            `cbor:"4,keyasint,omitempty"`
}

// Name returns the name of the record's object.
func (h *Head) Name() string { return chain.Name(h.Number) }

// Latest returns the checkpoint that a restore would use, or nil if the lineage has none yet.
func (h *Head) Latest() *manifests.Manifest {
	if n := len(h.Checkpoints); n > 0 && h.Checkpoints[n-1].Lineage == h.Lineage {
		return h.Checkpoints[n-1]
	}
	return nil
}

// Importing returns the savepoint that the lineage began from, while the location has no copy of it yet.
func (h *Head) Importing() (Origin, bool) {
	if len(h.Origins) == 0 || h.Latest() != nil {
		return Origin{}, false
	}
	origin := h.Origins[len(h.Origins)-1]
	return origin, origin.SavepointID != ""
}

// IsSalvaged reports whether the head is no record, but what is left after damage to the newest.
func (h *Head) IsSalvaged() bool { return h.Token == "" && len(h.Damaged) > 0 }

// Find returns a retained checkpoint. For any other, the error wraps ErrExpired,
// or is the damage that may be hiding it.
func (h *Head) Find(id ref.CheckpointID) (*manifests.Manifest, error) {
	if i := slices.IndexFunc(h.Checkpoints, func(m *manifests.Manifest) bool { return m.ID == id }); i >= 0 {
		return h.Checkpoints[i], nil
	}
	if len(h.Damaged) > 0 {
		return nil, fmt.Errorf("checkpoint %d is not among %v: %w", id, h.Retained(), h.Damaged[0])
	}
	return nil, fmt.Errorf("checkpoint %d: %w; the location has %v", id, sentinel.ErrExpired, h.Retained())
}

// Retained returns the IDs of the checkpoints.
func (h *Head) Retained() []ref.CheckpointID {
	ids := make([]ref.CheckpointID, len(h.Checkpoints))
	for i, manifest := range h.Checkpoints {
		ids[i] = manifest.ID
	}
	return ids
}

// With returns the head that adds a checkpoint and keeps the newest retain.
func (h Head) With(manifest *manifests.Manifest, retain int) Head {
	dropped := max(0, len(h.Checkpoints)+1-retain)
	h.Checkpoints = append(slices.Clone(h.Checkpoints[dropped:]), manifest)
	h.Shelf.hold(h.Shelf.First+uint64(dropped), h.Checkpoints)
	h.NextCheckpoint = max(h.NextCheckpoint, manifest.ID+1)
	return h
}

// Follow makes the head the record after link.
func (h *Head) Follow(link chain.Link) {
	h.Number, h.Follows, h.Try, h.Link = link.Number+1, link, 0, chain.Link{}
}

// Encode returns the record.
func (h Head) Encode() ([]byte, error) {
	h.Checkpoints = h.Checkpoints[max(0, len(h.Checkpoints)-1):]
	return headFormat.Encode(&h)
}

// Decode returns the head in the record of that number, without the checkpoints on its shelf.
func Decode(number uint64, record []byte) (*Head, error) {
	var head Head
	err := headFormat.Decode(record, &head)
	if err == nil {
		err = head.validate(number)
	}
	if err != nil {
		return nil, objects.Unreadable(chain.Name(number), err)
	}
	head.Link, head.Shelf.stored = chain.LinkTo(number, record), head.Shelf.End
	return &head, nil
}

func (h *Head) validate(number uint64) error {
	switch {
	case h.Number != number:
		return fmt.Errorf("it is a copy of record %d", h.Number)
	case !h.IsVersion1() && (h.Follows.Number != number-1 || h.Follows.Size < 0):
		return errors.New("it does not follow the record before it")
	}
	for _, manifest := range h.Checkpoints {
		if err := manifest.Validate(); err != nil {
			return err
		}
	}
	return h.Shelf.validate(len(h.Checkpoints))
}

// IsVersion1 reports whether the first release wrote the record.
func (h *Head) IsVersion1() bool { return h.Shelf == Shelf{} && h.Follows == chain.Link{} }

// Chain returns the head records of a location.
func Chain(store storage.Storage) chain.Chain { return chainOf(store, func(*Head) {}) }

// chainOf hands each head that the chain decodes to seen.
func chainOf(store storage.Storage, seen func(*Head)) chain.Chain {
	return chain.Chain{Store: store, Follows: func(number uint64, record []byte) (chain.Link, error) {
		head, err := Decode(number, record)
		if err != nil {
			return chain.Link{}, err
		}
		seen(head)
		return head.Follows, nil
	}}
}
