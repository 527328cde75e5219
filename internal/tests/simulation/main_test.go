package simulation

import (
	"log/slog"
	"runtime/debug"
	"slices"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// underRace makes the tests take a sample of their usual work, which would cost ten times as much.
var underRace = func() bool {
	build, known := debug.ReadBuildInfo()
	return known && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}()

var silent = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
