package registry_test

import "testing"

// A receipt's name has its sink, and then the epoch, attempt and checkpoint that it was written in and for.
func TestAReceiptLivesWhileItsCheckpointIsRetainedOrItIsItsSinksLatest(t *testing.T) {
	const (
		dropped, retained, latest = "drained/a/3-1-99.x", "drained/a/4-1-7.x", "drained/a/5-1-10.y"
		earlier, successors       = "drained/a/5-2-9.z", "drained/a/6-1-11.z"
	)
	listing := []string{dropped, retained, latest, earlier, successors, "drained/b/1-1-1.x", "drained/a/notes.txt", "a/1-1-1.x"}
	r := newRegistry()
	r.Name(7, named())
	r.Sweep(listing...)
	wantGarbage(t, r, dropped, earlier)
	r.Drop(7)
	r.Sweep(listing...)
	wantGarbage(t, r, dropped, retained, earlier)
}
