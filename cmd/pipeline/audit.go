package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/draftgate/draftgate/pipeline/analysis"
	"github.com/draftgate/draftgate/pipeline/replay"
)

func init() { commands = append(commands, auditCommand) }

func auditCommand(a *app) *cobra.Command {
	var input replay.Input
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "audit INPUT",
		Short: "Check that an engine emitted what the target model would have",
		Long: `Judge the emitted column of a recording: each token for hard faults, and all of
them together for a bias. The exit status is 0 if no fault is found, and 3 if one is.`,
		Example: `  pipeline audit steps.arrow
  pipeline audit steps.arrow --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.completeInput(&input, args); err != nil {
				return err
			}
			findings, err := analysis.Audit(cmd.Context(), input, a.config, a.log)
			if err != nil {
				return err
			}
			if err := a.printResult(asJSON, findings, findingsText(findings)); err != nil || findings.Passed {
				return err
			}
			return errFailures
		},
	}
	inputFlags(cmd.Flags(), &input)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return cmd
}

func (a *app) printResult(asJSON bool, value any, text string) error {
	if asJSON {
		return json.NewEncoder(a.stdout).Encode(value)
	}
	_, err := io.WriteString(a.stdout, text)
	return err
}

func findingsText(f *analysis.Findings) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, kind := range slices.Sorted(maps.Keys(f.FaultCounts)) {
		fmt.Fprintf(table, "%s: %d\n", kind, f.FaultCounts[kind])
		for _, fault := range f.Faults {
			if fault.Kind == kind && kind == analysis.Unreadable {
				fmt.Fprintf(table, "  request %s\tround %d\t%s\n", quoteID(fault.Request), fault.Round, printable(fault.Detail))
			} else if fault.Kind == kind {
				fmt.Fprintf(table, "  request %s\tround %d\tposition %d\ttoken %d\t%s\n", quoteID(fault.Request), fault.Round, fault.Position, fault.Token, fault.Detail)
			}
		}
		fmt.Fprintln(table)
	}
	if len(f.Tests) > 0 {
		fmt.Fprintln(table, "test\tsamples\tengine\thonest\tchance")
		for _, t := range f.Tests {
			fmt.Fprintf(table, "%s\t%d\t%.3f\t%.3f\t%.2g%s\n", t.Measure, t.Samples, t.Observed, t.Expected, t.Chance, map[bool]string{true: "  FAILED"}[t.Failed])
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // A builder never fails.
	return text.String() + verdictText(f)
}

func verdictText(f *analysis.Findings) string {
	text := fmt.Sprintf("audit: %s in %d tokens of %d rounds\n", map[bool]string{true: "no fault found", false: "FAILED"}[f.Passed], f.Tokens, f.Rounds)
	for _, line := range slices.Concat(f.Causes, f.Notes) {
		text += "- " + line + "\n"
	}
	return text
}
