package cli

import (
	"context"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/cairn-state/cairn/storage"
)

const (
	// unknownTotal makes a bar a spinner.
	unknownTotal = -1
	progressStep = 64 << 10
)

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// progress shows one bar at a time, and only on a terminal. Any goroutine may call it.
type progress struct {
	mu sync.Mutex
	// terminal is nil if nothing is to be shown.
	terminal io.Writer
	bar      *progressbar.ProgressBar
	// unshown bytes are gathered, since a bar is too slow to hear of every entry.
	unshown int64
}

func newProgress(w io.Writer) *progress {
	if !isTerminal(w) {
		return &progress{}
	}
	return &progress{terminal: w}
}

// start replaces the bar. Bytes that pass while there is none are not counted.
func (p *progress) start(doing string, total int64) {
	p.clear()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unshown = 0; p.terminal != nil && total != 0 {
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.terminal), progressbar.OptionSetDescription(doing),
			progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
			progressbar.OptionSetWidth(20), progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())
	}
}

// The errors of a bar are dropped: they are no reason to stop the work.

func (p *progress) add(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unshown += bytes; p.bar != nil && p.unshown >= progressStep {
		_ = p.bar.Add64(p.unshown)
		p.unshown = 0
	}
}

func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar != nil {
		_ = p.bar.Finish()
		p.bar = nil
	}
}

// follow returns a function for work that reports its own total.
func (p *progress) follow(doing string) func(done, total int64) {
	var before int64
	return func(done, total int64) {
		if before == 0 {
			p.start(doing, total)
		}
		p.add(done - before)
		before = done
	}
}

// Write counts the bytes.
func (p *progress) Write(data []byte) (int, error) {
	p.add(int64(len(data)))
	return len(data), nil
}

// meteredStore counts the bytes that it reads and writes.
type meteredStore struct {
	storage.Storage
	progress *progress
}

func (m meteredStore) Read(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	stream, err := m.Storage.Read(ctx, name, offset, length)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.TeeReader(stream, m.progress), stream}, nil
}

func (m meteredStore) Create(ctx context.Context, name string, data io.ReaderAt, size int64) error {
	defer m.progress.add(size)
	return m.Storage.Create(ctx, name, data, size)
}
