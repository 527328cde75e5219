package storage_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/storage"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t testing.TB, store storage.Storage, name, data string) error {
	return store.Create(t.Context(), name, strings.NewReader(data), int64(len(data)))
}

// wantRefusal requires an error that gives its cause, and says nothing about an object's existence.
func wantRefusal(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) || errors.Is(err, storage.ErrExists) || errors.Is(err, storage.ErrNotFound) {
		t.Errorf("got %v, want a refusal with %q", err, cause)
	}
}

func wantAllRefused(t *testing.T, store storage.Storage, name, cause string) {
	t.Helper()
	wantRefusal(t, create(t, store, name, "x"), cause)
	_, err := store.Read(t.Context(), name, 0, storage.ToEnd)
	wantRefusal(t, err, cause)
	_, err = store.List(t.Context(), name)
	wantRefusal(t, err, cause)
	wantRefusal(t, store.Delete(t.Context(), name), cause)
}

func glob(t *testing.T, elements ...string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(elements...))
	must(t, err)
	return paths
}

func TestDirIsMadeOnlyByCreate(t *testing.T) {
	parent := t.TempDir()
	t.Chdir(parent)
	dir := newDir(t, "state")
	if !filepath.IsAbs(dir.Location()) {
		t.Errorf("Location = %q, want an absolute path", dir.Location())
	}
	_, err := dir.List(t.Context(), "")
	must(t, errors.Join(err, dir.Delete(t.Context(), "a")))
	if made := glob(t, parent, "*"); len(made) > 0 {
		t.Errorf("made %q", made)
	}
	t.Chdir(t.TempDir())
	must(t, create(t, dir, "a", "x"))
	if made := glob(t, parent, "state", "*"); len(made) != 1 {
		t.Errorf("made %q, want the object alone", made)
	}
}

func TestDirRefusesWhatIsNoDirectory(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	early := newDir(t, filepath.Join(file, "state"))
	must(t, os.WriteFile(file, nil, 0o666))
	wantAllRefused(t, early, "a", file+" is a plain file")

	used := newDir(t, t.TempDir())
	must(t, errors.Join(os.Remove(used.Location()), os.WriteFile(used.Location(), nil, 0o666)))
	wantAllRefused(t, used, "a", used.Location()+" is a plain file")

	for path, cause := range map[string]string{
		file:                          file + " is a plain file",
		filepath.Join(file, "a", "b"): file + " is a plain file",
		"":                            "empty",
		"s3://bucket/state":           "URL",
	} {
		_, err := storage.NewDir(path)
		wantRefusal(t, err, cause)
	}
}

func TestDirFailsOnceItsRootIsLost(t *testing.T) {
	for name, lose := range map[string]func(root string) error{
		"removed":   os.RemoveAll,
		"moved":     func(root string) error { return os.Rename(root, root+".old") },
		"made anew": func(root string) error { return errors.Join(os.RemoveAll(root), os.Mkdir(root, 0o777)) },
	} {
		t.Run(name, func(t *testing.T) {
			root := filepath.Join(t.TempDir(), "state")
			writer := newDir(t, root)
			must(t, create(t, writer, "heads/1", "x"))
			reader := newDir(t, root)
			must(t, lose(root))
			wantAllRefused(t, writer, "heads/1", "removed or replaced")
			wantAllRefused(t, reader, "heads/1", "removed or replaced")
			if made := glob(t, root, "*"); len(made) > 0 {
				t.Errorf("made %q", made)
			}
		})
	}
}

func TestDirTellsAClashFromATakenName(t *testing.T) {
	dir := newDir(t, t.TempDir())
	must(t, create(t, dir, "a/b", "x"))
	wantRefusal(t, create(t, dir, "a", "x"), "directory")
	wantRefusal(t, create(t, dir, ".cairn-tmp-1", "x"), "name")
	if err := create(t, dir, "a/b/c", "x"); err == nil || errors.Is(err, storage.ErrExists) {
		t.Errorf("Create under an object gave %v", err)
	}
}

func TestDirFollowsNoLinkOutOfItsRoot(t *testing.T) {
	root, outside := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(outside, "kept"), nil, 0o666))
	if err := os.Symlink(outside, filepath.Join(root, "link")); err != nil {
		t.Skip("no symbolic links here:", err)
	}
	dir := newDir(t, root)
	wantAllRefused(t, dir, "link/kept", "escapes")
	wantAllRefused(t, dir, "link/new", "escapes")
	if found := glob(t, outside, "*"); len(found) != 1 {
		t.Errorf("outside the root: %q", found)
	}
}

