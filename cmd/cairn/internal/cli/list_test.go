package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/statebackend/memory"
)

func TestTheCommandsReachTheCheckpointsBehindADamagedHead(t *testing.T) {
	path := newPath(t)
	store := must(cairn.Open(t.Context(), cairn.Options{Location: path, Delegate: memory.New(), Checkpoints: cairn.CheckpointPolicy{Retain: 3}}))
	for range 4 {
		must(must(store.Checkpoint(t.Context())).Wait(t.Context()))
	}
	head := must(checkpoint.ReadHead(t.Context(), dir(path))).Name()
	specimen.Do(store.Close(), os.Truncate(filepath.Join(path, head), 20))

	found := runJSON[listing](t, exitDamage, "list", path)
	if len(found.Checkpoints) != 2 || found.Checkpoints[1].ID != 3 || found.Latest != nil || len(found.Damaged) != 1 || found.Damaged[0].Name != head {
		t.Fatalf("list finds %+v", found)
	}
	if checked := runJSON[verdict](t, exitDamage, "verify", path).Checked; len(checked) != 2 {
		t.Fatalf("verify checks %v", checked)
	}
	run(t, 0, "savepoint", path, newPath(t), "--checkpoint", "3")
}
