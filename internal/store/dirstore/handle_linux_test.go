package dirstore

import (
	"os"
	"runtime"
	"testing"
)

func TestAStoreHoldsNoDescriptorBetweenCalls(t *testing.T) {
	path := t.TempDir()
	dir, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	if handleOf(dir) == "" {
		t.Skip("this file system has no lasting handles")
	}
	open := func() int {
		descriptors, err := os.ReadDir("/proc/self/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(descriptors)
	}
	before, stores := open(), make([]*Store, 50)
	for i := range stores {
		if stores[i], err = New(OS{}, path); err != nil {
			t.Fatal(err)
		}
	}
	if held := open() - before; held > 0 {
		t.Errorf("%d stores hold %d descriptors", len(stores), held)
	}
	runtime.KeepAlive(stores)
}
