package tagged

import (
	"bytes"
	"errors"
	"fmt"
	"time"
)

var (
	errShort = errors.New("the stored bytes are cut short")
	errRange = errors.New("the stored number does not fit")
	// ErrTooDeep is for a value that nests more than MaxDepth levels.
	ErrTooDeep = fmt.Errorf("the value is cyclic, or nests more than %d levels deep", MaxDepth)
)

// Reader reads values from any bytes. After its first error it reads only zeros,
// and every list is at its end.
type Reader struct {
	data  []byte
	at    int
	depth int
	err   error
	// text is a copy of short data, which all of its strings share.
	text string
}

// maxShared is the most that one string can keep alive by sharing.
const maxShared = 256

// NewReader returns a reader of data.
func NewReader(data []byte) Reader { return Reader{data: data} }

// Fail records an error, unless there is one.
func (r *Reader) Fail(err error) {
	if r.err == nil && err != nil {
		r.err, r.at = err, len(r.data)
	}
}

// Err returns the first error.
func (r *Reader) Err() error { return r.err }

// Finish is Err, but also refuses bytes that have not been read.
func (r *Reader) Finish() error {
	if r.at < len(r.data) {
		r.Fail(fmt.Errorf("%d bytes follow the value", len(r.data)-r.at))
	}
	return r.err
}

// Peek returns the next marker, or End if there is none.
func (r *Reader) Peek() byte {
	if r.at < len(r.data) {
		return r.data[r.at]
	}
	return End
}

// Take reads the marker, which is not End, if it comes next.
func (r *Reader) Take(marker byte) bool {
	if r.Peek() != marker {
		return false
	}
	r.at++
	return true
}

// Expect reads a marker that has to come next.
func (r *Reader) Expect(marker byte) {
	if !r.Take(marker) {
		r.unexpected()
	}
}

func (r *Reader) unexpected() {
	if r.at == len(r.data) {
		r.Fail(errShort)
	} else {
		r.Fail(fmt.Errorf("the stored value, with the marker %#x, is of another type or cut short", r.Peek()))
	}
}

// Enter goes down one level, and reports whether that is allowed. Leave undoes it either way.
func (r *Reader) Enter() bool {
	if r.depth++; r.depth > MaxDepth {
		r.Fail(ErrTooDeep)
	}
	return r.err == nil
}

// Leave goes up one level.
func (r *Reader) Leave() { r.depth-- }

// More reports whether a list or a map goes on, and otherwise reads its end.
func (r *Reader) More() bool {
	if r.Peek() != End {
		return true
	}
	r.Advance(1)
	return false
}

// Rest returns what has yet to be read.
func (r *Reader) Rest() []byte { return r.data[r.at:] }

// Advance passes over so many bytes, and reports whether they are there.
func (r *Reader) Advance(size int) bool {
	if size > len(r.data)-r.at {
		r.Fail(errShort)
		return false
	}
	r.at += size
	return true
}

// Struct reads the start of a struct, and returns the number of its fields.
func (r *Reader) Struct() int {
	r.Expect(Struct)
	return int(r.Uint(31))
}

// ID reads the start of a field.
func (r *Reader) ID() FieldID {
	if id := r.Rest(); r.Advance(3) {
		return FieldID(id[0])<<16 | FieldID(id[1])<<8 | FieldID(id[2])
	}
	return 0
}

// Bool reads a bool.
func (r *Reader) Bool() bool {
	if r.Take(True) {
		return true
	}
	r.Expect(False)
	return false
}

func (r *Reader) integer() (n uint64, negative bool) {
	n, negative, size := cutInteger(r.Rest())
	if size == 0 {
		r.unexpected()
	}
	r.at += size
	return n, negative
}

// Uint reads an unsigned integer that fits so many bits.
func (r *Reader) Uint(bits int) uint64 {
	n, negative := r.integer()
	if !fitsUint(n, negative, bits) {
		r.Fail(errRange)
		return 0
	}
	return n
}

// Int reads a signed integer that fits so many bits.
func (r *Reader) Int(bits int) int64 {
	n, negative := r.integer()
	if !fitsInt(n, negative, bits) {
		r.Fail(errRange)
		return 0
	}
	return int64(n)
}

// Float32 reads a float32, or an integer that every float32 has room for.
func (r *Reader) Float32() float32 {
	if f, size := cutFloat32(r.Rest()); size > 0 {
		r.at += size
		return f
	}
	return float32(r.Int(24))
}

// Float64 reads a float of either width, or an integer that every float64 has room for.
func (r *Reader) Float64() float64 {
	if f, size := cutFloat64(r.Rest()); size > 0 {
		r.at += size
		return f
	}
	if r.Peek() == Float32 {
		return float64(r.Float32())
	}
	return float64(r.Int(53))
}

// escaped reads a string, and returns where it lies in the data.
func (r *Reader) escaped() (start, end int) {
	r.Expect(String)
	start = r.at
	size := bytes.IndexByte(r.data[start:], End)
	if size < 0 {
		r.Fail(errShort)
		return 0, 0
	}
	r.at += size + 1
	return start, start + size
}

func (r *Reader) unescape(escaped []byte) []byte {
	plain := make([]byte, 0, len(escaped))
	for {
		i := bytes.IndexByte(escaped, escape)
		if i < 0 {
			return append(plain, escaped...)
		}
		if i+1 == len(escaped) || escaped[i+1] > escape+1 {
			r.Fail(errors.New("a stored string is malformed"))
			return nil
		}
		plain, escaped = append(append(plain, escaped[:i]...), escaped[i+1]-1), escaped[i+2:]
	}
}

// Bytes reads a string into a new slice.
func (r *Reader) Bytes() []byte {
	start, end := r.escaped()
	return r.unescape(r.data[start:end])
}

// Text reads a string.
func (r *Reader) Text() string {
	start, end := r.escaped()
	switch escaped := r.data[start:end]; {
	case start == end:
		return ""
	case bytes.IndexByte(escaped, escape) >= 0:
		return string(r.unescape(escaped))
	case len(r.data) > maxShared:
		return string(escaped)
	case r.text == "":
		r.text = string(r.data)
	}
	return r.text[start:end]
}

// Time reads a time.
func (r *Reader) Time() (t Instant) {
	r.Expect(Time)
	seconds, nanos := r.Int(64), r.Uint(30)
	if nanos >= uint64(time.Second) {
		r.Fail(errRange)
	}
	t.UTC = time.Unix(seconds, int64(nanos)).UTC()
	if t.Zoned = !r.Take(Nil); t.Zoned {
		t.Offset, t.Zone = int(r.Int(64)), r.Text()
	}
	return t
}

// Skip passes over one value of any type.
func (r *Reader) Skip() {
	switch marker := r.Peek(); marker {
	case Nil, False, True:
		r.at++
	case String:
		r.escaped()
	case Float32, Float64:
		r.Float64()
	case Time:
		r.Time()
	case List, Map, Struct, Pointer:
		if r.Enter() {
			r.skipNested(marker)
		}
		r.Leave()
	default:
		r.integer()
	}
}

func (r *Reader) skipNested(marker byte) {
	if marker == Struct {
		for n := r.Struct(); n > 0 && r.err == nil; n-- {
			r.ID()
			r.Skip()
		}
		return
	}
	if r.at++; marker == Pointer {
		r.Skip()
		return
	}
	for r.More() {
		r.Skip()
	}
}
