package release

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const (
	module  = "github.com/cairn-state/cairn"
	root    = "../../.."
	apiFile = root + "/api.txt"
)

var recordAPI = flag.Bool("record-api", false, "rewrite api.txt")

// goList returns the words that go list prints, line by line.
func goList(t *testing.T, arguments ...string) (rows [][]string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, arguments...)...)
	cmd.Dir, cmd.Stderr = root, t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		if words := strings.Fields(line); len(words) > 0 {
			rows = append(rows, words)
		}
	}
	return rows
}

func publicPackages(t *testing.T) (paths []string) {
	for _, row := range goList(t, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...") {
		if !strings.Contains(row[0], "/internal/") && !strings.HasPrefix(row[0], module+"/bench") {
			paths = append(paths, row[0])
		}
	}
	return paths
}

// api.txt puts every change of the exported API before the reviewer.
func TestTheExportedAPIIsAsRecorded(t *testing.T) {
	current := exportedAPI(t)
	if *recordAPI {
		if err := os.WriteFile(apiFile, []byte(strings.Join(current, "")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	content, err := os.ReadFile(apiFile)
	if err != nil {
		t.Fatal(err)
	}
	recorded := slices.Collect(strings.Lines(strings.ReplaceAll(string(content), "\r\n", "\n")))
	for _, line := range recorded {
		if !slices.Contains(current, line) {
			t.Errorf("gone: %s", line)
		}
	}
	for _, line := range current {
		if !slices.Contains(recorded, line) {
			t.Errorf("new: %s", line)
		}
	}
	if t.Failed() {
		t.Log("if that is meant, run: go test ./internal/tests/release -record-api")
	}
}

func exportedAPI(t *testing.T) (lines []string) {
	paths, archives := publicPackages(t), map[string]string{}
	for _, row := range goList(t, append([]string{"-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...) {
		archives[row[0]] = strings.Join(row[1:], " ")
	}
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(archives[path]) })
	for _, path := range paths {
		pkg, err := loader.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				for _, feature := range features(object) {
					lines = append(lines, fmt.Sprintf("%s: %s\n", strings.TrimPrefix(path, "github.com/cairn-state/"), feature))
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// features lists what a program can rely on in one exported name.
func features(object types.Object) []string {
	qualify := func(pkg *types.Package) string {
		if pkg == object.Pkg() {
			return ""
		}
		return pkg.Name()
	}
	name, isType := object.(*types.TypeName)
	if constant, isConstant := object.(*types.Const); isConstant {
		return []string{types.ObjectString(object, qualify) + " = " + constant.Val().ExactString()}
	}
	if !isType || name.IsAlias() {
		return []string{types.ObjectString(object, qualify)}
	}

	declared := "type " + types.TypeString(object.Type(), qualify)
	var list []string
	switch underlying := object.Type().Underlying().(type) {
	case *types.Struct:
		list = append(list, declared+" struct")
		for field := range underlying.Fields() {
			if field.Exported() {
				list = append(list, fmt.Sprintf("field %s.%s %s", object.Name(), field.Name(), types.TypeString(field.Type(), qualify)))
			}
		}
	case *types.Interface:
		// One line for the whole, since a new method breaks those who implement it.
		if object.Pkg().Name() != "statebackend" {
			return []string{declared + " " + types.TypeString(underlying, qualify)}
		}
		list = append(list, declared+" interface, which only Cairn implements")
	default:
		list = append(list, declared+" "+types.TypeString(underlying, qualify))
	}
	byValue, all := types.NewMethodSet(object.Type()), types.NewMethodSet(types.NewPointer(object.Type()))
	if types.IsInterface(object.Type()) {
		all = byValue
	}
	for selection := range all.Methods() {
		if method := selection.Obj(); method.Exported() {
			receiver := object.Name()
			if byValue.Lookup(method.Pkg(), method.Name()) == nil {
				receiver = "*" + receiver
			}
			list = append(list, fmt.Sprintf("method (%s) %s%s", receiver, method.Name(), strings.TrimPrefix(types.TypeString(selection.Type(), qualify), "func")))
		}
	}
	return list
}
