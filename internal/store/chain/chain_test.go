package chain

import (
	"context"
	"math/rand/v2"
	"testing"

	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/storage"
)

// A record here is nothing but the link to its predecessor.
var testFormat = wire.Format[Link]{Magic: "TESTLINK", Version: 1}

func chainIn(store storage.Storage) Chain {
	return Chain{Store: store, Follows: func(_ uint64, record []byte) (link Link, err error) {
		err = testFormat.Decode(record, &link)
		return link, err
	}}
}

type owner struct {
	Chain
	newest Link
	floor  uint64
}

func (o *owner) commit(t *testing.T) {
	record, err := testFormat.Encode(&o.newest)
	if err == nil {
		_, err = o.Append(t.Context(), o.newest, record)
	}
	if o.newest = LinkTo(o.newest.Number+1, record); err == nil {
		o.floor, err = o.Trim(t.Context(), o.floor, o.newest.Number)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAReaderWhoseListingsAreEmptyKeepsUpWithAnOwner(t *testing.T) {
	store, random := storage.NewMemory(), rand.New(rand.NewPCG(1, 2))
	owner, racing := &owner{Chain: chainIn(store)}, faultstore.New(store)
	racing.SetHook(func(_ context.Context, call faultstore.Call) error {
		for random.IntN(4) == 0 {
			owner.commit(t)
		}
		if call.Op == faultstore.List {
			return nil
		}
		return call.Do()
	})
	for owner.commit(t); owner.newest.Number < 10_000; owner.commit(t) {
		before := owner.newest.Number
		found, err := chainIn(racing).Newest(t.Context(), 0)
		if err != nil || found.Number < before {
			t.Fatalf("found record %d, with the error %v, when there was %d", found.Number, err, before)
		}
		if newest, err := owner.IsNewest(t.Context(), found.Link); err != nil || newest != (found.Link == owner.newest) {
			t.Fatalf("record %d of %d is the newest: %t, with the error %v", found.Number, owner.newest.Number, newest, err)
		}
		// There are two records, and at most two marks for each bit of their number.
		if entries, _ := store.List(t.Context(), ""); len(entries) > 20 {
			t.Fatalf("at record %d the location has %v", owner.newest.Number, entries)
		}
	}
}
