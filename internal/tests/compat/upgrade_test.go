package compat

import (
	"errors"
	"io"
	"path/filepath"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/storage"
)

// A process of the first release takes the highest listed head for the newest. An owner gives up if that
// is above its own, and an opener if it is of a later version. Its listings may miss whatever changes meanwhile.
func TestTheFirstReleaseIsShutOutByAHeadThatNoListingMisses(t *testing.T) {
	store := read(filepath.Join("testdata", "v1", "checkpoint")).store(t)
	highest := func() storage.Entry {
		entries := must(store.List(t.Context(), checkpoint.HeadPrefix))
		return entries[len(entries)-1]
	}
	released := highest()
	if _, err := cairn.Open(t.Context(), cairn.Options{Storage: store}); !errors.Is(err, cairn.ErrIncompatible) || highest() != released {
		t.Fatalf("options that do not fit give %v, and leave %v", err, highest())
	}

	specimen.Open(t, cairn.Options{Storage: store}, specimen.Operator, 2).Close()
	barrier := highest()
	for range 3 {
		job := specimen.Open(t, cairn.Options{Storage: store}, specimen.Operator, 2)
		job.Check()
		job.Close()
	}
	if highest() != barrier || barrier.Name <= must(checkpoint.ReadHead(t.Context(), store)).Name() {
		t.Fatalf("the highest head was %v, and is %v", barrier, highest())
	}
	reader := must(store.Read(t.Context(), barrier.Name, 0, storage.ToEnd))
	defer reader.Close()
	if err := (wire.Format[struct{}]{Magic: "CAIRNHED", Version: 1}).Decode(must(io.ReadAll(reader)), new(struct{})); !errors.Is(err, cairn.ErrNewerFormat) {
		t.Fatalf("the first release would read it with %v", err)
	}
}