func TestDirLeavesNoEmptyDirectoriesBelowTheTop(t *testing.T) {
	dir := newDir(t, t.TempDir())
	must(t, create(t, dir, "data/1/2/table", "x"))
	must(t, dir.Delete(t.Context(), "data/1/2/table"))
	if left := glob(t, dir.Location(), "data", "*"); len(left) > 0 {
		t.Errorf("left %q", left)
	}
}

// child is this test binary, running the current test with a store at childRoot.
type child struct {
	*exec.Cmd
	in  io.Writer
	out *bufio.Scanner
}

const childRoot = "CAIRN_TEST_CHILD_ROOT"

func startChild(t *testing.T, root string) child {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childRoot+"="+root)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	must(t, errors.Join(inErr, outErr, cmd.Start()))
	t.Cleanup(func() { _ = cmd.Wait() })
	return child{cmd, in, bufio.NewScanner(out)}
}

func (c child) line() string {
	c.out.Scan()
	return c.out.Text()
}

func TestDirGivesEachNameToOneOfTwoProcesses(t *testing.T) {
	if root := os.Getenv(childRoot); root != "" {
		dir := newDir(t, root)
		for names := bufio.NewScanner(os.Stdin); names.Scan(); {
			if err := create(t, dir, names.Text(), fmt.Sprint(os.Getpid())); errors.Is(err, storage.ErrExists) {
				fmt.Println("taken")
			} else {
				fmt.Println(err)
			}
		}
		return
	}
	root := filepath.Join(t.TempDir(), "new", "state")
	a, b := startChild(t, root), startChild(t, root)
	for round := range 500 {
		name := fmt.Sprintf("heads/%d/%d", round/10, round)
		fmt.Fprintln(a.in, name)
		fmt.Fprintln(b.in, name)
		outcome := a.line() + " " + b.line()
		winner, ok := map[string]child{"<nil> taken": a, "taken <nil>": b}[outcome]
		if !ok {
			t.Fatalf("%s: %s, want one winner", name, outcome)
		}
		if got, err := os.ReadFile(filepath.Join(root, name)); string(got) != fmt.Sprint(winner.Process.Pid) {
			t.Fatalf("%s holds %q (%v), not the winner's data", name, got, err)
		}
	}
}

// interrupted is data that calls a function before each read.
type interrupted struct {
	io.ReaderAt
	before func()
}

func (i interrupted) ReadAt(p []byte, offset int64) (int, error) {
	i.before()
	return i.ReaderAt.ReadAt(p, offset)
}

func TestDirSweepsATemporaryOnlyOnceItsWriterIsDead(t *testing.T) {
	if root := os.Getenv(childRoot); root != "" {
		must(t, newDir(t, root).Create(t.Context(), "slow", interrupted{strings.NewReader("x"), func() {
			fmt.Println("writing")
			_, _ = io.Copy(io.Discard, os.Stdin)
		}}, 1))
		return
	}
	root := t.TempDir()
	writer := startChild(t, root)
	if line := writer.line(); line != "writing" {
		t.Fatal(line)
	}
	dir := newDir(t, root)
	must(t, create(t, dir, "first", "x"))
	if entries, err := dir.List(t.Context(), ""); len(entries) != 1 || len(glob(t, root, ".*")) != 1 {
		t.Fatalf("List = %v, %v beside %q, want one object and the live temporary", entries, err, glob(t, root, ".*"))
	}
	must(t, writer.Process.Kill())
	_ = writer.Wait()
	for i := 0; len(glob(t, root, ".*")) > 0; i++ {
		if i > 300 {
			t.Fatal("the dead writer's temporary stays")
		}
		must(t, create(t, dir, fmt.Sprint("later/", i), ""))
	}
}

func TestDirWritesAgainIfItsTemporaryVanishes(t *testing.T) {
	dir := newDir(t, t.TempDir())
	reads := 0
	must(t, dir.Create(t.Context(), "a", interrupted{strings.NewReader("x"), func() {
		if reads++; reads == 1 {
			if err := os.Remove(glob(t, dir.Location(), ".*")[0]); err != nil {
				t.Skip("an open file cannot be removed here:", err)
			}
		}
	}}, 1))
	if got, err := os.ReadFile(filepath.Join(dir.Location(), "a")); string(got) != "x" {
		t.Errorf("stored %q, %v", got, err)
	}
}

func BenchmarkDirCreate(b *testing.B) {
	for _, prefix := range []string{"heads/", "data/1/2/"} {
		b.Run(fmt.Sprint("depth=", strings.Count(prefix, "/")), func(b *testing.B) {
			dir, data := newDir(b, b.TempDir()), bytes.NewReader(make([]byte, 4096))
			for i := 0; b.Loop(); i++ {
				must(b, dir.Create(b.Context(), fmt.Sprint(prefix, i), data, data.Size()))
			}
		})
	}
}
