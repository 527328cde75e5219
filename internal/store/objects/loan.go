package objects

import (
	"bytes"
	"io/fs"
	"sync"
)

// Loan is memory to upload that will be used again. A store may read on after
// its Create has returned, and the loan keeps it away once it has ended.
type Loan struct {
	mu   sync.RWMutex
	data []byte
}

// Lend returns a loan of data, which is not empty.
func Lend(data []byte) *Loan { return &Loan{data: data} }

// ReadAt implements [io.ReaderAt], until End.
func (l *Loan) ReadAt(p []byte, offset int64) (int, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.data == nil {
		return 0, fs.ErrClosed
	}
	return bytes.NewReader(l.data).ReadAt(p, offset)
}

// End waits for the reads under way, and fails all later ones.
func (l *Loan) End() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.data = nil
}
