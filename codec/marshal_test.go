package codec_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/cairn-state/cairn/codec"
)

func jsonError[T any](value T) error {
	_, err := codec.JSON[T]().Append(nil, value)
	return err
}

func TestJSONRefusesAStructOfWhichItWouldKeepNothing(t *testing.T) {
	type hidden struct{ count int }
	type shown struct{ Count int }
	for _, err := range []error{jsonError(hidden{count: 1}), jsonError(&hidden{count: 1})} {
		if err == nil || !strings.Contains(err.Error(), "hidden has no exported field") {
			t.Errorf("got %v, want a refusal that names the type", err)
		}
	}
	for name, err := range map[string]error{
		"empty":          jsonError(struct{}{}),
		"embedded":       jsonError(struct{ shown }{}),
		"JSON marshaler": jsonError(time.Time{}),
		"text marshaler": jsonError(netip.Addr{}),
	} {
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
