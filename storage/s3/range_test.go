package s3

import (
	"testing"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
)

func FuzzContentRange(f *testing.F) {
	for _, seed := range []string{"bytes 0-5/6", "bytes 6-5/6", "bytes -1-5/6", "bytes 0-5/*", "bytes 0-5/-6", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		if first, size, err := rangeOf(&awss3.GetObjectOutput{ContentRange: &header}); err == nil && (first < 0 || first >= size) {
			t.Errorf("accepted byte %d of %d", first, size)
		}
	})
}
