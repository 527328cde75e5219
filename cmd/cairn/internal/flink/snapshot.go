package flink

import (
	"strconv"
	"strings"
	"unicode"
)

const (
	basePackage    = "org.apache.flink.api.common.typeutils.base."
	runtimePackage = "org.apache.flink.api.java.typeutils.runtime."
	statePackage   = "org.apache.flink.runtime.state."
	windowsPackage = "org.apache.flink.streaming.api.windowing.windows."

	listSnapshot     = basePackage + "ListSerializerSnapshot"
	mapSnapshot      = basePackage + "MapSerializerSnapshot"
	setSnapshot      = basePackage + "SetSerializerSnapshot"
	arraySnapshot    = basePackage + "GenericArraySerializerSnapshot"
	enumSnapshot     = basePackage + "EnumSerializer$EnumSerializerSnapshot"
	tupleSnapshot    = runtimePackage + "TupleSerializerSnapshot"
	nullableSnapshot = runtimePackage + "NullableSerializer$NullableSerializerSnapshot"
	pojoSnapshot     = runtimePackage + "PojoSerializerSnapshot"
	kryoSnapshot     = runtimePackage + "kryo.KryoSerializerSnapshot"
	ttlSnapshot      = statePackage + "ttl.TtlStateFactory$TtlSerializerSnapshot"
	ttlAwareSnapshot = statePackage + "ttl.TtlAwareSerializerSnapshot"
	timerSnapshot    = "org.apache.flink.streaming.api.operators.TimerSerializerSnapshot"

	compositeMagic = 911108
	nestedMagic    = 1333245
	tableMagic     = 5440760593776

	// maxDepth bounds the nesting of types, and so of values.
	maxDepth = 64
)

// simpleTypes are the snapshots that have no body, by class.
var simpleTypes = func() map[string]*Type {
	types := map[string]*Type{
		windowsPackage + "TimeWindow$Serializer$TimeWindowSerializerSnapshot":     {Kind: Window},
		windowsPackage + "GlobalWindow$Serializer$GlobalWindowSerializerSnapshot": {Kind: GlobalWindow},
		simpleSnapshot(statePackage, "VoidNamespace"):                             {Kind: Void},
	}
	for name, kind := range map[string]Kind{
		"Boolean": Bool, "Byte": Byte, "Short": Short, "Char": Char, "Int": Int,
		"Long": Long, "Float": Float, "Double": Double, "String": String,
	} {
		scalar := &Type{Kind: kind}
		array, arrayName := &Type{Kind: List, Elem: scalar}, name+"PrimitiveArray"
		if kind == Byte {
			array = &Type{Kind: Bytes}
		}
		if kind == String {
			arrayName = "StringArray"
		}
		types[simpleSnapshot(basePackage, name)] = scalar
		types[simpleSnapshot(basePackage+"array.", arrayName)] = array
	}
	return types
}()

func simpleSnapshot(javaPackage, name string) string {
	return javaPackage + name + "Serializer$" + name + "SerializerSnapshot"
}

// snapshotReader turns serializer snapshots into types. After an error the
// types that it returns are meaningless, but never nil.
type snapshotReader struct {
	decoder
	depth int
	// passUnknown moves past the body of a snapshot whose layout is not known.
	passUnknown func(class string)
}

// topLevel reads the snapshot of a key, or one in a state's description.
func (r *snapshotReader) topLevel() *Type {
	r.expect("the version of a serializer snapshot's envelope", 2)
	return r.snapshot()
}

func (r *snapshotReader) snapshot() *Type {
	r.depth++
	defer func() { r.depth-- }()
	if r.depth > maxDepth {
		r.failf("types are nested more than %d deep", maxDepth)
	}
	class, version := r.utf(), r.i32()
	if !isClassName(class) {
		r.failf("a serializer snapshot has no valid class name")
	}
	switch {
	case r.err != nil:
		return customType(class)
	case version == 3 && simpleTypes[class] != nil:
		return simpleTypes[class]
	case version == 3 && class == enumSnapshot:
		enum := &Type{Kind: Enum, Class: r.utf()}
		r.each(2, func() { enum.Constants = append(enum.Constants, r.utf()) })
		return enum
	case version == 2 && class == pojoSnapshot:
		pojo := &Type{Kind: POJO, Class: r.utf(), Fields: r.typeTable(), Subclasses: r.typeTable()}
		pojo.registered = len(pojo.Subclasses)
		pojo.Subclasses = append(pojo.Subclasses, r.typeTable()...)
		return pojo
	case version == 2 && class == kryoSnapshot:
		kryo := &Type{Kind: Opaque, Reason: Kryo, Class: r.utf()}
		for range 3 {
			r.table(func(string, []byte) {})
		}
		return kryo
	case version == 1 && class == ttlAwareSnapshot:
		r.bool()
		return r.snapshot()
	case r.nextIs(compositeMagic):
		return r.composite(class, r.i32())
	}
	r.passUnknown(class)
	return customType(class)
}

