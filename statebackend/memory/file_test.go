package memory

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"testing"
	"testing/iotest"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/ref"
	"github.com/cairn-state/cairn/statebackend"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const versionAt = len(fileMagic)

func sampleFile() []byte {
	return endFile(appendEntry(appendEntry(beginFile(), []byte("\x00\x01key1"), []byte("value")), []byte("\x00\x02key2"), nil))
}

func decode(source io.Reader) error {
	return decodeFile(source, "sample", func(_, _ []byte) error { return nil })
}

func isDamage(err error) bool {
	damage, ok := errors.AsType[*ref.DamageError](err)
	return ok && damage.Object == "sample"
}

func TestFileLayoutNeverChanges(t *testing.T) {
	const want = "CAIRNMEM\x00\x01" +
		"\x00\x00\x00\x06\x00\x00\x00\x05\x00\x01key1value" +
		"\x00\x00\x00\x06\x00\x00\x00\x00\x00\x02key2" +
		"\x00\x00\x00\x00\x00\x00\x00\x00"
	if file := sampleFile(); string(file[:len(file)-8]) != want {
		t.Errorf("got %q, want %q and a checksum", file, want)
	}
}

func TestEveryCutAndFlippedBitIsNoticed(t *testing.T) {
	for at := range sampleFile() {
		if err := decode(bytes.NewReader(sampleFile()[:at])); !isDamage(err) {
			t.Errorf("cut at %d: %v", at, err)
		}
		for bit := range 8 {
			file := sampleFile()
			file[at] ^= 1 << bit
			err := decode(bytes.NewReader(file))
			if newer := binary.BigEndian.Uint16(file[versionAt:]) > fileVersion; newer != errors.Is(err, ref.ErrNewerFormat) || newer == isDamage(err) {
				t.Errorf("bit %d of byte %d: %v", bit, at, err)
			}
		}
	}
	if err := decode(bytes.NewReader(append(sampleFile(), 0))); !isDamage(err) {
		t.Errorf("a byte too many: %v", err)
	}
}

func TestTheSourcesOwnErrorIsPassedOn(t *testing.T) {
	failure := fmt.Errorf("connection lost: %w", io.EOF)
	newer := sampleFile()
	newer[versionAt]++
	for _, start := range [][]byte{nil, sampleFile()[:20], sampleFile(), newer} {
		if err := decode(io.MultiReader(bytes.NewReader(start), iotest.ErrReader(failure))); !errors.Is(err, failure) || isDamage(err) {
			t.Errorf("after %d bytes: %v", len(start), err)
		}
	}
}

func TestAForgedSizeAllocatesLittle(t *testing.T) {
	file := sampleFile()
	binary.BigEndian.PutUint32(file[len(beginFile())+4:], statebackend.MaxValueSize)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := decode(bytes.NewReader(file))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; !isDamage(err) || allocated > 1<<20 {
		t.Errorf("allocated %d bytes, and returned %v", allocated, err)
	}
}

func FuzzDecodeFile(f *testing.F) {
	f.Add(sampleFile())
	f.Add(endFile(beginFile()))
	f.Fuzz(func(t *testing.T, file []byte) {
		again := beginFile()
		err := decodeFile(bytes.NewReader(file), "sample", func(key, value []byte) error {
			again = appendEntry(again, key, value)
			return nil
		})
		if err == nil && !bytes.Equal(endFile(again), file) {
			t.Errorf("accepted %x, which is not what its entries encode to", file)
		}
		if err != nil && !isDamage(err) && !errors.Is(err, ref.ErrNewerFormat) {
			t.Errorf("an error of no known kind: %v", err)
		}
	})
}
