package builtin

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/cairn-state/cairn/internal/format/tagged"
)

// maxExact is the largest integer that every JSON reader keeps apart from its neighbours.
const maxExact = 1<<53 - 1

// decimal is the exact value of a number: digits times ten to the exponent. Equal ones are ==.
type decimal struct {
	negative bool
	digits   string
	exponent int
}

func decimalOf(number string) (d decimal, ok bool) {
	mantissa, exponent, scaled := strings.Cut(strings.ToLower(number), "e")
	mantissa, d.negative = strings.CutPrefix(mantissa, "-")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	power, err := strconv.ParseInt(exponent, 10, 16)
	if whole == "" || strings.Trim(whole+fraction, "0123456789") != "" || scaled && err != nil {
		return d, false
	}
	digits := strings.TrimLeft(whole+fraction, "0")
	if d.digits = strings.TrimRight(digits, "0"); d.digits == "" {
		return decimal{}, true
	}
	d.exponent = int(power) - len(fraction) + len(digits) - len(d.digits)
	return d, true
}

func sameNumber(a, b string) bool {
	x, okX := decimalOf(a)
	y, okY := decimalOf(b)
	return a == b || okX && okY && x == y
}

// integerDigits turns a whole number that is written as a float, such as 7.0, into plain digits.
func integerDigits(text []byte) (string, error) {
	number := bare(text)
	d, ok := decimalOf(number)
	if !ok || d.exponent < 0 || !strings.ContainsAny(number, ".eE") {
		return number, nil
	}
	f, err := strconv.ParseFloat(number, 64)
	if err != nil || math.Abs(f) > maxExact {
		return "", fmt.Errorf("the integer %.40s is written as a float, and is so large that it may have lost digits; give them all, in quotes", number)
	}
	return strconv.FormatInt(int64(f), 10), nil
}

// AppendInt appends n as a JSON number, or as a string if some readers would round it.
func AppendInt(dst []byte, n int64) []byte {
	if -maxExact <= n && n <= maxExact {
		return strconv.AppendInt(dst, n, 10)
	}
	return append(strconv.AppendInt(append(dst, '"'), n, 10), '"')
}

func appendUint(dst []byte, n uint64) []byte {
	if n <= maxExact {
		return strconv.AppendUint(dst, n, 10)
	}
	return append(strconv.AppendUint(append(dst, '"'), n, 10), '"')
}

// ParseInt reads an integer of so many bits, with or without quotes.
func ParseInt(text []byte, bits int) (int64, error) {
	digits, err := integerDigits(text)
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseInt(digits, 10, bits)
	if err != nil {
		return 0, expected(fmt.Sprintf("an int%d", bits), text)
	}
	return n, nil
}

func parseUint(text []byte, bits int) (uint64, error) {
	digits, err := integerDigits(text)
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseUint(digits, 10, bits)
	if err != nil {
		return 0, expected(fmt.Sprintf("a uint%d", bits), text)
	}
	return n, nil
}

// AppendFloat appends f as encoding/json would, or as "NaN", "Infinity" or "-Infinity".
func AppendFloat[T float32 | float64](dst []byte, f T) []byte {
	text, err := json.Marshal(f)
	switch {
	case err == nil:
		return append(dst, text...)
	case f > 0:
		return append(dst, `"Infinity"`...)
	case f < 0:
		return append(dst, `"-Infinity"`...)
	}
	return append(dst, `"NaN"`...)
}

// showFloat writes -0 with a point, without which Python would take it for the integer 0.
func showFloat[T float32 | float64](dst []byte, f T) []byte {
	if dst = AppendFloat(dst, f); f == 0 && math.Signbit(float64(f)) {
		return append(dst, ".0"...)
	}
	return dst
}

func parseFloat(text []byte, bits int, role Role) (float64, error) {
	f, err := strconv.ParseFloat(bare(text), bits)
	if err != nil {
		return 0, expected(fmt.Sprintf("a float%d", bits), text)
	}
	if role == CanonicalKey || math.IsNaN(f) {
		f = tagged.KeyFloat(f)
	}
	return f, nil
}
