// Package structs moves Go values to and from the encoding of package tagged.
// It studies a type once, and then reaches its fields by their offsets.
package structs

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/cairn-state/cairn/codec/internal/gotype"
	"github.com/cairn-state/cairn/internal/format/shape"
	"github.com/cairn-state/cairn/internal/format/tagged"
)

// op says how a type is stored.
type op uint8

const (
	opBool op = iota
	opInt
	opUint
	opFloat32
	opFloat64
	opString
	opBytes
	opByteArray
	opTime
	opPointer
	opSlice
	opArray
	opMap
	opStruct
	opMethods
)

// node is the plan of one type.
type node struct {
	op     op
	goType reflect.Type
	size   uintptr
	shape  *shape.Type

	key, elem *node
	fields    []field
	byID      map[tagged.FieldID]int
	methods   *gotype.Methods
	// flat is nil unless it is a flat struct.
	flat *tagged.Flat
}

type field struct {
	id     tagged.FieldID
	offset uintptr
	*node
	name string
}

// Plan says how to store one type. It never changes.
type Plan struct {
	root *node
	// Ordered is false if a part of the type has no order, or one that its bytes may not keep.
	Ordered bool
	// NoKey says why the type cannot be a key, or is nil.
	NoKey error
}

// PlanOf returns the plan of t, or why there can be none.
func PlanOf(t reflect.Type) (*Plan, error) {
	p := planner{Plan: &Plan{Ordered: true}, nodes: map[reflect.Type]*node{}}
	var err error
	p.root, err = p.plan(t)
	return p.Plan, err
}

// Shape returns the shape of the type.
func (p *Plan) Shape() *shape.Type { return p.root.shape }

// Flat returns the quicker way for a type that is a flat struct, or else nil.
func (p *Plan) Flat() *tagged.Flat { return p.root.flat }

type planner struct {
	*Plan
	nodes map[reflect.Type]*node
}

// processBound has the packages whose structs mean something only to the process that made them.
var processBound = []string{"os", "reflect", "sync", "time", "unique", "weak"}

func (p *planner) plan(t reflect.Type) (n *node, err error) {
	if n = p.nodes[t]; n != nil {
		return n, nil
	}
	n = &node{goType: t, size: t.Size(), shape: &shape.Type{}}
	p.nodes[t] = n
	if scalar := gotype.Scalar(t); scalar != nil {
		n.op, n.shape = scalarOp(scalar), scalar
		return n, nil
	}
	if gotype.IsTime(t) {
		n.op, n.shape.Kind = opTime, shape.Time
		return n, nil
	}
	if n.methods = gotype.MethodsOf(t); n.methods != nil {
		n.op, n.shape, p.Ordered = opMethods, n.methods.Marshalled(t), false
		return n, nil
	}
	switch kind := t.Kind(); {
	case kind == reflect.Struct && !slices.Contains(processBound, t.PkgPath()):
		return n, p.planStruct(n)
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		n.op, n.shape.Kind = opBytes, shape.Bytes
		return n, nil
	case kind == reflect.Array && t.Elem().Kind() == reflect.Uint8 && t.Len() > 0:
		n.op, n.shape.Kind, n.shape.Size = opByteArray, shape.Bytes, t.Len()
		return n, nil
	case kind == reflect.Complex64:
		return n, p.planAs(n, reflect.TypeFor[[2]float32]())
	case kind == reflect.Complex128:
		return n, p.planAs(n, reflect.TypeFor[[2]float64]())
	case kind == reflect.Pointer:
		n.op, n.shape.Kind = opPointer, shape.Pointer
	case kind == reflect.Slice:
		n.op, n.shape.Kind = opSlice, shape.Slice
	case kind == reflect.Array:
		n.op, n.shape.Kind, n.shape.Size = opArray, shape.Array, t.Len()
	case kind == reflect.Map:
		n.op, n.shape.Kind, p.Ordered = opMap, shape.Map, false
		if n.key, err = p.plan(t.Key()); err != nil {
			return nil, err
		}
		if n.shape.Key = n.key.shape; n.key.hasIdentity() {
			return nil, fmt.Errorf("the keys of a %v hold pointers, so they would not be found again", t)
		}
	default:
		return nil, fmt.Errorf("a %v cannot be stored; use a concrete type that holds data, or leave the field out with the tag `cairn:\"-\"`", t)
	}
	if n.elem, err = p.plan(t.Elem()); err != nil {
		return nil, err
	}
	n.shape.Elem = n.elem.shape
	return n, nil
}

func scalarOp(t *shape.Type) op {
	if t.Kind == shape.Float && t.Size == 32 {
		return opFloat32
	}
	return map[shape.Kind]op{shape.Bool: opBool, shape.Int: opInt, shape.Uint: opUint, shape.Float: opFloat64, shape.String: opString}[t.Kind]
}

// planAs stores a type as another of the same layout.
func (p *planner) planAs(n *node, layout reflect.Type) error {
	as, err := p.plan(layout)
	if err == nil {
		*n = *as
	}
	return err
}

func (n *node) hasIdentity() bool {
	return n.op == opPointer || n.op == opArray && n.elem != nil && n.elem.hasIdentity() ||
		slices.ContainsFunc(n.fields, func(f field) bool { return f.hasIdentity() })
}

func (p *planner) planStruct(n *node) error {
	n.op, n.shape.Kind, n.shape.Name = opStruct, shape.Struct, gotype.Name(n.goType)
	n.byID = map[tagged.FieldID]int{}
	for goField := range n.goType.Fields() {
		if err := p.planField(n, goField); err != nil {
			return shape.In(goField.Name, err)
		}
	}
	n.flat = flatOf(n.fields)
	return nil
}

func flatOf(fields []field) *tagged.Flat {
	flat := make([]tagged.FlatField, len(fields))
	for i, f := range fields {
		flat[i] = tagged.FlatField{ID: f.id, Offset: f.offset, Kind: f.goType.Kind(), Size: f.size}
	}
	return tagged.NewFlat(flat)
}

func (p *planner) planField(n *node, goField reflect.StructField) error {
	tag := gotype.TagOf(goField)
	switch {
	case goField.Name == "_":
		return nil
	case tag.Skip:
		p.NoKey = shape.In(goField.Name, errors.New("it is not stored, so keys that differ in it would be one key"))
		return nil
	case tag.Unknown != "":
		return fmt.Errorf("its tag has the option %q, but there is only \"new\"", tag.Unknown)
	}
	name := cmp.Or(tag.Name, goField.Name)
	id := tagged.IDOf(name)
	if other, taken := n.byID[id]; taken {
		return fmt.Errorf("its stored name has the same ID as that of %s; give it another with a tag such as `cairn:\"%s2\"`", n.fields[other].name, name)
	}
	plan, err := p.plan(goField.Type)
	if err != nil {
		return err
	}
	n.byID[id] = len(n.fields)
	n.fields = append(n.fields, field{id: id, offset: goField.Offset, node: plan, name: goField.Name})
	n.shape.Fields = append(n.shape.Fields, shape.Field{Name: name, Type: plan.shape, New: tag.New})
	return nil
}
