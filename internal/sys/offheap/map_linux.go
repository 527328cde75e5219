package offheap

import (
	"syscall"

	"golang.org/x/sys/unix"
)

const canMap = true

// mapPages returns nil if the system refuses.
func mapPages(size int, huge bool) []byte {
	pages, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		return nil
	}
	advice := syscall.MADV_NOHUGEPAGE
	if huge {
		advice = syscall.MADV_HUGEPAGE
	}
	_ = syscall.Madvise(pages, advice) // the pages serve without it
	return pages
}

func unmapPages(pages []byte) {
	_ = syscall.Munmap(pages) // at worst the address space stays taken
}

func dropPages(pages []byte) {
	_ = syscall.Madvise(pages, syscall.MADV_DONTNEED) // at worst they stay resident until reused
}

// Populate brings in the pages of a buffer from a Sequential pool that is about to be filled.
// One call costs far less than a fault on each, and huge pages less again.
func Populate(buffer []byte) {
	if len(buffer) < minMapped || cap(buffer)&1 == 1 {
		return
	}
	if whole := buffer[:len(buffer)&^(hugePage-1)]; len(whole) > 0 {
		_ = syscall.Madvise(whole, syscall.MADV_HUGEPAGE)
		defer func() { _ = syscall.Madvise(whole, syscall.MADV_NOHUGEPAGE) }() // the next user may need less of it
	}
	_ = syscall.Madvise(buffer, unix.MADV_POPULATE_WRITE) // before Linux 5.14 they fault as usual
}
