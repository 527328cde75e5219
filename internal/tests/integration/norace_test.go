//go:build !race

package integration

const largestValue = 64 << 20
