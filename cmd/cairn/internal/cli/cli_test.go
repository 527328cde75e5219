package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/spf13/cobra"
	"go.uber.org/goleak"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/checkpoint"
	"github.com/cairn-state/cairn/internal/format/manifests"
	"github.com/cairn-state/cairn/internal/format/wire"
	"github.com/cairn-state/cairn/internal/heads"
	"github.com/cairn-state/cairn/internal/sealed"
	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/internal/testkit/specimen"
	"github.com/cairn-state/cairn/savepoint"
	"github.com/cairn-state/cairn/statebackend"
	"github.com/cairn-state/cairn/statebackend/lsm"
	"github.com/cairn-state/cairn/statebackend/memory"
	"github.com/cairn-state/cairn/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T { return specimen.Must(value, err) }

type outcome struct {
	status         int
	stdout, stderr string
}

// runWith also checks that the command leaves no working files.
func runWith(t *testing.T, ctx context.Context, stdin io.Reader, args ...string) outcome {
	t.Helper()
	workDir := t.TempDir()
	if command, _, err := (&app{}).rootCommand().Find(args); err == nil && command.Flags().Lookup("work-dir") != nil {
		args = append(args, "--work-dir", workDir)
	}
	var stdout, stderr strings.Builder
	status := Run(ctx, args, stdin, &stdout, &stderr)
	if left := must(os.ReadDir(workDir)); len(left) > 0 {
		t.Errorf("cairn %q left %v in its working directory", args, left)
	}
	return outcome{status, stdout.String(), stderr.String()}
}

func run(t *testing.T, status int, args ...string) outcome {
	t.Helper()
	got := runWith(t, t.Context(), strings.NewReader(""), args...)
	if got.status != status {
		t.Fatalf("cairn %q exits with %d, not %d:\n%s%s", args, got.status, status, got.stdout, got.stderr)
	}
	return got
}

func runJSON[T any](t *testing.T, status int, args ...string) (result T) {
	t.Helper()
	specimen.Do(json.Unmarshal([]byte(run(t, status, append(args, "--json")...).stdout), &result))
	return result
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "new") }

func dir(path string) storage.Storage { return must(storage.NewDir(path)) }

