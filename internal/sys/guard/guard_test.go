package guard

import "testing"

// BenchmarkCall is what the guard adds to each call on a state.
func BenchmarkCall(b *testing.B) {
	var g Guard
	for b.Loop() {
		if err := g.Enter(); err != nil {
			b.Fatal(err)
		}
		g.Leave()
	}
}
