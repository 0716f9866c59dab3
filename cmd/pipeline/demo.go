package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/draftgate/draftgate/pipeline/demo"
)

func init() { commands = append(commands, demoCommand) }

func demoCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "demo [FOLDER]",
		Short: "Write a small recording to try the other commands on",
		Long:  "Write a speculative decode of a toy model to FOLDER, or to draftgate-demo.",
		Example: `  pipeline demo
  pipeline run draftgate-demo`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			folder := "draftgate-demo"
			if len(args) > 0 {
				folder = args[0]
			}
			if err := demo.Write(folder); err != nil {
				return err
			}
			_, err := fmt.Fprintf(a.stdout, "Wrote %s. Give it to pipeline run, audit or report.\n", printable(folder))
			return err
		},
	}
}
