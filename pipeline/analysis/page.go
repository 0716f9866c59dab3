package analysis

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"strconv"

	"github.com/draftgate/draftgate/kernels"
)

//go:embed page.html
var pageText string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"quote":   strconv.Quote,
	"percent": func(part, whole int) string { return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(max(whole, 1))) },
}).Parse(pageText))

// The plot's place within a chart's 380 × 250 units.
const plotLeft, plotRight, plotTop, plotBottom = 44, 364, 12, 210

type chart struct {
	Title, Across  string
	XTicks, YTicks []tick
	Lines          []line
}

type tick struct {
	At    float64
	Label string
}

type line struct {
	Rule   kernels.Rule
	Points []point
}

type point struct {
	X, Y, Low, High float64
	Label           string
}

func newChart(title, across string, lengths []Length, values func(Length) map[kernels.Rule]Estimate) chart {
	c := chart{Title: title, Across: across}
	var top float64
	for _, length := range lengths {
		for _, e := range values(length) {
			top = max(top, e.Mean+min(e.Margin, e.Mean))
		}
	}
	// The ticks are 1, 2 or 5 times a power of ten apart.
	step := 0.1
	for i := 0; top > 5*step; i++ {
		step *= [...]float64{2, 2.5, 2}[i%3]
	}
	top = step * max(1, math.Ceil(top/step))
	x := func(k int) float64 { return plotLeft + (plotRight-plotLeft)*(float64(k)-0.5)/float64(len(lengths)) }
	y := func(value float64) float64 { return plotBottom - (plotBottom-plotTop)*max(0, min(value/top, 1)) }
	for value := 0.0; value < top+step/2; value += step {
		c.YTicks = append(c.YTicks, tick{y(value), fmt.Sprintf("%.3g", value)})
	}
	for k := 1; k <= len(lengths); k += (len(lengths) + 9) / 10 {
		c.XTicks = append(c.XTicks, tick{x(k), fmt.Sprint(k)})
	}
	for _, rule := range forecastRules {
		l := line{Rule: rule}
		for _, length := range lengths {
			if e, has := values(length)[rule]; has {
				label := fmt.Sprintf("%s, %d: %v", rule, length.K, e)
				l.Points = append(l.Points, point{x(length.K), y(e.Mean), y(e.Mean - e.Margin), y(e.Mean + e.Margin), label})
			}
		}
		c.Lines = append(c.Lines, l)
	}
	return c
}

// WriteHTML writes the forecast as one page, which has no script and loads nothing.
func (f *Forecast) WriteHTML(w io.Writer) error {
	acceptance := func(l Length) map[kernels.Rule]Estimate { return l.Acceptance }
	tokens := func(l Length) map[kernels.Rule]Estimate { return l.Tokens }
	speedup := func(l Length) map[kernels.Rule]Estimate { return l.Speedup }
	charts := []chart{
		newChart("Chance that a draft is kept", "position of the draft", f.Lengths, acceptance),
		newChart("Tokens per round", "drafts per round, K", f.Lengths, tokens),
	}
	if f.Best != nil {
		charts = append(charts, newChart("Speed-up over plain decoding", "drafts per round, K", f.Lengths, speedup))
	}
	return page.Execute(w, map[string]any{
		"F": f, "Charts": charts, "Rules": forecastRules, "Lossless": forecastRules[:magicRule],
		"Failed": f.Audit != nil && !f.Audit.Passed, "NoAudit": ErrNothingEmitted.Error(),
	})
}
