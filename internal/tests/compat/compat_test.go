package compat

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zeebo/xxh3"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/internal/tool/jsonl"
	"github.com/cairn-state/cairn/internal/tool/verify"
	"github.com/cairn-state/cairn/internal/tool/workcopy"
	"github.com/cairn-state/cairn/offline"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

var add = flag.String("add", "", "write the fixtures of this release to a new directory of that `name` under testdata")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T { return specimen.Must(value, err) }

// writeFixtures writes what the present code stores.
func writeFixtures(t *testing.T, root string) {
	specimen.Do(os.Mkdir(root, 0o755))
	at := func(name string) storage.Storage { return must(storage.NewDir(filepath.Join(root, name))) }
	job := specimen.Write(t, at("checkpoint"), lsm.New())
	job.Savepoint(at("native"), false)
	job.Savepoint(at("canonical"), true)
	job.Close()
	specimen.Write(t, storage.NewMemory(), memory.New()).Savepoint(at("native-memory"), false)
	export(t, at("checkpoint"), filepath.Join(root, "export.jsonl"))
	writeUneven(t, root)
}

func export(t *testing.T, store storage.Storage, path string) {
	loaded, _, err := workcopy.Load(t.Context(), store, workcopy.Selection{}, workcopy.Scratch{WorkDir: t.TempDir()})
	var exported bytes.Buffer
	specimen.Do(err, jsonl.Export(t.Context(), &exported, loaded, nil), loaded.Close())
	specimen.Do(os.WriteFile(path, exported.Bytes(), 0o644))
}

// imported returns the savepoint that an export gives.
func imported(t *testing.T, path string) storage.Storage {
	lines, saved := bytes.NewReader(must(os.ReadFile(path))), storage.NewMemory()
	loaded := must(jsonl.Import(t.Context(), lines, jsonl.Options{Scratch: workcopy.Scratch{WorkDir: t.TempDir()}}))
	defer loaded.Close()
	must(loaded.Save(t.Context(), saved))
	return saved
}

// objects is the content of a location, by name.
type objects map[string][]byte

func read(dir string) objects {
	all, root := objects{}, os.DirFS(dir)
	specimen.Do(fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			all[name], err = fs.ReadFile(root, name)
		}
		return err
	}))
	return all
}

// store returns a copy, since opening a location writes to it.
func (o objects) store(t *testing.T) storage.Storage {
	store := storage.NewMemory()
	for name, data := range o {
		specimen.Do(store.Create(t.Context(), name, bytes.NewReader(data), int64(len(data))))
	}
	return store
}

func TestWhatEveryReleaseWroteRestores(t *testing.T) {
	if *add != "" {
		writeFixtures(t, filepath.Join("testdata", *add))
	}
	releases := must(filepath.Glob(filepath.Join("testdata", "v*")))
	if len(releases) == 0 {
		t.Fatal("there are no fixtures")
	}
	present := filepath.Join(t.TempDir(), "present")
	writeFixtures(t, present)

	for _, root := range append(releases, present) {
		t.Run(filepath.Base(root), func(t *testing.T) {
			at := func(name string) storage.Storage {
				store := read(filepath.Join(root, name)).store(t)
				specimen.Do(must(verify.Check(t.Context(), store, verify.Options{Contents: true, Idle: true})).Err())
				return store
			}
			for _, parallelism := range []int{2, 3} {
				specimen.Open(t, cairn.Options{Storage: at("checkpoint")}, specimen.Operator, parallelism).Check()
			}
			specimen.CheckSavepoint(t, at("native"), lsm.New(), 1)
			specimen.CheckSavepoint(t, at("native-memory"), memory.New(), 3)
			specimen.CheckSavepoint(t, at("canonical"), lsm.New(), 3)
			specimen.CheckSavepoint(t, at("canonical"), memory.New(), 1)
			checkAgainstTheFormatsPage(t, root)
			specimen.CheckSavepoint(t, imported(t, filepath.Join(root, "export.jsonl")), memory.New(), 2)
			if filepath.Base(root) != "v1" {
				checkUneven(t, root, at)
			}
		})
	}
}

