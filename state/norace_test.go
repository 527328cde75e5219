//go:build !race

package state_test

// raceSlowdown divides the size of the largest tests.
const raceSlowdown = 1
