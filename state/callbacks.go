package state

import "github.com/cairn-state/cairn/internal/sys/guard"

// Each call holds the store's guard, which turns other goroutines away. These
// helpers let go of it while the program's own code runs, which may use any state.

func yieldOutside[T any](g *guard.Guard, yield func(T, error) bool, item T, err error) bool {
	g.Leave()
	defer g.Await()
	return yield(item, err)
}

func yieldErrorOutside[T any](g *guard.Guard, yield func(T, error) bool, err error) {
	if err != nil {
		var zero T
		yieldOutside(g, yield, zero, err)
	}
}

func combineOutside[V any](g *guard.Guard, combine func(a, b V) V, a, b V) V {
	g.Leave()
	defer g.Await()
	return combine(a, b)
}
