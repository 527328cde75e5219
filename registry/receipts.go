package registry

import (
	"cmp"
	"slices"

	"github.com/cairn-state/cairn/internal/store/objectname"
)

// considerReceipts takes the names in a listing. A sink's receipt lives while its checkpoint is
// retained. Its latest stays too, since later checkpoints may hold the same output as pending.
func (r *Registry) considerReceipts(names []string) {
	var receipts []objectname.Receipt
	for _, name := range names {
		// A successor's is not ours to delete, and replaces none of ours.
		if receipt, ours := objectname.ParseReceipt(name); ours && receipt.Writer.Epoch <= r.epoch {
			receipts = append(receipts, receipt)
		}
	}
	slices.SortFunc(receipts, inOrderOfWriting)
	latest := map[string]objectname.Receipt{}
	for _, receipt := range receipts {
		latest[receipt.Sink] = receipt
	}
	for _, receipt := range receipts {
		if _, retained := r.named[receipt.Cut]; !retained && inOrderOfWriting(receipt, latest[receipt.Sink]) < 0 {
			r.garbage[receipt.Name()] = true
		}
	}
}

func inOrderOfWriting(a, b objectname.Receipt) int {
	return cmp.Or(cmp.Compare(a.Writer.Epoch, b.Writer.Epoch), cmp.Compare(a.Cut, b.Cut))
}
