package window_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cairn-state/cairn"
	"github.com/cairn-state/cairn/codec"
	"github.com/cairn-state/cairn/window"
)

type joined = window.Joined[int, int, int]

func joinedLine(say say) func(joined) error {
	return func(j joined) error {
		key := j.Key
		j.Key = 0
		return say(key, fmt.Sprint(j))
	}
}

// pairLine is the line of two records, either of which may be nil.
func pairLine(left, right *step) string {
	var j joined
	if j.HasLeft = left != nil; j.HasLeft {
		j.Left, j.LeftAt = left.number, left.at
	}
	if j.HasRight = right != nil; j.HasRight {
		j.Right, j.RightAt = right.number, right.at
	}
	return fmt.Sprint(j)
}

func side(say say, outer bool) window.Side[int, int] {
	return window.Side[int, int]{Records: codec.Int, Late: lateLine[int](say), Outer: outer}
}

// sift parts the records of a key's steps into those in time and the late.
func sift(steps []step, lateness int64) (inTime, late []step) {
	watermark := int64(math.MinInt64)
	for _, s := range steps {
		switch {
		case s.advance:
			watermark = max(watermark, s.at)
		case s.at+lateness < watermark:
			late = append(late, s)
		default:
			inTime = append(inTime, s)
		}
	}
	return inTime, late
}

// passing returns the first step whose watermark is beyond a time.
func passing(steps []step, at int64) step {
	return steps[slices.IndexFunc(steps, func(s step) bool { return s.advance && s.at > at })]
}

func TestIntervalJoinsEqualTheModel(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) trial {
		from, lateness := random.Int64N(30)-20, someLateness(random)
		through, outer := from+random.Int64N(20), [2]bool{random.IntN(2) == 0, random.IntN(2) == 0}
		if random.IntN(2) == 0 { // wide enough for keys to be busy
			from, through = from-random.Int64N(60), through+random.Int64N(60)
		}
		declare := func(store *cairn.Store, say say) subject {
			interval := window.Between(millis(from), millis(through)).AllowLateness(millis(lateness))
			j := must(window.NewIntervalJoin(store, "j", codec.Int, interval, side(say, outer[0]), side(say, outer[1]), joinedLine(say)))
			return subject{func(key int, s step) error {
				return []func(int, int64, int) error{j.AddLeft, j.AddRight}[s.side](key, s.at, s.number)
			}, j.Advance}
		}
		model := func(steps []step, say func(step, string)) {
			records, late := sift(steps, lateness)
			for _, s := range late {
				say(s, fmt.Sprint("late ", s.at, s.number, false))
			}
			paired := map[step]bool{}
			for _, l := range records {
				for _, r := range records {
					if l.side == 0 && r.side == 1 && l.at+from <= r.at && r.at <= l.at+through {
						paired[l], paired[r] = true, true
						say(step{number: max(l.number, r.number)}, pairLine(&l, &r))
					}
				}
			}
			for _, s := range records {
				switch {
				case paired[s] || !outer[s.side]:
				case s.side == 0:
					say(passing(steps, s.at+max(0, through)+lateness), pairLine(&s, nil))
				default:
					say(passing(steps, s.at+max(0, -from)+lateness), pairLine(nil, &s))
				}
			}
		}
		return trial{declare: declare, model: model, sides: 2}
	})
}

func TestTableJoinsEqualTheModel(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) trial {
		lateness, outer := someLateness(random), random.IntN(2) == 0
		declare := func(store *cairn.Store, say say) subject {
			j := must(window.NewTableJoin(store, "j", codec.Int, millis(lateness), side(say, outer), side(say, false), joinedLine(say)))
			remove := func(key int, at int64, _ int) error { return j.RemoveRight(key, at) }
			return subject{func(key int, s step) error {
				return []func(int, int64, int) error{j.AddLeft, j.AddRight, remove}[s.side](key, s.at, s.number)
			}, j.Advance}
		}
		model := func(steps []step, say func(step, string)) {
			records, late := sift(steps, lateness)
			for _, s := range late {
				say(s, fmt.Sprint("late ", s.at, []int{s.number, s.number, 0}[s.side], s.side != 0))
			}
			for _, record := range records {
				if record.side != 0 {
					continue
				}
				due := passing(steps, record.at+lateness)
				var row *step
				for _, s := range steps {
					if !s.advance && s.side != 0 && s.number < due.number && s.at <= record.at && (row == nil || s.at >= row.at) {
						row = &s
					}
				}
				if row != nil && row.side == 1 {
					say(due, pairLine(&record, row))
				} else if outer {
					say(due, pairLine(&record, nil))
				}
			}
		}
		return trial{declare: declare, model: model, sides: 3, lasting: 1}
	})
}
