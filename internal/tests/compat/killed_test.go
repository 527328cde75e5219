package compat

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestAJobKilledUnderTheFirstReleaseEndsWithExactOutput(t *testing.T) {
	const orders = 900
	for _, parallelism := range []int{1, 2, 3} {
		dir := t.TempDir()
		if err := os.CopyFS(dir, os.DirFS(filepath.Join("testdata", "killed"))); err != nil {
			t.Fatal(err)
		}
		if resumed, err := runShop(t.Context(), dir, parallelism, orders); err != nil || resumed != 360 {
			t.Fatalf("%d tasks resumed at order %d: %v", parallelism, resumed, err)
		}
		got, want := committedLines(dir), shopOutput(orders)
		for i := range min(len(got), len(want)) {
			if got[i] != want[i] {
				t.Fatalf("%d tasks wrote\n%sin place of\n%s", parallelism, got[i], want[i])
			}
		}
		if len(got) != len(want) {
			t.Fatalf("%d tasks wrote %d lines, not %d", parallelism, len(got), len(want))
		}
	}
}

// shopOutput works out the program's output in plain maps.
func shopOutput(orders int64) (lines []string) {
	type account struct {
		total     total
		basket    []order
		items     map[item]int64
		seen      map[string]int64
		hot       []int64
		reminders []int64
	}
	accounts := map[customer]*account{}
	add := func(words ...any) { lines = append(lines, fmt.Sprintln(words...)) }
	advance := func(to, windowEnd int64) {
		for who, a := range accounts {
			if windowEnd <= to && len(a.basket) > 0 {
				add("basket", who.Region, who.ID, windowEnd, centsOf(a.basket))
				a.basket = nil
			}
			for ; len(a.reminders) > 0 && a.reminders[0] <= to; a.reminders = a.reminders[1:] {
				add("reminder", who.Region, who.ID, a.reminders[0])
				clear(a.items)
			}
		}
	}
	var windowEnd int64
	for n := range orders {
		o, now := orderOf(n), timeOf(n)
		advance(now, windowEnd)
		windowEnd = now - now%shopWindow + shopWindow
		if accounts[o.Customer] == nil {
			accounts[o.Customer] = &account{items: map[item]int64{}, seen: map[string]int64{}}
		}
		a := accounts[o.Customer]
		a.hot = slices.DeleteFunc(a.hot, func(earlier int64) bool { return timeOf(earlier)+shopHotTTL <= now })
		add("order", n, a.total.Orders, a.total.Cents, a.total.Last, a.items[o.Item], now < a.seen[o.Item.Name]+shopSeenTTL, a.hot, n-n%170)

		a.total = total{a.total.Orders + 1, a.total.Cents + o.Cents, &o.Item}
		a.basket, a.hot, a.seen[o.Item.Name] = append(a.basket, o), append(a.hot, n), now
		if a.items[o.Item]++; n%10 == 0 {
			a.reminders = append(a.reminders, now+shopReminder)
		}
	}
	advance(math.MaxInt64, windowEnd)
	return slices.Sorted(slices.Values(lines))
}

func committedLines(dir string) (lines []string) {
	for _, name := range must(filepath.Glob(filepath.Join(dir, "out", "*.txt"))) {
		lines = slices.AppendSeq(lines, strings.Lines(string(must(os.ReadFile(name)))))
	}
	return slices.Sorted(slices.Values(lines))
}
