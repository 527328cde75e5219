package protocodec_test

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/cairn-state/cairn/codec/protocodec"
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
