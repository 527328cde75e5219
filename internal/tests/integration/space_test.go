package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/state"
)

func (s *site) storedBytes() (bytes int64) {
	entries, err := s.Storage.List(s.t.Context(), "")
	ok(s.t, err)
	for _, entry := range entries {
		bytes += entry.Size
	}
	return bytes
}

// fill sets keys to values that do not compress.
func (s *kv) fill(random *rand.ChaCha8, keys, size int) {
	for key := range keys {
		ok(s.t, s.values.Set(fmt.Sprint(key), randomText(random, size)))
	}
}

func TestABaseLeavesOutDeadBytes(t *testing.T) {
	const keys, size = 2000, 500
	for name, c := range map[string]struct {
		change func(*kv, *rand.ChaCha8)
		live   int64
	}{
		"deleted": {func(store *kv, _ *rand.ChaCha8) {
			for key := range keys {
				ok(store.t, store.values.Clear(fmt.Sprint(key)))
			}
		}, 0},
		"shrunk":              {func(store *kv, random *rand.ChaCha8) { store.fill(random, keys, 1) }, keys * 20},
		"in part overwritten": {func(store *kv, random *rand.ChaCha8) { store.fill(random, keys*2/5, size) }, keys * size},
	} {
		t.Run(name, func(t *testing.T) {
			store, random := onPebble(t).open(), rand.NewChaCha8([32]byte{})
			store.fill(random, keys, size)
			store.commitBase()
			c.change(store, random)
			if bytes := store.commitBase().Bytes; bytes > c.live*6/5+20<<10 {
				t.Errorf("a checkpoint has %d bytes, for %d live", bytes, c.live)
			}
		})
	}
}

func TestNewKeysDoNotMakeABaseRewriteOldOnes(t *testing.T) {
	store, random := onPebble(t).open(), rand.NewChaCha8([32]byte{})
	store.fill(random, 2000, 500)
	store.commitBase()
	before := store.Stats().Materializer.UploadedBytes
	for key := range 600 {
		ok(t, store.values.Set(fmt.Sprint("new", key), randomText(random, 500)))
	}
	store.commitBase()
	if uploaded := store.Stats().Materializer.UploadedBytes - before; uploaded > before/2 {
		t.Errorf("%d bytes were uploaded, after %d for the first base", uploaded, before)
	}
}

func TestRisingKeysLeaveFewTables(t *testing.T) {
	s := onPebble(t)
	store, random := s.open(), rand.NewChaCha8([32]byte{})
	history, err := state.NewMap(store, "history", codec.String, codec.Int, codec.String)
	ok(t, err)
	const atRest, rounds = 1000, 60
	for i := range atRest + rounds {
		ok(t, history.Put("sensor", i, randomText(random, 500)))
		if i >= atRest {
			store.commitBase()
		}
	}
	if files := len(s.head().Latest().Operators[0].Tasks[0].Parts[0].Base.Files); files > 25 {
		t.Errorf("after %d bases the latest has %d files", rounds, files)
	}
	entries := 0
	for _, err := range history.All("sensor") {
		ok(t, err)
		entries++
	}
	equal(t, "entries", entries, atRest+rounds)
}

func TestTheScheduleOfBasesSurvivesARestart(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Materialize.Every = time.Minute
		for run := range 30 {
			store := s.open()
			store.commit(fmt.Sprint("run=", run))
			time.Sleep(10 * time.Second)
			store.commit()
			if segments := store.Stats().Changelog.LogSegments; segments > 8 {
				t.Fatalf("run %d has %d segments", run, segments)
			}
			ok(t, store.Close())
		}
	})
}

func TestRunsThatAreShorterThanAnUploadStillGetBases(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.options.Materialize.Every, s.options.Materialize.LogBytes = 1000*time.Hour, 10<<10
		s.SetHook(func(_ context.Context, call faultstore.Call) error {
			time.Sleep(10 * time.Millisecond)
			return call.Do()
		})
		random := rand.NewChaCha8([32]byte{})
		for run := range 30 {
			store := s.open()
			store.fill(random, 4, 1<<10)
			store.commit()
			if bytes := store.Stats().Changelog.LogBytes; bytes > 20<<10 {
				t.Fatalf("run %d has a log of %d bytes", run, bytes)
			}
			ok(t, store.Close())
		}
	})
}

func randomText(random *rand.ChaCha8, size int) string {
	data := make([]byte, size)
	_, _ = random.Read(data) // never fails
	return string(data)
}
