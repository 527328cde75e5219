package main

import (
	"bytes"
	_ "embed"
	"html/template"
	"os"

	"github.com/cairn-state/cairn/bench/internal/trial"
)

//go:embed chart.svg.tmpl
var chartSource string

var chartTemplate = template.Must(template.New("chart").Parse(chartSource))

// The chart's measures, in pixels.
const (
	chartTop    = 78
	barPitch    = 17
	groupGap    = 14
	longestBar  = 420
	legendPitch = 170
)

var series = map[string]struct{ label, color string }{
	trial.Cairn:          {"Cairn", "#0b6e99"},
	trial.Pebble:         {"Pebble, no checkpoints", "#a8b0b8"},
	trial.FlinkChangelog: {"Flink, changelog", "#d9730d"},
	trial.FlinkHeap:      {"Flink, in memory", "#f0c08a"},
}

type chart struct {
	Height int
	Legend []mark
	Groups []barGroup
}

type barGroup struct {
	Name string
	Y    int
	Bars []mark
}

// mark is a bar or an entry of the legend.
type mark struct {
	X, Y, Width  int
	Color, Label string
}

// saveChart draws the median throughputs. Each workload has its own scale, from zero.
func saveChart(path string, results []trial.Result) error {
	all := group(results)
	c := chart{Height: chartTop}
	drawn := map[string]bool{}
	for _, name := range workloadOrder {
		if name == countPaced || name != baseline(name) && all[turn{name, trial.Cairn}] == nil {
			continue
		}
		rates, fastest := map[string]float64{}, 0.0
		for _, backend := range backendOrder {
			t := turn{baseline(name), backend}
			if backend == trial.Cairn {
				t.workload = name
			}
			rates[backend] = all.median(t, throughput)
			fastest = max(fastest, rates[backend])
		}
		if fastest == 0 {
			continue
		}
		g := barGroup{Name: name, Y: c.Height}
		for _, backend := range backendOrder {
			rate := rates[backend]
			if rate == 0 {
				continue
			}
			label := figure(rate)
			if theirs := rates[trial.FlinkChangelog]; backend == trial.Cairn && theirs > 0 {
				label += " (" + times(rate/theirs) + " Flink's changelog)"
			}
			g.Bars = append(g.Bars, mark{Y: c.Height, Width: max(1, int(longestBar*rate/fastest)), Color: series[backend].color, Label: label})
			c.Height += barPitch
			drawn[backend] = true
		}
		c.Groups = append(c.Groups, g)
		c.Height += groupGap
	}
	for _, backend := range backendOrder {
		if s := series[backend]; drawn[backend] {
			c.Legend = append(c.Legend, mark{X: len(c.Legend) * legendPitch, Color: s.color, Label: s.label})
		}
	}
	var svg bytes.Buffer
	if err := chartTemplate.Execute(&svg, c); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o666)
}
