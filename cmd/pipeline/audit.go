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
	"github.com/spf13/pflag"

	"github.com/draftgate/draftgate/pipeline/analysis"
	"github.com/draftgate/draftgate/pipeline/replay"
)

func init() { commands = append(commands, auditCommand) }

func auditCommand(a *app) *cobra.Command {
	var input replay.Input
	var asJSON bool
	var tokensPath string
	cmd := &cobra.Command{
		Use:   "audit INPUT",
		Short: "Check that an engine emitted what the target model would have",
		Long: `Judge the emitted column of a recording: each token for hard faults, and all of
them together for a bias. The exit status is 0 if no fault is found, and 3 if one is.`,
		Example: `  pipeline audit steps.arrow
  pipeline audit steps.arrow --tokens tokens.json --json
  mkfifo steps.pipe && pipeline audit steps.pipe`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.completeInput(&input, args); err != nil {
				return err
			}
			texts, err := tokenTexts(tokensPath, &input)
			if err != nil {
				return err
			}
			findings, err := analysis.Audit(cmd.Context(), input, a.config, a.log)
			if err != nil {
				return err
			}
			findings.NameTokens(texts)
			if err := a.printResult(asJSON, findings, findingsText(findings)); err != nil {
				return err
			}
			if !findings.Passed {
				return errFailures
			}
			return nil
		},
	}
	inputFlags(cmd.Flags(), &input)
	tokensFlag(cmd.Flags(), &tokensPath)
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

func tokensFlag(flags *pflag.FlagSet, path *string) {
	flags.StringVar(path, "tokens", "", "show tokens as text, from a JSON `file` of ids and texts (default: a folder's tokens.json)")
}

func tokenTexts(path string, input *replay.Input) (map[int32]string, error) {
	if path == "" {
		return readTokenTexts(input.Path)
	}
	return readTokenFile(path)
}

func findingsText(f *analysis.Findings) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	writeFaults(table, f)
	if len(f.Tests) > 0 {
		fmt.Fprintln(table, "test\tmeasure\tsamples\tengine\thonest\tdetectable\tchance")
		for _, t := range f.Tests {
			fmt.Fprintf(table, "%s\t%s\t%d\t%.3f\t%.3f\t%.3f\t%.2g",
				t.Name, t.Measure, t.Samples, t.Observed, t.Expected, t.Detectable, t.Chance)
			if t.Failed {
				fmt.Fprint(table, "  FAILED")
			}
			fmt.Fprintln(table)
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // A builder never fails.
	return text.String() + verdictText(f)
}

func writeFaults(table io.Writer, f *analysis.Findings) {
	for _, kind := range slices.Sorted(maps.Keys(f.FaultCounts)) {
		fmt.Fprintf(table, "%s: %d\n", kind, f.FaultCounts[kind])
		for _, fault := range f.Faults {
			if fault.Kind != kind {
				continue
			}
			fmt.Fprintf(table, "  request %s\tround %d\t", quoteID(fault.Request), fault.Round)
			if kind != analysis.Unreadable {
				fmt.Fprintf(table, "position %d\ttoken %d", fault.Position, fault.Token)
				if fault.Text != "" {
					fmt.Fprintf(table, " %q", fault.Text)
				}
				fmt.Fprint(table, "\t")
			}
			fmt.Fprintln(table, printable(fault.Detail))
		}
		fmt.Fprintln(table)
	}
}

func verdictText(f *analysis.Findings) string {
	outcome := "FAILED"
	if f.Passed {
		outcome = "no fault found"
	}
	text := fmt.Sprintf("audit: %s in %d tokens of %d rounds\n", outcome, f.Tokens, f.Rounds)
	for _, line := range slices.Concat(f.Causes, f.Notes) {
		text += "- " + line + "\n"
	}
	return text
}
