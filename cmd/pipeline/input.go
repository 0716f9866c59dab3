package main

import (
	"github.com/spf13/pflag"

	"github.com/draftgate/draftgate/pipeline/replay"
)

// inputFlags adds the flags of a command that reads a recording.
func inputFlags(flags *pflag.FlagSet, input *replay.Input) {
	flags.StringVar(&input.Drafts, "drafts", "", "read the drafts from this `file`")
	flags.StringVar(&input.Targets, "targets", "", "read the target logits from this `file`")
	flags.StringVar(&input.Masks, "masks", "", "read the masks from this `file`")
	flags.BoolVar(&input.Salvage, "salvage", false, "read the whole batches of a recording that was cut short")
}

// completeInput adds the INPUT argument to what the flags gave.
func (a *app) completeInput(input *replay.Input, args []string) error {
	input.Stdin = a.stdin
	if len(args) > 0 {
		input.Path = args[0]
	}
	if err := input.Check(); err != nil {
		return usageError{err}
	}
	return nil
}
