// Package pageflush sends a file's data to the disk while more is being written.
//
// Left alone, Linux gathers dirty pages until a sync or until there are very many,
// and then fills the disk's queue with them. The sync of a checkpoint would wait
// behind all of that. Nothing here makes data durable.
package pageflush

import "io"

const (
	step = 512 << 10
	// maxInFlight is how far the writes to one file may run ahead of the disk.
	maxInFlight = 4 << 20
)

// File is an empty file that is to be written from start to end.
type File interface {
	io.Writer
	Fd() uintptr
}

// NewWriter returns a writer to file, for one goroutine. Its errors include the
// disk's, which a later sync of the file may not repeat.
func NewWriter(file File) io.Writer { return &writer{file: file, disk: system{file}} }

// disk acts on the bytes of a file from start up to end.
type disk interface {
	send(start, end int64) error
	await(start, end int64) error
}

type writer struct {
	file io.Writer
	disk disk
	// The bytes below sent are on their way, and those below arrived are there.
	arrived, sent, written int64
}

func (w *writer) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	if w.written += int64(n); err != nil || w.written-w.sent < step {
		return n, err
	}
	err, w.sent = w.disk.send(w.sent, w.written), w.written
	if due := w.sent - maxInFlight; err == nil && due > w.arrived {
		err, w.arrived = w.disk.await(w.arrived, due), due
	}
	return n, err
}
