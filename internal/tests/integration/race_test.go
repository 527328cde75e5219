//go:build race

package integration

// The race detector is too slow for a value at the limit, so that is left to the run without it.
const largestValue = 2 << 20
