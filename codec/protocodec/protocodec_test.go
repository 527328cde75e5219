package protocodec_test

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/cairn-state/cairn/codec/protocodec"
	"github.com/cairn-state/cairn/internal/format/shape"
)

func ExampleOf() {
	names := protocodec.Of[wrapperspb.StringValue]()

	data, _ := names.Append(nil, wrapperspb.String("cairn"))
	message, err := names.Decode(data)
	fmt.Println(names.Name(), message.GetValue(), err)
	// Output: protobuf(google.protobuf.StringValue) cairn <nil>
}

func TestMessagesDoNotAliasTheirBytes(t *testing.T) {
	blobs := protocodec.Of[wrapperspb.BytesValue]()
	data, err := blobs.Append(nil, wrapperspb.Bytes([]byte("blob")))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := blobs.Decode(data[:len(data)-1]); err == nil {
		t.Error("a message that was cut short was accepted")
	}
	message, err := blobs.Decode(data)
	clear(data)
	if err != nil || string(message.GetValue()) != "blob" {
		t.Errorf("got %v, %v", message, err)
	}
}

func TestWhatCouldNotBeReadBackIsRefused(t *testing.T) {
	values := protocodec.Of[structpb.Value]()
	deep := structpb.NewNullValue()
	for range 6000 {
		deep = structpb.NewListValue(&structpb.ListValue{Values: []*structpb.Value{deep}})
	}
	for i, message := range []*structpb.Value{nil, deep} {
		if _, err := values.Append(nil, message); err == nil {
			t.Errorf("message %d was accepted", i)
		}
	}
}

func TestTheShapeHasFieldsByNumber(t *testing.T) {
	const want = "message{1 []message{1 int32; 2 binary:double; 3 binary:string; 4 binary:bool; 5 message{1 []message{1 binary:string; 2 #3}}; 6 #1}}"
	if got, err := shape.Of(protocodec.Of[structpb.ListValue]()); err != nil || got.String() != want {
		t.Errorf("got %s, %v", got, err)
	}
}
