package s3_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/cairn-state/cairn/internal/s3test"
	"github.com/cairn-state/cairn/storage"
	"github.com/cairn-state/cairn/storage/storagetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConforms(t *testing.T) {
	storagetest.Run(t, func(t *testing.T) storage.Storage { return s3test.New(t).Store() })
}
