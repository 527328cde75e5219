// Package fleet is the totals for each aircraft that two examples compute, and the file that they write.
package fleet

import (
	"github.com/cairn-state/cairn/examples/internal/flightdata"
	"github.com/cairn-state/cairn/state"
)

// Totals is the state of one aircraft.
type Totals struct {
	Flights, Miles int64
	// MaxDelay is nil while every flight has been cancelled.
	MaxDelay *int64
}

// Add counts one more flight.
func (t *Totals) Add(flight flightdata.Flight) {
	t.Flights++
	t.Miles += flight.Miles
	if !flight.Cancelled && (t.MaxDelay == nil || flight.Delay > *t.MaxDelay) {
		t.MaxDelay = &flight.Delay
	}
}

// Table is the totals by tail number.
type Table map[string]Totals

// Collect adds all the aircraft of a state.
func (t Table) Collect(aircraft *state.Value[string, Totals]) error {
	for entry, err := range aircraft.All() {
		if err != nil {
			return err
		}
		t[entry.Key] = entry.Value
	}
	return nil
}
