// Package protocodec is the codec of Protocol Buffers messages. It is apart from
// package codec so that programs without protobuf do not link it.
package protocodec

import (
	"errors"
	"fmt"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/internal/format/shape"
)

// Of returns the codec of a generated message type, as in Of[pb.Order](). It is
// named "protobuf(" + the message's full name + ")".
//
// Fields may be added, removed and renamed; a declaration refuses a field number
// whose type has changed. It also refuses the codec for keys, since equal messages
// need not have equal bytes from one build to the next. A write refuses a nil message.
func Of[T any, M interface {
	*T
	proto.Message
}]() codec.Codec[M] {
	return messages[T, M]{M(new(T)).ProtoReflect().Descriptor()}
}

type messages[T any, M interface {
	*T
	proto.Message
}] struct {
	descriptor protoreflect.MessageDescriptor
}

func (c messages[T, M]) Name() string { return "protobuf(" + string(c.descriptor.FullName()) + ")" }

func (c messages[T, M]) Append(dst []byte, message M) ([]byte, error) {
	if message == nil {
		return nil, errors.New("a nil message would be read back as an empty one")
	}
	out, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(dst, message)
	// Marshal takes any depth, but Unmarshal does not. A shorter message cannot be too deep.
	if err == nil && len(out)-len(dst) >= protowire.DefaultRecursionLimit {
		if _, err := c.Decode(out[len(dst):]); err != nil {
			return nil, fmt.Errorf("the message could not be read back: %w", err)
		}
	}
	return out, err
}

func (c messages[T, M]) Decode(data []byte) (M, error) {
	message := M(new(T))
	return message, proto.Unmarshal(data, message)
}

func (c messages[T, M]) ForKeys(use shape.KeyUse) (codec.Codec[M], error) {
	if use == shape.Canonical {
		return nil, errors.New("a protobuf message cannot be a key, since equal ones need not have equal bytes; use codec.Struct of its fields")
	}
	return c, nil
}

func (c messages[T, M]) Shape() (*shape.Type, error) { return shapes{}.ofMessage(c.descriptor), nil }

type shapes map[protoreflect.FullName]*shape.Type

func (s shapes) ofMessage(message protoreflect.MessageDescriptor) *shape.Type {
	if t := s[message.FullName()]; t != nil {
		return t
	}
	t := &shape.Type{Kind: shape.Message}
	s[message.FullName()] = t
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		element := s.ofElement(field)
		if field.Cardinality() == protoreflect.Repeated {
			element = &shape.Type{Kind: shape.Slice, Elem: element}
		}
		t.Fields = append(t.Fields, shape.Field{Name: strconv.Itoa(int(field.Number())), Type: element})
	}
	return t
}

func (s shapes) ofElement(field protoreflect.FieldDescriptor) *shape.Type {
	switch field.Kind() {
	case protoreflect.MessageKind:
		return s.ofMessage(field.Message())
	case protoreflect.Int32Kind, protoreflect.EnumKind:
		return &shape.Type{Kind: shape.Int, Size: 32}
	case protoreflect.Int64Kind:
		return &shape.Type{Kind: shape.Int, Size: 64}
	case protoreflect.Uint32Kind:
		return &shape.Type{Kind: shape.Uint, Size: 32}
	case protoreflect.Uint64Kind:
		return &shape.Type{Kind: shape.Uint, Size: 64}
	default:
		return &shape.Type{Kind: shape.Binary, Name: field.Kind().String()}
	}
}
