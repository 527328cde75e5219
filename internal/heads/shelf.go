package heads

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/store/objects"
	"github.com/cairn-state/cairn/storage"
)

const (
	// ShelfPrefix begins the name of every shelved manifest.
	ShelfPrefix = "checkpoints/"
	// requestsAtOnce bounds the reads or writes of manifests in flight.
	requestsAtOnce = 16
	// maxShelved is far more than any job can retain, since it holds all their manifests in memory.
	maxShelved = 1 << 24
)

var shelvedFormat = wire.Format[manifests.Manifest]{Magic: "CAIRNCHK", Version: 1}

// Shelf holds the manifests of the retained checkpoints but the last, each in an object
// of its own. So a commit writes two at most, and a damaged one takes no other with it.
//
// A checkpoint is shelved only once it has been committed, at the next serial number.
// Whoever writes a name, however late, therefore writes the same manifest.
type Shelf struct {
	// Since is the number of the head that began the shelf, and Token that of its owner.
	Since uint64 `cbor:"1,keyasint"`
	Token string `cbor:"2,keyasint"`
	// The serial numbers in [First, End) are retained. End is that of the checkpoint in the head.
	First uint64 `cbor:"3,keyasint"`
	End   uint64 `cbor:"4,keyasint"`

	// stored is the serial number below which nothing needs to be written.
	stored uint64
}

func (s *Shelf) hold(first uint64, checkpoints []*manifests.Manifest) {
	s.First, s.End = first, first+uint64(max(0, len(checkpoints)-1))
}

// HasWholeShelf reports whether the head has a shelf, and every checkpoint on it.
func (h *Head) HasWholeShelf() bool {
	return h.Shelf.Token != "" && h.Shelf.End-h.Shelf.First == uint64(max(0, len(h.Checkpoints)-1))
}

// Reshelve begins a new shelf, for checkpoints that are not on the present one without a gap.
func (h *Head) Reshelve() {
	h.Shelf, h.Damaged = Shelf{Since: h.Number, Token: h.Token}, nil
	h.Shelf.hold(0, h.Checkpoints)
}

func (s Shelf) validate(inRecord int) error {
	if s.End < s.First || s.End-s.First > maxShelved || s.End > s.First && inRecord != 1 || !manifests.IsPlainName(s.Name(0)) {
		return errors.New("its shelf of checkpoints is unsound")
	}
	return nil
}

// Name returns the name of the manifest with a serial number.
func (s Shelf) Name(serial uint64) string {
	return fmt.Sprintf("%s%d-%s-%d", ShelfPrefix, s.Since, s.Token, serial)
}

// parseShelved reports false for a name that is not Cairn's.
func parseShelved(name string) (shelf Shelf, serial uint64, ours bool) {
	fields := strings.Split(strings.TrimPrefix(name, ShelfPrefix), "-")
	if len(fields) != 3 || len(fields[1]) < 26 {
		return Shelf{}, 0, false
	}
	shelf.Token = fields[1]
	shelf.Since, _ = strconv.ParseUint(fields[0], 10, 64)
	serial, _ = strconv.ParseUint(fields[2], 10, 64)
	return shelf, serial, shelf.Name(serial) == name
}

// Dropped returns the names of the manifests that an earlier head of the same owner had shelved, and this one has not.
func (h *Head) Dropped(earlier *Head) (names []string) {
	for serial := earlier.Shelf.First; serial < min(earlier.Shelf.End, h.Shelf.First); serial++ {
		names = append(names, earlier.Shelf.Name(serial))
	}
	return names
}

// hasPassed reports whether name is a shelved manifest that neither this head nor any later one can need.
func (h *Head) hasPassed(name string) bool {
	shelf, serial, ours := parseShelved(name)
	if shelf.Since == h.Shelf.Since && shelf.Token == h.Shelf.Token {
		return ours && serial < h.Shelf.First
	}
	return ours && shelf.Since <= h.Number
}

// NeedsShelving reports whether a commit of the head writes more than its record.
func (h *Head) NeedsShelving() bool { return max(h.Shelf.First, h.Shelf.stored) < h.Shelf.End }

// shelve stores the manifests that the head's record leaves out, unless they are stored.
func (h *Head) shelve(ctx context.Context, store storage.Storage) error {
	var group errgroup.Group
	group.SetLimit(requestsAtOnce)
	for serial := max(h.Shelf.First, h.Shelf.stored); serial < h.Shelf.End; serial++ {
		group.Go(func() error {
			record, err := shelvedFormat.Encode(h.Checkpoints[serial-h.Shelf.First])
			if err == nil {
				err = objects.CreateRecord(ctx, store, h.Shelf.Name(serial), record)
			}
			if errors.Is(err, storage.ErrExists) {
				return nil
			}
			return err
		})
	}
	return group.Wait()
}

// readShelved gives a *ref.DamageError for a manifest that is missing, too.
func readShelved(ctx context.Context, store storage.Storage, name string) (*manifests.Manifest, error) {
	record, err := objects.ReadRecord(ctx, store, name)
	if err != nil && !errors.Is(err, storage.ErrNotFound) {
		return nil, err
	}
	var manifest manifests.Manifest
	if err == nil {
		err = shelvedFormat.Decode(record, &manifest)
	}
	if err == nil {
		err = manifest.Validate()
	}
	if err != nil {
		return nil, objects.Unreadable(name, err)
	}
	return &manifest, nil
}
