package integration

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"go.uber.org/atomic"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/testkit/faultstore"
	"github.com/cairn-state/cairn/internal/testkit/vfsdir"
	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/storage"
)

func TestOpenSaysWhyALocationIsUnusable(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	ok(t, os.WriteFile(file, nil, 0o600))
	_, err := cairn.Open(t.Context(), cairn.Options{Location: filepath.Join(file, "state")})
	says(t, err, file, "not a directory")

	readOnly := newSite(t)
	readOnly.SetHook(func(_ context.Context, call faultstore.Call) error {
		if call.Op == faultstore.Create {
			return syscall.EROFS
		}
		return call.Do()
	})
	says(t, readOnly.openErr(), readOnly.Location(), "read-only")
}

func TestOpenRefusesBadOptions(t *testing.T) {
	for want, change := range map[string]func(*cairn.Options){
		"exactly one of":       func(o *cairn.Options) { o.Storage = nil },
		"number of key groups": func(o *cairn.Options) { o.KeyGroups = 1 << 20 },
		"checkpoint policy":    func(o *cairn.Options) { o.Checkpoints.Retain = -1 },
		"materialization":      func(o *cairn.Options) { o.Materialize.Every = -1 },
		"timeout":              func(o *cairn.Options) { o.StorageTimeout = -1 },
		"NewResources":         func(o *cairn.Options) { o.Resources = &cairn.Resources{} },
		"only one of":          func(o *cairn.Options) { o.Start = cairn.Start{Empty: true, Savepoint: storage.NewMemory()} },
	} {
		s := newSite(t)
		change(&s.options)
		says(t, s.openErr(), want)
		equal(t, "objects written", len(names(t, s, "")), 0)
	}
}

func TestDamageIsAnErrorThatNamesTheObject(t *testing.T) {
	s := onPebble(t)
	s.options.Checkpoints.Retain = 4
	store := s.open()
	older := store.commit("a=1").ID
	store.commitBase("a=2")
	store.commit("a=3")
	ok(t, store.Close())

	victims := []string{s.head().Name()}
	for object := range s.head().Latest().Objects() {
		if object.Size > 0 {
			victims = append(victims, object.Name)
		}
	}
	for _, name := range victims {
		for _, flip := range []bool{true, false} {
			damaged := s.crashed()
			damaged.options.WorkDir = t.TempDir()
			if flip {
				damaged.flipBit(name)
			} else {
				ok(t, damaged.Delete(t.Context(), name))
			}
			if got := as[*cairn.DamageError](t, damaged.openErr()).Object; got == "" || !strings.HasPrefix(name, got) {
				t.Fatalf("the error names %s, want %s", got, name)
			}
			// Falling back is explicit.
			if damaged.options.Start.Checkpoint = &older; name != victims[0] {
				damaged.open().want("a=1")
				continue
			}
			damaged.options.Start = cairn.Start{Empty: true}
			_ = as[*cairn.DamageError](t, damaged.openErr())
			damaged.options.Start.DiscardDamaged = true
			damaged.wantRestored()
		}
	}
}

func TestAnUnreadableHeadIsNotTakenForDamageOrForAbsence(t *testing.T) {
	s := newSite(t)
	s.open().commit("a=1")
	s.options.Start = cairn.Start{Empty: true, DiscardDamaged: true}
	for _, op := range []faultstore.Op{faultstore.List, faultstore.Read} {
		rival := s.rival()
		rival.Fail(op, checkpoint.HeadPrefix)
		is(t, rival.openErr(), faultstore.ErrInjected)
	}
}

