package objectname

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cairn-state/cairn/ref"
)

// DataPrefix begins the name of every object that an attempt writes.
const DataPrefix = "data/"

// Data returns the name of an upload, which is unique for good: no two attempts are alike, and each counts its uploads.
func Data(writer ref.Attempt, serial uint64) string {
	return fmt.Sprintf("%s%s-%d", DataPrefix, writer, serial)
}

// ParseData undoes Data. It reports false for a name that is not Cairn's.
func ParseData(name string) (writer ref.Attempt, serial uint64, ok bool) {
	rest, ok := strings.CutPrefix(name, DataPrefix)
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
	writer, _, ok := ParseData(name)
	return writer, ok
}
