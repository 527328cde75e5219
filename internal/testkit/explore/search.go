// Package explore visits every state of a model, breadth first. Only tests use it.
//
// It also copies and fingerprints values through their unexported fields, so that
// a state machine needs no code of its own to be searched.
package explore

import (
	"errors"
	"slices"
)

// Model is a system with states S and moves M, and finitely many reachable states.
type Model[S, M any] struct {
	Start S
	Moves func(S) []M
	// Apply returns the next state and leaves the given one as it was. An error is a broken promise.
	Apply       func(S, M) (S, error)
	Fingerprint func(S) Sum
	// Benign picks the moves that need no luck and no outside help. The search checks
	// that they lead from every state to one that has none, and that AtRest accepts it.
	Benign func(M) bool
	AtRest func(S) error
}

// Result is the outcome of a search.
type Result[M any] struct {
	States, Moves int
	// Err is the first broken promise, and Trace a shortest way to it.
	Err   error
	Trace []M
}

// atRest stands in for the successor of a state that has no benign move.
const atRest = -1

type visit[M any] struct {
	parent int32
	move   M
	// onward is where the state's first benign move leads.
	onward int32
}

// Search runs until it has seen every state, or a promise is broken.
func Search[S, M any](model Model[S, M]) (result Result[M]) {
	visits := []visit[M]{{onward: atRest}}
	seen := map[Sum]int32{model.Fingerprint(model.Start): 0}
	broken := func(at int32, err error, last ...M) Result[M] {
		for result.Trace = last; at != 0; at = visits[at].parent {
			result.Trace = append(result.Trace, visits[at].move)
		}
		slices.Reverse(result.Trace)
		result.Err = err
		return result
	}

	for at, queue := int32(0), []S{model.Start}; len(queue) > 0; at, queue = at+1, queue[1:] {
		state := queue[0]
		clear(queue[:1])
		result.States++
		for _, move := range model.Moves(state) {
			result.Moves++
			next, err := model.Apply(state, move)
			if err != nil {
				return broken(at, err, move)
			}
			sum := model.Fingerprint(next)
			to, known := seen[sum]
			if !known {
				to = int32(len(visits))
				seen[sum], visits, queue = to, append(visits, visit[M]{at, move, atRest}), append(queue, next)
			}
			if visits[at].onward == atRest && model.Benign(move) {
				visits[at].onward = to
			}
		}
		if visits[at].onward == atRest {
			if err := model.AtRest(state); err != nil {
				return broken(at, err)
			}
		}
	}
	if at, found := findCircle(visits); found {
		return broken(at, errors.New("benign moves go round in a circle from here"))
	}
	return result
}

// findCircle returns the first state whose benign moves never come to rest.
func findCircle[M any](visits []visit[M]) (int32, bool) {
	// reachedFrom is one more than the first state whose walk came by.
	reachedFrom := make([]int32, len(visits))
	for start := range int32(len(visits)) {
		at := start
		for ; at != atRest && reachedFrom[at] == 0; at = visits[at].onward {
			reachedFrom[at] = start + 1
		}
		if at != atRest && reachedFrom[at] == start+1 {
			return start, true
		}
	}
	return 0, false
}
