package config

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

// Bytes is a size in memory. As text it is a number, with or without a unit: "4096", "256MiB", "1.5 GB".
type Bytes int64

// The binary units.
const (
	KiB Bytes = 1 << (10 * (iota + 1))
	MiB
	GiB
)

var units = []struct {
	name string
	size Bytes
}{{"GiB", GiB}, {"MiB", MiB}, {"KiB", KiB}, {"GB", 1e9}, {"MB", 1e6}, {"kB", 1e3}, {"B", 1}}

// String uses the first unit that divides the size.
func (b Bytes) String() string {
	for _, unit := range units {
		if b != 0 && b%unit.size == 0 {
			return strconv.FormatInt(int64(b/unit.size), 10) + unit.name
		}
	}
	return "0"
}

// UnmarshalText reads a size, with its unit in any letter case.
func (b *Bytes) UnmarshalText(text []byte) error {
	digits := strings.ToLower(string(text))
	size := Bytes(1)
	for _, unit := range units {
		if rest, found := strings.CutSuffix(digits, strings.ToLower(unit.name)); found {
			digits = rest
			size = unit.size
			break
		}
	}
	count, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	count *= float64(size)
	if err != nil || math.IsNaN(count) || math.Abs(count) >= 1<<62 {
		return errors.New(`expected a size such as "256MiB"`)
	}
	*b = Bytes(math.Round(count))
	return nil
}
