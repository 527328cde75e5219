package lsm

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-state/cairn/internal/sys/rightofway"
	"github.com/cairn-state/cairn/statebackend"
	dt "github.com/cairn-state/cairn/statebackend/internal/delegatetest"
)

func TestWritingAndUploadingTablesGiveWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := statebackend.NewBudget(16 << 20)
		s := dt.Open(t, provider{}, config{Budget: budget})
		wantHeldUp := func(what string, work func()) {
			const held = 10 * time.Millisecond
			time.Sleep(time.Second)
			start := time.Now()
			time.AfterFunc(held, rightofway.Of(budget).Claim())
			if work(); time.Since(start) < held {
				t.Errorf("%s did not wait", what)
			}
		}
		var snapshot statebackend.Snapshot
		wantHeldUp("a flush", func() {
			s.Write(dt.Puts(all, 0, 10, 10, 0)...)
			snapshot = s.Capture()
		})
		files, err := snapshot.Files(t.Context())
		must(t, err)
		wantHeldUp("an upload", func() {
			table := slices.IndexFunc(files, func(f statebackend.SnapshotFile) bool { return f.Immutable })
			reader, err := files[table].Open()
			must(t, err)
			_, err = reader.ReadAt(make([]byte, 1), 0)
			must(t, errors.Join(err, reader.Close()))
		})
	})
}