func customType(class string) *Type { return &Type{Kind: Opaque, Reason: Custom, Class: class} }

func isClassName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) })
}

func (r *snapshotReader) composite(class string, version int) *Type {
	switch {
	case version == 1 && class == listSnapshot:
		return &Type{Kind: List, Elem: r.exactly(1)[0].Type}
	case version == 1 && class == setSnapshot:
		return &Type{Kind: List, Elem: r.exactly(1)[0].Type, elemFlag: trueIfNull}
	case version == 1 && class == arraySnapshot:
		r.utf()
		return &Type{Kind: List, Elem: r.exactly(1)[0].Type, elemFlag: trueIfPresent}
	case version == 1 && class == mapSnapshot:
		parts := r.exactly(2)
		return &Type{Kind: Map, Key: parts[0].Type, Elem: parts[1].Type, elemFlag: trueIfNull}
	case version == 2 && class == tupleSnapshot:
		return &Type{Kind: Tuple, Class: r.utf(), Fields: r.nested()}
	case version == 2 && class == ttlSnapshot:
		return &Type{Kind: Tuple, Fields: r.exactly(2), wrapper: ttlWrapper}
	case version == 2 && class == timerSnapshot:
		return &Type{Kind: Tuple, Fields: r.exactly(2), wrapper: timerWrapper}
	case version == 2 && class == nullableSnapshot:
		padding := r.i32()
		inner := *r.exactly(1)[0].Type
		if padding < 0 || inner.Nullable {
			r.failf("a nullable type has negative padding, or wraps another")
		}
		inner.Nullable, inner.padding = true, padding
		return &inner
	case r.nextIs(nestedMagic):
		r.nestedList()
	default:
		r.passUnknown(class)
	}
	return customType(class)
}

// nested reads the parts of a composite, of which there is at least one. Every
// value therefore takes at least one byte.
func (r *snapshotReader) nested() []Field {
	r.expect("the mark of nested snapshots", nestedMagic)
	parts := r.nestedList()
	if len(parts) == 0 {
		r.failf("a composite type has no parts")
	}
	return parts
}

func (r *snapshotReader) nestedList() (parts []Field) {
	r.expect("the version of nested snapshots", 1)
	r.each(6, func() { parts = append(parts, Field{"f" + strconv.Itoa(len(parts)), r.snapshot()}) })
	return parts
}

// exactly returns n parts, even after an error.
func (r *snapshotReader) exactly(n int) []Field {
	parts := r.nested()
	if len(parts) != n {
		r.failf("a composite type has %d parts, not %d", len(parts), n)
	}
	for len(parts) < n {
		parts = append(parts, Field{Type: longType})
	}
	return parts
}

// table calls row with each name and its second blob, which is nil if absent.
func (r *snapshotReader) table(row func(name string, blob []byte)) {
	if r.i64() != tableMagic {
		r.failf("a table of fields or classes lacks its mark")
	}
	optional := func() []byte {
		if !r.bool() {
			return nil
		}
		return r.take(r.count(1))
	}
	r.each(4, func() {
		name := r.utf()
		optional()
		row(name, optional())
	})
}

// typeTable reads a POJO's fields or subclasses. Each has a length, so an
// unknown snapshot makes just that row opaque.
func (r *snapshotReader) typeTable() (rows []Field) {
	r.table(func(name string, blob []byte) {
		if blob == nil {
			rows = append(rows, Field{name, customType(name)})
			return
		}
		var unknown *Type
		row := snapshotReader{decoder: sliceDecoder(blob, r.limit), depth: r.depth}
		row.passUnknown = func(class string) {
			if row.err == nil {
				unknown = customType(class)
				row.fail(reachedOpaque{unknown})
			}
		}
		t := row.snapshot()
		if row.expectEnd(); unknown != nil {
			t = unknown
		} else {
			r.fail(row.err)
		}
		rows = append(rows, Field{name, t})
	})
	return rows
}
