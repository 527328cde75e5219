package objectname

import (
	"path"
	"strings"
	"testing"
)

func FuzzNames(f *testing.F) {
	for _, seed := range []string{"data/1-1-1", "../x", "a/../../x", "/etc/x", ".", "a/", "S3://bucket/prefix", `c://x`, "dir/a://b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const root = "/a/location/"
		if joined := path.Join(root, text); Check(text) == nil && joined != root+text {
			t.Errorf("the name %q is accepted, but leads to %q", text, joined)
		}
		if joined := path.Join(root, text+"x"); CheckPrefix(text) == nil && !strings.HasPrefix(joined, root) {
			t.Errorf("the prefix %q is accepted, but leads to %q", text, joined)
		}
		scheme, rest := CutScheme(text)
		if scheme == "" && rest != text || scheme != "" && (!strings.HasSuffix(text, "://"+rest) || strings.Contains(scheme, "/")) {
			t.Errorf("%q is cut into %q and %q", text, scheme, rest)
		}
	})
}
