package s3_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/cairn-state/cairn/internal/testkit/s3test"
	"github.com/cairn-state/cairn/storage"
)

func BenchmarkStore(b *testing.B) {
	for _, size := range []int{4 << 10, 64 << 20} {
		store, data := s3test.New(b).Store(), bytes.Repeat(large(), 7)[:size]
		must(b, create(b.Context(), store, "read", data))
		created := 0
		b.Run(fmt.Sprintf("create/%dKiB", size>>10), func(b *testing.B) {
			b.SetBytes(int64(size))
			for b.Loop() {
				created++
				must(b, create(b.Context(), store, fmt.Sprint(created), data))
			}
		})
		b.Run(fmt.Sprintf("read/%dKiB", size>>10), func(b *testing.B) {
			b.SetBytes(int64(size))
			for b.Loop() {
				reader, err := store.Read(b.Context(), "read", 0, storage.ToEnd)
				must(b, err)
				_, err = io.Copy(io.Discard, reader)
				must(b, errors.Join(err, reader.Close()))
			}
		})
	}
}
