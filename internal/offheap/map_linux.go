package offheap

import "syscall"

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

func dropPages(pages []byte) {
	_ = syscall.Madvise(pages, syscall.MADV_DONTNEED) // at worst they stay resident until reused
}
