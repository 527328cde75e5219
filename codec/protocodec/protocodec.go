// Package protocodec is the codec of Protocol Buffers messages. It is apart from
// package codec so that programs without protobuf do not link it.
package protocodec

import (
	"google.golang.org/protobuf/proto"

	"github.com/cairn-state/cairn/codec"
)

// Of returns the codec of a generated message type, as in Of[pb.Order](). It is
// named "protobuf(" + the message's full name + ")".
//
// Protobuf does not promise that equal messages have equal bytes from one build
// to the next, so use it for values and not for keys.
func Of[T any, M interface {
	*T
	proto.Message
}]() codec.Codec[M] {
	name := M(new(T)).ProtoReflect().Descriptor().FullName()
	return codec.New("protobuf("+string(name)+")",
		func(dst []byte, message M) ([]byte, error) {
			return proto.MarshalOptions{Deterministic: true}.MarshalAppend(dst, message)
		},
		func(data []byte) (M, error) {
			message := M(new(T))
			return message, proto.Unmarshal(data, message)
		})
}