func localTables(t *testing.T, workDir, within string) (paths []string) {
	t.Helper()
	ok(t, filepath.WalkDir(workDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(filepath.ToSlash(path), within) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func corrupt(t *testing.T, paths []string) {
	t.Helper()
	for _, path := range paths {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		ok(t, err)
		_, err = file.WriteAt([]byte("rot"), 100)
		ok(t, errors.Join(err, file.Close()))
	}
}

func TestLocalWritesAfterTheLastCheckpointAreAbsentAfterRestore(t *testing.T) {
	s := onPebble(t)
	store := s.open()
	store.commitBase("a=1")
	s.Fail(faultstore.Create, checkpoint.HeadPrefix)
	failed(t, store.begin("a=2", "b=2"), checkpoint.CommitFailed)
	ok(t, store.Materialize(t.Context())) // they are in local tables now

	crashed := s.rival()
	for { // Pebble may remove a file during the copy
		crashed.options.WorkDir = t.TempDir()
		if err := os.CopyFS(crashed.options.WorkDir, os.DirFS(s.options.WorkDir)); !errors.Is(err, fs.ErrNotExist) {
			ok(t, err)
			break
		}
	}
	ok(t, store.Close())
	crashed.wantRestored("a=1")
}

func TestARestartOnTheSameDiskDownloadsOnlyWhatIsNotIntactThere(t *testing.T) {
	s := onPebble(t)
	pairs := noise("k", 2000, 1000)
	store := s.open()
	size := store.commitBase(pairs...).Bytes
	ok(t, store.Close())
	downloaded := func() int64 {
		store := s.open()
		defer store.Close()
		store.want(pairs...)
		return store.Stats().Storage.BytesRead
	}
	if warm := downloaded(); warm > size/20 {
		t.Fatalf("a warm restore downloaded %d of %d bytes", warm, size)
	}
	corrupt(t, localTables(t, s.options.WorkDir, "/tables/"))
	if again := downloaded(); again < size/2 {
		t.Fatalf("with the local tables damaged, only %d of %d bytes were downloaded", again, size)
	}
}

func TestACorruptLocalTableIsATypedErrorAndTheCheckpointRestores(t *testing.T) {
	s := onPebble(t)
	pairs := noise("k", 2000, 1000)
	store := s.open()
	store.commitBase(pairs...)
	ok(t, store.Close())

	store = s.open()
	corrupt(t, localTables(t, s.options.WorkDir, ".sst"))
	var readErr error
	for _, readErr = range store.values.All() {
	}
	says(t, as[*cairn.DamageError](t, readErr), ".sst")
	_ = store.Close()
	s.wantRestored(pairs...)
}

func TestAFullLocalDiskIsATypedErrorAndTheLastCheckpointRestores(t *testing.T) {
	var full atomic.Bool
	s := onPebble(t)
	s.options.Delegate = vfsdir.LSM(errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if full.Load() && (op.Kind == errorfs.OpCreate || op.Kind == errorfs.OpFileWrite) {
			return syscall.ENOSPC
		}
		return nil
	})))
	store := s.open()
	store.commit("a=1")
	full.Store(true)
	var err error
	for i := 0; err == nil && i < 10_000; i++ {
		err = store.values.Set(fmt.Sprint(i), strings.Repeat("x", 64<<10))
	}
	is(t, err, cairn.ErrBroken)
	is(t, err, syscall.ENOSPC)
	_, err = store.Checkpoint(t.Context())
	is(t, err, syscall.ENOSPC)
	_ = store.Close()

	full.Store(false)
	s.wantRestored("a=1")
}

func TestAFullLocationIsATypedErrorAndTheLastCheckpointRestores(t *testing.T) {
	s := newSite(t)
	store := s.open()
	store.commit("a=1")
	s.SetHook(func(_ context.Context, call faultstore.Call) error {
		if call.Op == faultstore.Create {
			return syscall.ENOSPC
		}
		return call.Do()
	})
	is(t, failureOf(t, store.begin("a=2"), checkpoint.UploadFailed), syscall.ENOSPC)
	is(t, store.Health(), syscall.ENOSPC)
	ok(t, store.Close())
	s.rival().wantRestored("a=1")
}

func TestKeysAndValuesUpToTheLimitsSurviveARestore(t *testing.T) {
	s := onPebble(t)
	store := s.open()
	key, value := strings.Repeat("k", 64<<10), strings.Repeat("v", 64<<20+1)
	is(t, store.values.Set(key+"k", ""), cairn.ErrTooLarge)
	is(t, store.values.Set("k", value), cairn.ErrTooLarge)
	value = value[:largestValue]
	store.commitBase(key + "=" + value)
	ok(t, store.Close())
	s.wantRestored(key + "=" + value)
}

const ownerVariable = "CAIRN_TEST_OWNER"

func TestASecondProcessFencesTheFirst(t *testing.T) {
	open := func(dir string) *kv {
		store, err := cairn.Open(t.Context(), cairn.Options{Location: filepath.Join(dir, "state"), WorkDir: filepath.Join(dir, "work")})
		ok(t, err)
		return newKV(t, store)
	}
	if dir := os.Getenv(ownerVariable); dir != "" {
		store := open(dir)
		store.commit("a=1")
		fmt.Println("open")
		_, _ = bufio.NewReader(os.Stdin).ReadString('\n')
		is(t, failureOf(t, store.begin("a=stale"), checkpoint.CommitFailed), cairn.ErrFenced)
		return
	}

	dir := t.TempDir()
	first := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	first.Env = append(os.Environ(), ownerVariable+"="+dir)
	resume, err := first.StdinPipe()
	ok(t, err)
	output, err := first.StdoutPipe()
	ok(t, err)
	ok(t, first.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	equal(t, "the first process says", line, "open\n")

	second := open(dir)
	second.want("a=1")
	equal(t, "task", second.Info().Task, ref.TaskID{Operator: "main"})
	ok(t, errors.Join(resume.Close(), first.Wait()))
	second.commit("b=1")
	ok(t, second.Close())
	open(dir).want("a=1", "b=1")
}
