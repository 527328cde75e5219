package flinkimport

import (
	"math"

	"github.com/cairn-state/cairn/cmd/cairn/internal/flink"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/tool/builtin"
)

// part is the keys, namespaces, map keys or values of a state: what the survey
// saw of them, and then how they are encoded. A nil part is one that the state does not have.
type part struct {
	declared  *flink.Type
	forceJSON bool
	// mixed is set if subtasks may disagree on the type.
	mixed bool
	// plain is nil if the type has no plain codec, or once the survey has ruled it out.
	plain *plainCodec

	sawOpaque, sawDecoded, misfit bool
	// nulls has the places where a null was seen, and nonFinite those of a NaN or an infinity.
	nulls, nonFinite map[slot]bool

	// raw is set if the part keeps Flink's bytes. displaced names a plain codec that its data did not fit.
	raw       bool
	displaced string
}

// slot is a field of a tuple or a POJO, or the items of a collection. The zero slot is the part itself.
type slot struct {
	parent *flink.Type
	index  int
}

// newPart returns nil for a key part that Flink does not store, or that is always null.
func newPart(t *flink.Type) *part {
	if t == nil || t.Kind == flink.Void || t.Kind == flink.GlobalWindow {
		return nil
	}
	return newValuePart(t)
}

func newValuePart(t *flink.Type) *part {
	return &part{declared: t, plain: plainCodecOf(t), nulls: map[slot]bool{}, nonFinite: map[slot]bool{}}
}

// observe returns the type of v if it is opaque.
func (p *part) observe(v flink.Value) *flink.Type {
	switch {
	case p == nil:
		return nil
	case v.IsOpaque():
		p.sawOpaque, p.misfit = true, true
		return v.Type
	}
	p.sawDecoded = true
	p.misfit = p.misfit || p.plain != nil && !fits(v, p.declared)
	p.walk(v, slot{})
	return nil
}

func (p *part) walk(v flink.Value, at slot) {
	if v.IsNull() {
		p.nulls[at] = true
		return
	}
	period := len(v.Items)
	switch v.Type.Kind {
	case flink.Float:
		p.noteFloat(float64(v.Float32()), at)
	case flink.Double:
		p.noteFloat(v.Float64(), at)
	case flink.List:
		period = 1
	case flink.Map:
		period = 2
	default:
	}
	for i, item := range v.Items {
		p.walk(item, slot{v.Type, i % period})
	}
}

func (p *part) noteFloat(f float64, at slot) {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		p.nonFinite[at] = true
	}
}

// settle chooses the codec. Flink's bytes are at hand for any value, but for other parts only where they are opaque.
func (p *part) settle(isValue bool) {
	if p == nil {
		return
	}
	p.raw = (p.sawOpaque || p.declared.FirstOpaque() != nil) && (isValue || !p.sawDecoded)
	if p.plain != nil && p.misfit && !p.raw && !p.forceJSON {
		p.displaced = p.plain.name
	}
	if p.raw || p.misfit || p.forceJSON {
		p.plain = nil
	}
}

func (p *part) codec() string {
	switch {
	case p == nil:
		return ""
	case p.raw:
		return codec.Bytes.Name()
	case p.plain != nil:
		return p.plain.name
	}
	return "json"
}

func (p *part) append(dst []byte, v flink.Value) []byte {
	switch {
	case p == nil:
		return dst
	case p.raw:
		return append(dst, v.Bytes...)
	case p.plain != nil:
		return p.plain.append(dst, v)
	}
	return appendJSON(dst, v)
}

// fits reports whether v has no null, and is of the type t, which has a plain codec.
func fits(v flink.Value, t *flink.Type) bool {
	if v.IsNull() || v.Type.Kind != t.Kind || len(v.Type.Fields) != len(t.Fields) {
		return false
	}
	for i, field := range t.Fields {
		if !fits(v.Items[i], field.Type) {
			return false
		}
	}
	return true
}

// plainCodec is a built-in codec other than json.
type plainCodec struct {
	name   string
	append func(dst []byte, v flink.Value) []byte
}

func plainOf[T any](c codec.Codec[T], get func(flink.Value) T) *plainCodec {
	return &plainCodec{name: c.Name(), append: func(dst []byte, v flink.Value) []byte {
		dst, _ = c.Append(dst, get(v)) // built-in codecs and pairs of them cannot fail
		return dst
	}}
}

func integerOf[T int8 | int16 | uint16 | int32 | int64](v flink.Value) T { return T(v.Int) }

var plainScalars = map[flink.Kind]*plainCodec{
	flink.Bool:   plainOf(codec.Bool, func(v flink.Value) bool { return v.Int != 0 }),
	flink.Byte:   plainOf(codec.Int8, integerOf[int8]),
	flink.Short:  plainOf(codec.Int16, integerOf[int16]),
	flink.Char:   plainOf(codec.Uint16, integerOf[uint16]),
	flink.Int:    plainOf(codec.Int32, integerOf[int32]),
	flink.Long:   plainOf(codec.Int64, integerOf[int64]),
	flink.Float:  plainOf(codec.Float32, flink.Value.Float32),
	flink.Double: plainOf(codec.Float64, flink.Value.Float64),
	flink.String: plainOf(codec.String, flink.Value.Text),
	flink.Enum:   plainOf(codec.String, flink.Value.Text),
	flink.Bytes:  plainOf(codec.Bytes, func(v flink.Value) []byte { return v.Bytes }),
	flink.Window: plainOf(codec.PairOf(codec.Int64, codec.Int64), func(v flink.Value) codec.Pair[int64, int64] {
		return codec.Pair[int64, int64]{First: v.Items[0].Int, Second: v.Items[1].Int}
	}),
}

func plainCodecOf(t *flink.Type) *plainCodec {
	if t.Kind == flink.Tuple && len(t.Fields) > 0 {
		return plainTuple(t.Fields, 0)
	}
	return plainScalars[t.Kind]
}

// plainTuple encodes the fields from an index on, as pairs that nest to the right.
func plainTuple(fields []flink.Field, from int) *plainCodec {
	first := plainCodecOf(fields[from].Type)
	if first == nil {
		return nil
	}
	if from == len(fields)-1 {
		return &plainCodec{name: first.name, append: func(dst []byte, v flink.Value) []byte { return first.append(dst, v.Items[from]) }}
	}
	rest := plainTuple(fields, from+1)
	if rest == nil {
		return nil
	}
	return plainOf(builtin.PairOf(first.name, rest.name), func(v flink.Value) codec.Pair[[]byte, []byte] {
		return codec.Pair[[]byte, []byte]{First: first.append(nil, v.Items[from]), Second: rest.append(nil, v)}
	})
}
