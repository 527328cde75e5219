package registry

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cairn-state/cairn/ref"
)

// Prefix begins the name of every object that an attempt writes.
const Prefix = "data/"

// objectName is unique for good: no two attempts are alike, and each counts its uploads.
func objectName(writer ref.Attempt, serial uint64) string {
	return fmt.Sprintf("%s%s-%d", Prefix, writer, serial)
}

func parseName(name string) (writer ref.Attempt, serial uint64, ok bool) {
	rest, ok := strings.CutPrefix(name, Prefix)
	fields := strings.SplitN(rest, "-", 3)
	if !ok || len(fields) != 3 {
		return ref.Attempt{}, 0, false
	}
	var numbers [3]uint64
	for i, field := range fields {
		number, err := strconv.ParseUint(field, 10, 64)
		// Cairn writes no leading zeros, so "2024-01-05" is somebody else's file.
		if err != nil || len(field) > 1 && field[0] == '0' {
			return ref.Attempt{}, 0, false
		}
		numbers[i] = number
	}
	return ref.Attempt{Epoch: ref.Epoch(numbers[0]), Number: numbers[1]}, numbers[2], true
}

// Writer returns the attempt that wrote an object. It reports false for a name that is not Cairn's.
func Writer(name string) (ref.Attempt, bool) {
	writer, _, ok := parseName(name)
	return writer, ok
}
