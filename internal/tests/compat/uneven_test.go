package compat

import (
	"bytes"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/internal/testkit/wiretest"
	"github.com/cairn-state/cairn/internal/tool/verify"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func writeUneven(t *testing.T, root string) {
	location := must(storage.NewDir(filepath.Join(root, "uneven")))
	job := specimen.WriteUneven(t, location)
	job.Savepoint(must(storage.NewDir(filepath.Join(root, "uneven-canonical"))), true)
	job.Close()
	export(t, location, filepath.Join(root, "uneven.jsonl"))
}

func checkUneven(t *testing.T, root string, at func(name string) storage.Storage) {
	head := must(heads.Read(t.Context(), at("uneven")))
	for _, task := range head.Latest().Operators[0].Tasks {
		cohorts, shards := task.Unkeyed.Cohorts, task.Unkeyed.Lists[0]
		if len(head.Checkpoints) != 2 || len(cohorts) != 2 || *cohorts[0].Watermark == *cohorts[1].Watermark || shards.Inherited != 4 {
			t.Fatalf("the fixture lacks what it is for: %d checkpoints, and %+v", len(head.Checkpoints), task.Unkeyed)
		}
	}
	for _, parallelism := range []int{1, 2, 3} {
		specimen.CheckUneven(t, cairn.Options{Storage: at("uneven")}, parallelism, "latest")
	}
	specimen.CheckUneven(t, cairn.Options{Storage: at("uneven"), Start: cairn.Start{Checkpoint: &head.Checkpoints[0].ID}}, 1, "shelved")
	for _, saved := range []storage.Storage{at("uneven-canonical"), imported(t, filepath.Join(root, "uneven.jsonl"))} {
		specimen.CheckUneven(t, cairn.Options{Start: cairn.Start{Savepoint: saved}, Delegate: memory.New()}, 3, "latest")
	}
}

// The first release had neither shelved manifests nor marks, so these come from the present code.
func TestANewerShelfOrMarkIsRefusedClearly(t *testing.T) {
	root := t.TempDir()
	writeUneven(t, root)
	for _, magic := range []string{"CAIRNCHK", "CAIRNMRK"} {
		stored := read(filepath.Join(root, "uneven"))
		for name, data := range stored {
			if bytes.HasPrefix(data, []byte(magic)) {
				stored[name] = wiretest.Newer(data)
			}
		}
		_, err := verify.Check(t.Context(), stored.store(t), verify.Options{})
		if _, damaged := errors.AsType[*cairn.DamageError](err); damaged || !errors.Is(err, cairn.ErrNewerFormat) || !strings.Contains(err.Error(), magic) {
			t.Errorf("a newer %s gives %v", magic, err)
		}
	}
}
