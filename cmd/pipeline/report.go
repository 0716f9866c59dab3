package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline/analysis"
	"github.com/draftgate/draftgate/pipeline/replay"
)

func init() { commands = append(commands, reportCommand) }

type reportFlags struct {
	input  replay.Input
	costs  analysis.Costs
	out    string
	tokens string
	json   bool
}

func reportCommand(a *app) *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report INPUT",
		Short: "Predict the tokens per round of each draft length and rule",
		Long: `From a recording's p and q, predict acceptance and tokens per round for each
draft length up to the recorded one. Given the cost of one step of each model, in
any one unit, also predict the speed-up and choose the best length. It also compares
the ways of drafting, and audits the emitted tokens if the recording has them.`,
		Example: `  pipeline report testdata/gpt2
  pipeline report steps.arrow --draft-cost 1.5 --target-cost 20 --out report.html`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := errors.Join(a.completeInput(&f.input, args), f.check(cmd)); err != nil {
				return usageError{err}
			}
			return a.report(cmd, &f)
		},
	}
	flags := cmd.Flags()
	inputFlags(flags, &f.input)
	tokensFlag(flags, &f.tokens)
	flags.Float64Var(&f.costs.Draft, "draft-cost", 0, "the `time` of one step of the drafter")
	flags.Float64Var(&f.costs.Target, "target-cost", 0, "the `time` of one step of the target, in the same unit")
	flags.StringVar(&f.out, "out", "", "also write one self-contained HTML `file` with charts")
	flags.BoolVar(&f.json, "json", false, "print the report as JSON")
	return cmd
}

func (a *app) report(cmd *cobra.Command, f *reportFlags) error {
	texts, err := tokenTexts(f.tokens, &f.input)
	if err != nil {
		return err
	}
	forecast, err := analysis.Report(cmd.Context(), f.input, f.costs, a.config, a.log)
	if err != nil {
		return err
	}
	if forecast.Audit != nil {
		forecast.Audit.NameTokens(texts)
	}
	if f.out != "" {
		if err := writePage(f.out, forecast); err != nil {
			return err
		}
	}
	if err := a.printResult(f.json, forecast, forecastText(forecast)); err != nil {
		return err
	}
	if forecast.Unreadable > 0 {
		return errFailures
	}
	return nil
}

func (f *reportFlags) check(cmd *cobra.Command) error {
	inputs := []string{f.input.Path, f.input.Drafts, f.input.Targets, f.input.Masks, f.tokens}
	overwritesInput := slices.ContainsFunc(inputs, func(path string) bool { return sameFile(path, f.out) })
	priced := cmd.Flags().Changed("draft-cost")
	switch {
	case priced != cmd.Flags().Changed("target-cost") || (priced && f.costs.Target == 0):
		return errors.New("give both --draft-cost and a --target-cost above 0, or neither")
	case overwritesInput || strings.HasSuffix(f.out, ".arrow"):
		return fmt.Errorf("--out is %s, which is or looks like a recording, expected the path of an HTML file", f.out)
	}
	return f.costs.Check()
}

// writePage leaves no half of a page at the path.
func writePage(path string, forecast *analysis.Forecast) error {
	var page bytes.Buffer
	if err := forecast.WriteHTML(&page); err != nil {
		return err
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, page.Bytes(), 0o666)
	}
	partial := fmt.Sprintf("%s.%d.partial", path, os.Getpid())
	defer os.Remove(partial)
	if err := os.WriteFile(partial, page.Bytes(), 0o666); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	return os.Rename(partial, path)
}

func forecastText(f *analysis.Forecast) string {
	var text strings.Builder
	if f.Audit != nil && !f.Audit.Passed {
		text.WriteString(verdictText(f.Audit) + "\n")
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	writeLengths(table, f)
	if len(f.Drafting) > 0 {
		fmt.Fprintf(table, "\ndrafts\tfirst draft kept\ttokens per round at K = %d\n", len(f.Lengths))
		for _, way := range f.Drafting {
			fmt.Fprintf(table, "%s\t%v\t%v\n", way.Settings, way.Kept, way.Tokens)
		}
	}
	_ = table.Flush() // A builder never fails.
	fmt.Fprintf(&text, "\ngrammar: forbade %d of %d drafts, and %d more were lost behind those\n",
		f.Grammar.Forbidden, f.Grammar.Drafts, f.Grammar.Behind)
	switch {
	case f.Best == nil:
	case f.Best.K > 0:
		fmt.Fprintf(&text, "best: K = %d with %s, a speed-up of %v\n", f.Best.K, f.Best.Rule, f.Best.Speedup)
	default:
		text.WriteString("best: no drafts, as every K is slower than plain decoding\n")
	}
	if f.Audit == nil {
		fmt.Fprintf(&text, "no audit: %v\n", analysis.ErrNothingEmitted)
	} else {
		fmt.Fprintf(&text, "recorded: %v tokens per round\n", f.Recorded)
	}
	if f.Audit != nil && f.Audit.Passed {
		text.WriteString(verdictText(f.Audit))
	}
	text.WriteString("\nIntervals are 95%.\n")
	for _, caveat := range f.Caveats {
		text.WriteString(printable(caveat) + "\n")
	}
	return text.String()
}

func writeLengths(table io.Writer, f *analysis.Forecast) {
	var speedupHeading, speedupRule string
	if f.Best != nil {
		speedupHeading = "speed-up"
		speedupRule = "block"
	}
	fmt.Fprintf(table, "\t\tK-th draft kept\t\ttokens per round\t\t\t%s\n", speedupHeading)
	fmt.Fprintf(table, "K\trounds\ttoken\tblock\ttoken\tblock\tmagicmtp\t%s\n", speedupRule)
	for _, l := range f.Lengths {
		fmt.Fprintf(table, "%d\t%d\t%v\t%v\t", l.K, l.Rounds, l.Acceptance[kernels.Token], l.Acceptance[kernels.Block])
		fmt.Fprintf(table, "%v\t%v\t%v\t", l.Tokens[kernels.Token], l.Tokens[kernels.Block], l.Tokens[kernels.MagicMTP])
		if f.Best != nil {
			fmt.Fprint(table, l.Speedup[kernels.Block])
		}
		fmt.Fprintln(table)
	}
}
