package release

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	goBlock = regexp.MustCompile("(?ms)^ *```go\\s*$(.*?)^ *```")
	code    = regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	link    = regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`)
	// A test's name in backquotes is a claim that the test exists.
	testName = regexp.MustCompile("`((?:Test|Fuzz|Benchmark)[A-Z]\\w+)`")
)

// filesWith returns the repository's files with the given suffix, by path.
func filesWith(t *testing.T, suffix string) map[string]string {
	t.Helper()
	tree, files := os.DirFS(root), map[string]string{}
	err := fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, suffix) {
			return err
		}
		content, err := fs.ReadFile(tree, name)
		files[name] = string(content)
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d %s files: %v", len(files), suffix, err)
	}
	return files
}

func withoutLayout(code string) string { return strings.Join(strings.Fields(code), " ") }

// The compiler checks the samples where they come from.
func TestEveryCodeSampleIsAnExcerptOfCompiledCode(t *testing.T) {
	var all strings.Builder
	for _, source := range filesWith(t, ".go") {
		all.WriteString(withoutLayout(source) + "\n")
	}
	samples := 0
	for name, doc := range filesWith(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(doc, -1) {
			if samples++; !strings.Contains(all.String(), withoutLayout(block[1])) {
				t.Errorf("%s has a sample that is in no Go file:%s", name, block[1])
			}
		}
		for _, test := range testName.FindAllStringSubmatch(doc, -1) {
			if !strings.Contains(all.String(), "func "+test[1]+"(") {
				t.Errorf("%s names %s, which does not exist", name, test[1])
			}
		}
	}
	if samples == 0 {
		t.Fatal("found no samples")
	}
}

func TestEveryLinkInTheDocsLeadsToAFile(t *testing.T) {
	for name, doc := range filesWith(t, ".md") {
		for _, target := range link.FindAllStringSubmatch(code.ReplaceAllString(doc, ""), -1) {
			if _, err := os.Stat(path.Join(root, path.Dir(name), target[1])); err != nil {
				t.Errorf("%s links to %s: %v", name, target[1], err)
			}
		}
	}
}
