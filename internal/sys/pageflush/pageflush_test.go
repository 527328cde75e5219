package pageflush

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
)

// fakeDisk requires each kind of call to go on where the one before it ended.
type fakeDisk struct {
	t                 *testing.T
	sent, arrived     int64
	sendErr, awaitErr error
}

func (d *fakeDisk) send(start, end int64) error {
	if start != d.sent || end <= start {
		d.t.Fatalf("sent [%d,%d) after %d", start, end, d.sent)
	}
	d.sent = end
	return d.sendErr
}

func (d *fakeDisk) await(start, end int64) error {
	if start != d.arrived || end <= start || end > d.sent {
		d.t.Fatalf("awaited [%d,%d) after %d, with %d sent", start, end, d.arrived, d.sent)
	}
	d.arrived = end
	return d.awaitErr
}

func TestLittleIsLeftUnsentOrInFlight(t *testing.T) {
	disk, random := &fakeDisk{t: t}, rand.New(rand.NewPCG(1, 2))
	w, data := &writer{file: io.Discard, disk: disk}, make([]byte, 2*step)
	var written int64
	for range 100 {
		n, err := w.Write(data[:random.IntN(len(data))])
		if written += int64(n); err != nil || written-disk.sent >= step || disk.sent-disk.arrived > maxInFlight {
			t.Fatalf("%d written, %d sent, %d arrived: %v", written, disk.sent, disk.arrived, err)
		}
	}
}

// Linux reports a failed write once for each open file, so a sync would succeed after it.
func TestAnErrorOfTheDiskFailsTheWrite(t *testing.T) {
	for _, disk := range []*fakeDisk{{t: t, sendErr: syscall.EIO}, {t: t, awaitErr: syscall.EIO}} {
		if _, err := (&writer{file: io.Discard, disk: disk}).Write(make([]byte, 2*maxInFlight)); !errors.Is(err, syscall.EIO) {
			t.Errorf("on %+v: %v", disk, err)
		}
	}
}

func TestARealFile(t *testing.T) {
	want := make([]byte, maxInFlight+3*step+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err != nil {
		t.Fatal(err)
	}
	_, err = io.Copy(NewWriter(file), struct{ io.Reader }{bytes.NewReader(want)})
	if err := errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
	if got, err := os.ReadFile(file.Name()); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read back %d bytes that differ: %v", len(got), err)
	}
	if err := (system{file}).await(0, 1); runtime.GOOS == "linux" && !errors.Is(err, syscall.EBADF) {
		t.Errorf("a wait on a closed file: %v", err)
	}
}
