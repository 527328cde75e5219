package main

import (
	"testing"

	"github.com/cairn-state/cairn/examples/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m, main) }

func TestKilledAndRescaledItEqualsTheSQL(t *testing.T) {
	t.Parallel()
	m := e2e.NewMachine(t)
	m.KillAndRescale(m.Follow("out/windows", e2e.Windows(t)), m.Follow("out/alternatives", e2e.Alternatives(t)))
}

func TestARowThatComesTooLateStopsTheRun(t *testing.T) {
	t.Parallel()
	m := e2e.NewMachine(t)
	const header = "time,tailnum,origin,dest,delay,distance\n"
	row := func(at string) string { return "2013-01-01T" + at + ":00Z,N1,EWR,IAH,0,1\n" }

	m.Write("in.csv", header+row("10:30")+row("10:29"))
	m.Start("-input in.csv").Fails("line 3, column time: 2013-01-01T10:29:00Z comes after a later row")

	m.Write("in.csv", header+row("10:30"))
	m.Start("-input in.csv -state state").Output()
	m.Write("in.csv", header+row("10:30")+row("12:00")) // two of its three windows are written already
	m.Start("-input in.csv -state state").Fails("line 3, column time: 2013-01-01T12:00:00Z")
}
