package statebackend_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/cairn-state/cairn/statebackend"
)

// Every stored checkpoint depends on these values. They come from the C
// implementation of XXH3, and cover each of its classes of input length.
func TestKeyGroupNeverChanges(t *testing.T) {
	if statebackend.KeyGroupFunction != "xxh3-64-high32" {
		t.Errorf("the function is now named %q", statebackend.KeyGroupFunction)
	}
	for _, test := range []struct {
		key  string
		want [3]int
	}{
		{"", [3]int{1, 22, 5763}},
		{"a", [3]int{6, 115, 29539}},
		{"N14228", [3]int{0, 2, 557}},
		{"\x00\xff", [3]int{4, 84, 21709}},
		{"sixteen-byte-key", [3]int{1, 35, 9016}},
		{strings.Repeat("k", 100), [3]int{6, 114, 29373}},
		{strings.Repeat("k", 200), [3]int{0, 6, 1662}},
		{strings.Repeat("k", 5000), [3]int{0, 18, 4664}},
	} {
		for i, groups := range []int{7, 128, statebackend.MaxKeyGroups} {
			if got := statebackend.KeyGroup([]byte(test.key), groups); got != test.want[i] {
				t.Errorf("KeyGroup(%.20q, %d) = %d, want %d", test.key, groups, got, test.want[i])
			}
		}
	}
}

func TestKeyGroupSpreadsSimilarKeys(t *testing.T) {
	var counts [128]int
	for n := range 1000 * len(counts) {
		counts[statebackend.KeyGroup([]byte(strconv.Itoa(n)), len(counts))]++
	}
	for group, count := range counts {
		if count < 850 || count > 1150 {
			t.Errorf("group %d has %d keys, want about 1000", group, count)
		}
	}
}

func TestTasksShareTheGroupsEvenlyAndAgreeOnOwners(t *testing.T) {
	for _, groups := range []int{1, 7, 128, statebackend.MaxKeyGroups} {
		for _, tasks := range []int{1, 2, 3, 5, 127, groups} {
			if tasks > groups {
				continue
			}
			next := 0
			for task := range tasks {
				owned := statebackend.GroupsOf(task, groups, tasks)
				if extra := owned.Len() - groups/tasks; owned.Start != next || extra < 0 || extra > 1 {
					t.Fatalf("task %d of %d owns %v of %d groups", task, tasks, owned, groups)
				}
				for ; next < owned.End; next++ {
					if owner := statebackend.TaskOf(next, groups, tasks); owner != task {
						t.Fatalf("group %d of %d is in task %d's range, but belongs to %d", next, groups, task, owner)
					}
				}
			}
			if next != groups {
				t.Errorf("%d tasks own %d of %d groups", tasks, next, groups)
			}
		}
	}
}