// newer returns data as a later release might write it: with a later version, and sound checksums.
func newer(data []byte) []byte {
	data = bytes.Clone(data)
	binary.BigEndian.PutUint16(data[8:], 99)
	if string(data[:8]) == "CAIRNSEG" {
		binary.BigEndian.PutUint32(data[14:], uint32(xxh3.Hash(data[:14])))
	} else {
		binary.BigEndian.PutUint64(data[len(data)-8:], xxh3.Hash(data[:len(data)-8]))
	}
	return data
}

// upgrade gives everything with that magic number a later version, and keeps the manifest true to it.
func (o objects) upgrade(t *testing.T, magic string) {
	replace := func(object *ref.Object) {
		if bytes.HasPrefix(o[object.Name], []byte(magic)) {
			o[object.Name] = newer(o[object.Name])
			object.Checksum = xxh3.Hash(o[object.Name])
		}
	}
	change := func(manifest *manifests.Manifest) {
		operator := &manifest.Operators[0]
		if bytes.HasPrefix(operator.Catalog, []byte(magic)) {
			operator.Catalog = newer(operator.Catalog)
		}
		for _, task := range operator.Tasks {
			if task.Spilled != nil {
				replace(task.Spilled)
			}
			part := task.Parts[0]
			for i := range part.Log {
				replace(&part.Log[i].Object)
			}
			for i := 0; part.Base != nil && i < len(part.Base.Files); i++ {
				replace(&part.Base.Files[i].Object)
			}
		}
	}
	name := checkpoint.SavepointManifest
	if o[name] != nil {
		manifest := sealed.Open(must(savepoint.Read(t.Context(), o.store(t))))
		change(manifest)
		o[name] = must(wire.Format[manifests.Manifest]{Magic: "CAIRNSAV", Version: 1}.Encode(manifest))
	} else {
		head := must(heads.Read(t.Context(), o.store(t)))
		change(head.Latest())
		name = head.Name()
		o[name] = must(wire.Format[heads.Head]{Magic: "CAIRNHED", Version: 1}.Encode(head))
	}
	replace(&ref.Object{Name: name})
}

func TestANewerFormatIsRefusedClearly(t *testing.T) {
	for fixture, magics := range map[string][]string{
		"checkpoint":    {"CAIRNHED", "CAIRNCAT", "CAIRNOPS", "CAIRNSEG"},
		"native":        {"CAIRNSAV", "CAIRNCAT"},
		"native-memory": {"CAIRNMEM"},
		"canonical":     {"CAIRNSAV", "CAIRNOPS", "CAIRNSEG"},
	} {
		for _, magic := range magics {
			t.Run(fixture+" "+magic, func(t *testing.T) {
				stored := read(filepath.Join("testdata", "v1", fixture))
				stored.upgrade(t, magic)
				refusals := map[string]error{"a job": restore(t, stored.store(t), fixture)}
				_, refusals["a reader"] = offline.OpenReader(t.Context(), stored.store(t), offline.ReaderOptions{WorkDir: t.TempDir()})
				if magic != "CAIRNMEM" { // only a delegate looks inside its own files
					_, refusals["verify"] = verify.Check(t.Context(), stored.store(t), verify.Options{Contents: true})
				}
				for who, err := range refusals {
					_, damaged := errors.AsType[*cairn.DamageError](err)
					if !errors.Is(err, cairn.ErrNewerFormat) || damaged || !strings.Contains(err.Error(), "version 99") || !strings.Contains(err.Error(), "upgrade Cairn") {
						t.Errorf("%s gives %v", who, err)
					}
				}
			})
		}
	}
}

func restore(t *testing.T, store storage.Storage, fixture string) error {
	delegates := map[string]statebackend.Provider{"native-memory": memory.New()}
	options := cairn.Options{Storage: store, WorkDir: t.TempDir(), Delegate: delegates[fixture]}
	if fixture != "checkpoint" {
		options.Storage, options.Start.Savepoint = storage.NewMemory(), store
	}
	job, err := cairn.OpenJob(t.Context(), options, cairn.JobOptions{Operators: []cairn.Operator{{Name: specimen.Operator, Parallelism: 1, Source: true}}})
	if err != nil {
		return err
	}
	defer job.Close()
	task, err := job.OpenTask(t.Context(), cairn.TaskID{Operator: specimen.Operator})
	if err != nil {
		return err
	}
	return task.Close()
}
