package console

import (
	"math"
	"strconv"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
)

// chart has a bar for each slot that was measured, so a gap is not mistaken for zero.
type chart struct {
	Title        string
	Latest, Peak string
	From, To     string
	Width        int
	Bars         []bar
}

// A bar is 1 wide, and up to chartHeight high.
type bar struct {
	X, Y, Height int
	Label        string
}

const chartHeight = 100

func newChart(title, unit string, last slot, value func(slot) (v float64, measured bool)) chart {
	first := last - slots
	c := chart{Title: title, Width: slots + 1, From: first.start().Format("15:04"), To: last.start().Format("15:04")}
	var peak float64
	for s := first; s <= last; s++ {
		if v, measured := value(s); measured {
			peak = max(peak, v)
		}
	}
	c.Peak = amount(peak)
	for s := first; s <= last; s++ {
		v, measured := value(s)
		if !measured {
			continue
		}
		// Zero is a thin line, and anything more stands above that.
		height := 1
		if v > 0 {
			height += int(math.Ceil(v / peak * (chartHeight - 1)))
		}
		label := amount(v) + " " + unit
		c.Bars = append(c.Bars, bar{X: int(s - first), Y: chartHeight - height, Height: height, Label: s.start().Format(time.TimeOnly) + ": " + label})
		if s >= last-2 {
			c.Latest = label
		}
	}
	return c
}

func amount(v float64) string {
	if v >= 100 {
		return display.Number(int64(math.Round(v)))
	}
	return strconv.FormatFloat(math.Round(v*10)/10, 'f', -1, 64)
}
