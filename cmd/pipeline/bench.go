package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/draftgate/draftgate/pipeline/bench"
)

func init() { commands = append(commands, benchCommand) }

func benchCommand(a *app) *cobra.Command {
	var options bench.Options
	var cases string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Time verification on this machine",
		Long: `Time a synthetic workload of a large model's size: 4 drafts a round, bfloat16
rows of 151,936, and a mask. A ratio compares a case with a baseline that is timed
in the same run. The inputs take about 800 MB.

The suites lists and limits send long lists and heavy rounds through a stage, and
report memory as well as time.`,
		Example: `  pipeline bench
  pipeline bench --device cuda:0,cpu --suite all --json
  pipeline bench --suite lists,limits
  pipeline bench --suite features --case 'tree|sparse'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options.Cases, err = regexp.Compile(cases)
			if err != nil {
				return usageError{fmt.Errorf("--case: %w", err)}
			}
			options.Devices = a.config.Devices
			options.Threads = a.config.Threads
			var writeErr error
			err = bench.Run(cmd.Context(), options, func(result bench.Result) {
				if asJSON {
					writeErr = json.NewEncoder(a.stdout).Encode(result)
				} else {
					_, writeErr = fmt.Fprintln(a.stdout, result)
				}
			})
			if errors.Is(err, bench.ErrBadOption) {
				return usageError{err}
			}
			return errors.Join(err, writeErr)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&options.Suites, "suite", []string{"verify"}, "all, or a `list` of "+strings.Join(bench.Suites(), ", "))
	flags.StringVar(&cases, "case", "", "run only the cases whose names match this `regexp`")
	flags.IntVar(&options.Vocab, "vocab", 151_936, "the `width` of a row")
	flags.IntVar(&options.Rounds, "rounds", 256, "rotate through `N` distinct rounds")
	flags.BoolVar(&asJSON, "json", false, "print one result a line as JSON")
	_ = cmd.RegisterFlagCompletionFunc("suite", choices(append(bench.Suites(), "all")...))
	deviceFlag(cmd)
	return cmd
}
