package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/cairn-state/cairn/bench/internal/trial"
)

// writeTables prints the medians over all runs, and then the targets that they can be held against.
func writeTables(w io.Writer, results []trial.Result) error {
	all := group(results)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	writeMedians(table, all)
	fmt.Fprintln(table)
	writeTargets(table, all)
	return table.Flush()
}

func writeRow(w io.Writer, cells ...string) { fmt.Fprintln(w, strings.Join(cells, "\t")) }

func writeMedians(w io.Writer, all runs) {
	others := []metric{checkpointP50, checkpointMax, restoreTime, pauseP99, longestWrite, peakRSS}
	heading := []string{"workload", "backend", "runs", throughput.name, "spread", "cairn's lead"}
	for _, m := range others {
		heading = append(heading, m.name)
	}
	writeRow(w, heading...)
	for _, name := range workloadOrder {
		for _, backend := range backendOrder {
			t := turn{name, backend}
			rates := all.values(t, throughput)
			if len(rates) == 0 {
				continue
			}
			rate, spread, lead := trial.Median(rates), "-", "-"
			if len(rates) > 1 {
				spread = fmt.Sprintf("%.0f%%", 100*(slices.Max(rates)-slices.Min(rates))/rate)
			}
			if ours := all.median(turn{name, trial.Cairn}, throughput); ours > 0 && backend != trial.Cairn {
				lead = times(ours / rate)
			}
			row := []string{name, backend, fmt.Sprint(len(rates)), figure(rate), spread, lead}
			for _, m := range others {
				row = append(row, figure(all.median(t, m)))
			}
			writeRow(w, row...)
		}
	}
}

func writeTargets(w io.Writer, all runs) {
	var rows [][]string
	missed := 0
	add := func(met bool, cells ...string) {
		verdict := "ok"
		if !met {
			verdict = "MISS"
			missed++
		}
		rows = append(rows, append(cells, verdict))
	}
	for _, name := range workloadOrder {
		for _, t := range targetsOf(name) {
			ours, theirs := all.median(turn{name, trial.Cairn}, t.metric), all.median(turn{baseline(name), t.against}, t.metric)
			if ours > 0 && theirs > 0 {
				met, bound := t.judge(ours / theirs)
				add(met, name, t.metric.name, figure(ours), t.against, figure(theirs), times(ours/theirs), bound)
			}
		}
		for _, l := range limits {
			if ours := all.median(turn{name, trial.Cairn}, l.metric); ours > 0 {
				add(ours < l.below, name, l.metric.name, figure(ours), "-", "-", "-", "< "+figure(l.below))
			}
		}
	}
	if len(rows) == 0 {
		fmt.Fprintln(w, "No target applies to these runs.")
		return
	}
	writeRow(w, "workload", "figure", "cairn", "against", "theirs", "ratio", "target", "verdict")
	for _, row := range rows {
		writeRow(w, row...)
	}
	fmt.Fprintf(w, "\nMissed %d of the %d targets that these runs measure.\n", missed, len(rows))
}

func times(ratio float64) string { return figure(ratio) + "×" }

// figure keeps at least three digits, and shows what was not measured as a dash.
func figure(value float64) string {
	switch {
	case value == 0:
		return "-"
	case value < 100:
		return fmt.Sprintf("%.3g", value)
	default:
		return message.NewPrinter(language.English).Sprintf("%.0f", value)
	}
}
