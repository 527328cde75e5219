//go:build !race

package cairn_test

const largestValue = 64 << 20