func file(t *testing.T, content string) string {
	path := newPath(t)
	specimen.Do(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// contents returns the objects at a path, by name.
func contents(t *testing.T, path string) map[string]string {
	all := map[string]string{}
	for _, entry := range must(dir(path).List(t.Context(), "")) {
		all[entry.Name] = string(must(os.ReadFile(filepath.Join(path, entry.Name))))
	}
	return all
}

// writeLocation returns the directory of a job that has ended, and its checkpoint.
func writeLocation(t *testing.T) (string, *manifests.Manifest) {
	path := newPath(t)
	specimen.Write(t, dir(path), lsm.New()).Close()
	return path, must(heads.Read(t.Context(), dir(path))).Latest()
}

func TestCommandsOnOneLocation(t *testing.T) {
	location, manifest := writeLocation(t)
	before := contents(t, location)

	t.Run("list", func(t *testing.T) {
		listed := runJSON[listing](t, exitOK, "list", location)
		if c := listed.Checkpoints[0]; *listed.Latest != manifest.ID || c.Bytes != manifest.Size() || c.LogSegments != 2 || c.BaseAge == nil {
			t.Errorf("got %+v", c)
		}
		wantText(t, run(t, exitOK, "list", location).stdout, fmt.Sprint(manifest.ID, "   checkpoint"), "BASE AGE")
	})
	t.Run("inspect", func(t *testing.T) {
		entries := map[string]int64{}
		for _, s := range runJSON[checkpointFacts](t, exitOK, "inspect", location).Operators[0].States {
			entries[s.Name] = s.Entries
		}
		if got := fmt.Sprint(entries["counts"], entries["events"], entries["timeouts"], entries["rules"], entries["empty"]); got != "7 24 7 4 0" {
			t.Errorf("the counts are %s", got)
		}
		if quick := runJSON[checkpointFacts](t, exitOK, "inspect", location, "--quick").Operators[0]; quick.GroupBytes != nil || len(quick.States) != len(entries) {
			t.Errorf("got %+v", quick)
		}
	})
	t.Run("names stay text", func(t *testing.T) {
		exported := file(t, run(t, exitOK, "export", location).stdout)
		for _, args := range [][]string{{"inspect", location}, {"inspect", location, "--json"}, {"import", exported, newPath(t)}} {
			text := run(t, exitOK, args...).stdout
			if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
				t.Errorf("cairn %q prints a control character: %q", args, text)
			}
			wantText(t, text, `[31m\u009b\n"`)
		}
		wantText(t, run(t, exitFailure, "list", "no\x1b[2Jwhere").stderr, `no\u001b[2Jwhere`)
	})
	t.Run("export and import", func(t *testing.T) {
		exported, imported := newPath(t), newPath(t)
		run(t, exitOK, "export", location, "-o", exported)
		wantText(t, run(t, exitOK, "import", exported, imported).stdout, `state.NewReducing(store, "sums", codec.String, codec.Int64, reduce)`)
		specimen.CheckSavepoint(t, dir(imported), lsm.New(), 4)
		if lines := strings.Count(run(t, exitOK, "export", location, "--state", "counts").stdout, `"state":`); lines != 8 {
			t.Errorf("one state and its 7 entries take %d lines", lines)
		}
	})
	t.Run("savepoint", func(t *testing.T) {
		for _, c := range []struct {
			flags    []string
			want     string
			delegate statebackend.Provider
		}{
			{nil, "native savepoint 16", lsm.New()},
			{[]string{"--canonical"}, "canonical savepoint 16", memory.New()},
			{[]string{"--key-groups", "3"}, "canonical savepoint 3", lsm.New()},
			{[]string{"--key-groups", "500", "--checkpoint", fmt.Sprint(manifest.ID)}, "canonical savepoint 500", memory.New()},
		} {
			saved := newPath(t)
			got := runJSON[written](t, exitOK, append([]string{"savepoint", location, saved}, c.flags...)...).Savepoint
			if fmt.Sprint(got.Kind, " ", got.KeyGroups) != c.want || got.ID != manifest.ID {
				t.Errorf("%q gives %+v", c.flags, got)
			}
			wantText(t, run(t, exitOK, "verify", saved, "--restore").stdout, "read every entry", "0 damaged, 0 leaked")
			specimen.CheckSavepoint(t, dir(saved), c.delegate, 3)
		}
	})
	t.Run("rename for a standalone store", func(t *testing.T) {
		saved := newPath(t)
		run(t, exitOK, "savepoint", location, saved, "--rename", specimen.Operator+"=main")
		specimen.Open(t, cairn.Options{Start: cairn.Start{Savepoint: dir(saved)}}, "main", 1).Check()
	})
	t.Run("nothing is overwritten", func(t *testing.T) {
		precious := file(t, "precious")
		occupied := filepath.Dir(precious)
		for _, args := range [][]string{
			{"export", location, "-o", precious}, {"savepoint", location, occupied}, {"savepoint", location, location, "--canonical"},
			{"savepoint", location, precious}, {"import", file(t, counts), occupied}, {"flink", "import", fixture("v2.2-hashmap-p1-inline"), occupied},
		} {
			run(t, exitFailure, args...)
		}
		if left := contents(t, occupied); !maps.Equal(left, map[string]string{"new": "precious"}) {
			t.Errorf("the directory holds %q", left)
		}
	})
	t.Run("mistakes", func(t *testing.T) {
		for says, args := range map[string][]string{
			"not retained":          {"inspect", location, "--checkpoint", "1"},
			`only ["every kind"]`:   {"export", location, "--operator", "main"},
			`a state "cuonts"`:      {"export", location, "--state", "cuonts"},
			"--rename":              {"savepoint", location, newPath(t), "--rename", "a=b"},
			"has parallelism 2":     {"savepoint", location, newPath(t), "--key-groups", "1"},
			"from 1 to 32768":       {"savepoint", location, newPath(t), "--key-groups", "0"},
			"LOCATION and DEST":     {"savepoint", location},
			"such as 256MiB":        {"inspect", location, "--memory", "lots"},
			"no checkpoint or save": {"verify", newPath(t)},
			"cairn flink dump":      {"list", fixture("v2.2-kryo")},
			"not supported":         {"list", "gs://bucket"},
			"as cairn list shows":   {"export", location, "--checkpoint", "latest"},
			"pipe standard output":  {"export", location, "-o", "s3://bucket/lines"},
			"pipe it in":            {"import", "s3://bucket/lines", newPath(t)},
			"unknown command":       {"flink", "export"},
		} {
			got := run(t, exitFailure, args...)
			if wantText(t, got.stderr, says); got.stdout != "" {
				t.Errorf("cairn %q prints %q", args, got.stdout)
			}
		}
	})
	if !maps.Equal(before, contents(t, location)) {
		t.Error("reading changed the location")
	}
}

func TestDamageIsNamedAndLeavesNoOutput(t *testing.T) {
	location, manifest := writeLocation(t)
	specimen.Do(os.WriteFile(filepath.Join(location, "data", "1-1-999"), []byte("stray"), 0o600))
	wantText(t, run(t, exitOK, "verify", location).stdout, "leaked  data/1-1-999", "0 damaged, 1 leaked")

	tasks := manifest.Operators[0].Tasks
	missing, altered := tasks[0].Parts[0].Log[0].Object.Name, tasks[1].Parts[0].Log[0].Object.Name
	data := must(os.ReadFile(filepath.Join(location, altered)))
	data[len(data)-1] ^= 1
	specimen.Do(os.Remove(filepath.Join(location, missing)), os.Remove(filepath.Join(location, altered)))
	specimen.Do(os.WriteFile(filepath.Join(location, altered), data, 0o600))

	wantText(t, run(t, exitDamage, "verify", location).stdout, "damaged  "+missing, "damaged  "+altered, "2 damaged")
	if found := runJSON[verdict](t, exitDamage, "verify", location); len(found.Damaged) != 2 || len(found.Leaked) != 1 {
		t.Errorf("got %+v", found)
	}
	out := t.TempDir()
	for _, args := range [][]string{
		{"export", location, "-o", filepath.Join(out, "export")}, {"savepoint", location, out}, {"savepoint", location, out, "--canonical"},
	} {
		wantText(t, run(t, exitDamage, args...).stderr, "is damaged")
		if left := contents(t, out); len(left) > 0 {
			t.Fatalf("cairn %q left %q", args, slices.Collect(maps.Keys(left)))
		}
	}
}

func TestVerifyNamesAnyFileThatIsLostCutOrChanged(t *testing.T) {
	harms := map[string]func(path string, data []byte) error{
		"lost": func(path string, _ []byte) error { return os.Remove(path) },
		"cut":  func(path string, data []byte) error { return os.WriteFile(path, data[:len(data)/2], 0o600) },
		"changed": func(path string, data []byte) error {
			data[len(data)/2] ^= 1
			return os.WriteFile(path, data, 0o600)
		},
	}
	for _, kind := range []string{"checkpoint", "native", "canonical"} {
		root := newPath(t)
		specimen.Do(os.CopyFS(root, os.DirFS(released(kind))))
		for name, data := range contents(t, root) {
			for harm, do := range harms {
				if data == "" && harm != "lost" {
					continue
				}
				specimen.Do(do(filepath.Join(root, name), []byte(data)))
				// Only the head record itself knew its number.
				if found := runJSON[verdict](t, exitDamage, "verify", root).Damaged; len(found) != 1 || found[0].Name != name && (harm != "lost" || found[0].Name != checkpoint.HeadPrefix) {
					t.Errorf("%s of a %s is %s, and verify finds %v", name, kind, harm, found)
				}
				specimen.Do(os.WriteFile(filepath.Join(root, name), []byte(data), 0o600))
			}
		}
	}
}

// Users delete what is called leaked.
func TestASavepointKeptInsideALocationIsNoLeak(t *testing.T) {
	for _, kind := range []string{"checkpoint", "canonical"} {
		root := newPath(t)
		specimen.Do(os.CopyFS(root, os.DirFS(released(kind))))
		for _, inner := range []string{"backup", "data/backup", "heads/backup"} {
			specimen.Do(os.CopyFS(filepath.Join(root, inner), os.DirFS(released("canonical"))))
		}
		wantText(t, run(t, exitOK, "verify", root, "--idle").stdout, "0 damaged, 0 leaked")
	}
}

func TestNoCommandFollowsANameOutOfItsLocation(t *testing.T) {
	parent := t.TempDir()
	root := filepath.Join(parent, "savepoint")
	specimen.Do(os.CopyFS(root, os.DirFS(released("canonical"))))
	manifest := sealed.Open(must(savepoint.Read(t.Context(), dir(root))))
	// The object is whole at its new place, so only the name can be refused.
	object := &manifest.Operators[0].Tasks[0].Parts[0].Log[0].Object
	inside := filepath.Join(root, object.Name)
	specimen.Do(os.Rename(inside, filepath.Join(parent, "outside")))
	for _, object.Name = range []string{"../outside", filepath.Join(parent, "outside")} {
		record := must(wire.Format[manifests.Manifest]{Magic: "CAIRNSAV", Version: 1}.Encode(manifest))
		specimen.Do(os.WriteFile(filepath.Join(root, checkpoint.SavepointManifest), record, 0o600))
		for _, args := range [][]string{{"list", root}, {"verify", root}, {"export", root}, {"savepoint", root, newPath(t)}} {
			got := run(t, exitDamage, args...)
			wantText(t, got.stdout+got.stderr, "unsafe name")
		}
	}

	specimen.Do(os.RemoveAll(root), os.CopyFS(root, os.DirFS(released("canonical"))), os.Remove(inside))
	if err := os.Symlink(filepath.Join("..", "outside"), inside); err != nil {
		t.Skip("no symbolic links here:", err)
	}
	for _, args := range [][]string{{"verify", root}, {"export", root}, {"savepoint", root, newPath(t)}} {
		wantText(t, run(t, exitFailure, args...).stderr, "escapes")
	}
}

// released returns the directory of a fixture of the first release.
func released(kind string) string {
	return filepath.Join("../../../../internal/tests/compat/testdata/v1", kind)
}

const counts = `{"type":"state","state":"counts","kind":"value","key_codec":"string","value_codec":"string"}` + "\n"

func TestTheChartShowsSkew(t *testing.T) {
	input, saved := counts+`{"state":"counts","key":"hot","value":"`+strings.Repeat("x", 50_000)+`"}`+"\n", newPath(t)
	for key := range 200 {
		input += fmt.Sprintf(`{"state":"counts","key":"%d","value":""}`+"\n", key)
	}
	if got := runWith(t, t.Context(), strings.NewReader(input), "import", "-", saved, "--key-groups", "8"); got.status != exitOK {
		t.Fatal(got)
	}
	text, hot := run(t, exitOK, "inspect", saved).stdout, statebackend.KeyGroup([]byte("hot"), 8)
	wantText(t, text, fmt.Sprintf("The largest key group is %d, with 49 KiB: 7.7 times the mean.", hot))
	var bars []int
	for line := range strings.Lines(text) {
		if length := strings.Count(line, "█"); length > 0 {
			bars = append(bars, length)
		}
	}
	want := slices.Repeat([]int{1}, 8)
	if want[hot] = chartWidth; !slices.Equal(bars, want) {
		t.Errorf("the bars are %v, not %v", bars, want)
	}
}

func TestAnInterruptEndsAnImportThatWaitsForInput(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	stdin, typed := io.Pipe()
	defer typed.Close()
	go func() {
		must(typed.Write([]byte(counts)))
		interrupt()
	}()
	saved := newPath(t)
	if got := runWith(t, ctx, stdin, "import", "-", saved); got.status != exitFailure || !strings.Contains(got.stderr, "interrupted") || len(contents(t, saved)) > 0 {
		t.Errorf("got %+v", got)
	}
}

func TestCommandsWorkOnS3(t *testing.T) {
	place := s3test.New(t)
	place.Proxy(1).Setenv()
	first, second, local := place.URL()+"/first", place.URL()+"/second", newPath(t)
	const entry = `"state":"counts","key":"stone","value":"grey"}`
	run(t, exitOK, "import", file(t, counts+"{"+entry), first)
	run(t, exitOK, "savepoint", first, second)
	run(t, exitFailure, "savepoint", first, second)
	run(t, exitOK, "verify", second)
	run(t, exitOK, "savepoint", second, local, "--key-groups", "4")
	wantText(t, run(t, exitOK, "list", second).stdout, "canonical savepoint")
	wantText(t, run(t, exitOK, "export", local).stdout, entry)
}

// commands returns a command and all below it.
func commands(parent *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{parent}
	for _, child := range parent.Commands() {
		all = append(all, commands(child)...)
	}
	return all
}

func TestEveryCommandHasExamplesAndIsInTheManual(t *testing.T) {
	manual := string(must(os.ReadFile("../../../../docs/cli.md")))
	for _, command := range commands((&app{}).rootCommand()) {
		path := command.CommandPath()
		wantText(t, run(t, exitOK, append(strings.Fields(path)[1:], "--help")...).stdout, "Examples:\n  "+path)
		for _, flag := range append(regexp.MustCompile(`--[a-z-]+`).FindAllString(command.Flags().FlagUsages(), -1), path) {
			if !strings.Contains(manual, "`"+flag) {
				t.Errorf("docs/cli.md does not mention %s", flag)
			}
		}
	}
}

func TestProgressShowsAndClearsItself(t *testing.T) {
	var terminal strings.Builder
	shown := &progress{terminal: &terminal}
	shown.follow("verifying")(1<<20, 4<<20)
	shown.clear()
	if wantText(t, terminal.String(), "verifying  25%"); !strings.HasSuffix(terminal.String(), " \r") {
		t.Errorf("the bar is left behind: %q", terminal.String())
	}
	if newProgress(&terminal).terminal != nil {
		t.Error("progress goes to what is not a terminal")
	}
}

func TestImportDoesNotAskForCairnsOwnStatesToBeDeclared(t *testing.T) {
	file := filepath.Join(t.TempDir(), "state.jsonl")
	specimen.Do(os.WriteFile(file, []byte(`{"type":"cairn-export","version":2,"key_groups":128,"checkpoint":3,"lineage":"A"}
{"type":"state","state":"cairn.sink/out","kind":"split-list","value_codec":"cairn.sink"}
{"type":"state","state":"totals","kind":"split-list","value_codec":"struct","value_shape":"struct:Total{Cents int64}"}
{"type":"end"}`), 0o600))
	declarations := runJSON[written](t, exitOK, "import", file, t.TempDir()).Declarations
	if len(declarations) != 1 || declarations[0].Go != `state.NewSplitList(store, "totals", codec.Struct[Total]())` {
		t.Errorf("got %+v", declarations)
	}
}
