package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestADayOfSilenceIsAnnouncedSeldomAndNeverFarBehind(t *testing.T) {
	const second, day = int64(1000), int64(24 * time.Hour / time.Millisecond)
	a := &announcer{receivers: 1, present: announcement{Partitions: 1, Watermark: noTime}, maxStep: maxClockStep.Milliseconds()}
	sent := 0
	lag := func(watermark int64, idle bool) int64 {
		if a.learn(watermark, idle); a.owes() {
			if err := a.announce(func(*kgo.Record) error { sent++; return nil }); err != nil {
				t.Fatal(err)
			}
		}
		return watermark - a.told.Watermark
	}
	lag(noTime, true)
	// The second silence must begin with small steps again.
	for _, from := range []int64{day, 2 * day} {
		for silence := int64(0); silence < day-second; silence += second {
			if behind := lag(from+silence, true); behind > min(silence/2, a.maxStep) {
				t.Fatalf("after %d ms of silence the readers are %d behind", silence, behind)
			}
		}
		if behind := lag(from+day-second, false); behind != 0 || a.told.Idle {
			t.Fatalf("the readers of an active sender are %d behind, with %+v", behind, a.told)
		}
	}
	if limit := 2 * (int(day/a.maxStep) + 20); sent > limit {
		t.Errorf("%d announcements, want at most %d", sent, limit)
	}
}
