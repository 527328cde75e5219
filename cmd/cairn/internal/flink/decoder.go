package flink

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

const (
	readAhead = 64 << 10
	unmarked  = -1
)

var errTruncated = errors.New("the data ends too early")

// decoder reads Java's primitives from a slice or a stream. The first error
// sticks, and later reads return zeros. A slice that it returns is valid until
// the next read.
type decoder struct {
	src  io.Reader // nil if buf is all there is
	buf  []byte
	pos  int
	mark int // buf keeps everything from here, unless unmarked

	left     int64 // bytes that may still be read
	estimate bool  // left is only an upper bound: the data is compressed

	limit  int64 // on buf, and on the memory of one decoded value
	budget int64 // what the current value has left of limit
	err    error
}

func sliceDecoder(data []byte, limit int64) decoder {
	return decoder{buf: data, mark: unmarked, left: int64(len(data)), limit: limit}
}

// reset turns to at most size bytes of src, and keeps the buffer.
func (d *decoder) reset(src io.Reader, size int64, estimate bool) {
	*d = decoder{src: src, buf: d.buf[:0], mark: unmarked, left: size, estimate: estimate, limit: d.limit}
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *decoder) failf(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

func (d *decoder) failTooLarge() {
	d.failf("%w of %d bytes", ErrValueTooLarge, d.limit)
}

// fill reports whether n bytes could be buffered. The buffer grows only as data
// arrives, so a forged length allocates no more than is really there.
func (d *decoder) fill(n int) bool {
	for d.err == nil && len(d.buf)-d.pos < n {
		if d.src == nil {
			return false
		}
		drop := d.pos
		if d.mark != unmarked {
			drop, d.mark = d.mark, 0
		}
		if drop > 0 {
			d.buf, d.pos = d.buf[:copy(d.buf, d.buf[drop:])], d.pos-drop
		}
		if int64(d.pos)+int64(n) > d.limit {
			d.failTooLarge()
			return false
		}
		if len(d.buf) == cap(d.buf) {
			d.buf = slices.Grow(d.buf, max(readAhead, len(d.buf)/2))
		}
		got, err := d.src.Read(d.buf[len(d.buf):cap(d.buf)])
		d.buf = d.buf[:len(d.buf)+got]
		if errors.Is(err, io.EOF) {
			d.src = nil
		} else if err != nil {
			d.fail(err)
		}
	}
	return d.err == nil
}

func (d *decoder) take(n int) []byte {
	if int64(n) > d.left || !d.fill(n) {
		d.fail(errTruncated)
		return nil
	}
	d.pos += n
	d.left -= int64(n)
	return d.buf[d.pos-n : d.pos : d.pos]
}

// more reports whether a byte can be read.
func (d *decoder) more() bool { return d.left > 0 && d.fill(1) }

// skip passes over n bytes, or as many as there are, and returns the shortfall.
func (d *decoder) skip(n int64) int64 {
	for n > 0 && d.more() {
		n -= int64(len(d.take(int(min(n, d.left, int64(len(d.buf)-d.pos))))))
	}
	return n
}

func (d *decoder) skipRest() {
	if d.skip(d.left) > 0 && !d.estimate {
		d.fail(errTruncated)
	}
}

func (d *decoder) expectEnd() {
	if d.more() {
		d.failf("unexpected bytes follow the data")
	} else if d.left > 0 && !d.estimate {
		d.fail(errTruncated)
	}
}

// blob reads a length and confines read to that many bytes. It skips what read leaves.
func (d *decoder) blob(read func()) {
	size := int64(d.count(1))
	after, estimate := d.left-size, d.estimate
	d.left, d.estimate = size, false
	read()
	d.skipRest()
	d.left, d.estimate = after, estimate
}

// unsigned reads a big-endian number of size bytes.
func (d *decoder) unsigned(size int) (n uint64) {
	for _, b := range d.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (d *decoder) u8() int    { return int(d.unsigned(1)) }
func (d *decoder) u16() int   { return int(d.unsigned(2)) }
func (d *decoder) i32() int   { return int(int32(d.unsigned(4))) }
func (d *decoder) i64() int64 { return int64(d.unsigned(8)) }

func (d *decoder) bool() bool {
	b := d.u8()
	if b > 1 {
		d.failf("%d is not a boolean", b)
	}
	return b == 1
}

// nextIs consumes an i32 only if it has the given value. It needs a slice decoder.
func (d *decoder) nextIs(want uint32) bool {
	if d.err != nil || d.left < 4 || binary.BigEndian.Uint32(d.buf[d.pos:]) != want {
		return false
	}
	d.take(4)
	return true
}

func (d *decoder) expect(what string, want int) {
	if got := d.i32(); got != want {
		d.failf("%s is %d, not %d", what, got, want)
	}
}

// count reads the number of the items that follow, each of at least itemSize bytes.
func (d *decoder) count(itemSize int) int { return d.checkCount(int64(d.i32()), itemSize) }

func (d *decoder) checkCount(n int64, itemSize int) int {
	if n < 0 || n*int64(itemSize) > d.left {
		d.failf("a count or length of %d does not fit in the bytes that remain", n)
	}
	if d.err != nil {
		return 0
	}
	return int(n)
}

// each reads a count and calls read that many times, or until an error.
func (d *decoder) each(itemSize int, read func()) {
	for n := d.count(itemSize); n > 0 && d.err == nil; n-- {
		read()
	}
}

// varint reads a number of at most the given bits, seven to a byte, lowest first.
func (d *decoder) varint(bits int) (n int64) {
	for shift := 0; shift < bits; shift += 7 {
		b := d.u8()
		if n |= int64(b&0x7F) << shift; b < 0x80 && n>>bits == 0 {
			return n
		} else if b < 0x80 {
			break
		}
	}
	d.failf("a variable-length number exceeds %d bits", bits)
	return 0
}
