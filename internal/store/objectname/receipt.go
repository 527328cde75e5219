package objectname

import (
	"fmt"
	"strings"

	"github.com/cairn-state/cairn/ref"
)

// ReceiptPrefix begins the name of every receipt.
const ReceiptPrefix = "drained/"

// Receipt says that a sink has made a commit, and all before it. Its name holds all of it.
type Receipt struct {
	Sink, Commit string
	// Writer found that out, for the checkpoint Cut.
	Writer ref.Attempt
	Cut    ref.CheckpointID
}

// Name returns the name of the receipt's object.
func (r Receipt) Name() string {
	return fmt.Sprintf("%s%s/%s-%d.%s", ReceiptPrefix, r.Sink, r.Writer, r.Cut, r.Commit)
}

// ParseReceipt undoes Name. It reports false for a name that is not Cairn's.
func ParseReceipt(name string) (r Receipt, ok bool) {
	sink, rest, _ := strings.Cut(strings.TrimPrefix(name, ReceiptPrefix), "/")
	numbers, commit, _ := strings.Cut(rest, ".")
	writer, cut, ok := ParseData(DataPrefix + numbers)
	r = Receipt{Sink: sink, Commit: commit, Writer: writer, Cut: ref.CheckpointID(cut)}
	return r, ok && r.Name() == name
}
