package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/draftgate/draftgate/pipeline"
	"github.com/draftgate/draftgate/pipeline/replay"
)

func init() { commands = append(commands, runCommand) }

type runFlags struct {
	input replay.Input
	out   string
	json  bool
}

func runCommand(a *app) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run INPUT",
		Short: "Replay a recording and print its verdicts",
		Long: `Verify every round of a recording, and print the verdicts and a summary.

INPUT is one file with all the columns, - for a stream on standard input, or a
folder with drafts.arrow, targets.arrow and perhaps masks.arrow. Files are Arrow
IPC or JSON Lines. Standard input is answered batch by batch, as it comes.`,
		Example: `  pipeline run testdata/gpt2
  pipeline run rounds.arrow --seed 7 --out verdicts.arrow
  pipeline run --drafts d.arrow --targets t.arrow --masks m.arrow --device cuda:0
  echo '{"request_id":"a","round":0,"temperature":0,"draft_tokens":[1],"logits":[[0,9],[9,0]]}' | pipeline run - --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.completeInput(&f.input, args); err != nil {
				return err
			}
			if cmd.Flags().Changed("out") && (f.out == "" || f.out == "-") {
				return usageError{fmt.Errorf("--out is %q, expected the path of a file", f.out)}
			}
			return a.run(cmd.Context(), f)
		},
	}
	flags := cmd.Flags()
	inputFlags(flags, &f.input)
	flags.StringVar(&f.out, "out", "", "write the verdicts to this Arrow `file`, and print only the summary")
	flags.BoolVar(&f.json, "json", false, "print one verdict a line as JSON; with --out, the summary as JSON")
	optionFlag(flags, "seed", "seed", "give each unseeded request a seed made from `N` and its id")
	deviceFlag(cmd)
	return cmd
}

func (a *app) run(ctx context.Context, f runFlags) error {
	recording, err := a.openReplay(ctx, f.input)
	if err != nil {
		return err
	}
	defer closeReplay(ctx, recording)
	if slices.ContainsFunc(recording.Files(), func(path string) bool { return sameFile(path, f.out) }) {
		return usageError{fmt.Errorf("--out is %s, which is an input, expected another path", f.out)}
	}
	streaming := slices.Contains(recording.Files(), replay.Stdin)
	sink, err := a.verdictSink(f, recording.IDType(), streaming)
	if err != nil {
		return err
	}
	defer sink.abort()

	endProgress := func() {}
	if !streaming || f.out != "" {
		endProgress = showProgress(a.stderr, recording.Progress)
	}
	failed := false
	summary, err := recording.Run(ctx, func(answer pipeline.Answer) error {
		for i := range answer.Verdicts {
			failed = failed || answer.Verdicts[i].Err != nil
		}
		return sink.write(answer)
	})
	endProgress()
	if err != nil {
		return err
	}
	if err := sink.commit(); err != nil {
		return err
	}
	if err := a.printSummary(f, &summary); err != nil {
		return err
	}
	if failed {
		return errFailures
	}
	return nil
}

// closeReplay waits for a launch in progress only until the command is interrupted.
// Nothing can stop a launch, and the process is about to end.
func closeReplay(ctx context.Context, recording *replay.Replay) {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = recording.Close() // Every verdict has been printed, or there is a better error.
	}()
	select {
	case <-closed:
	case <-ctx.Done():
	}
}

// openReplay can be interrupted while it waits for the first bytes of a pipe.
func (a *app) openReplay(ctx context.Context, input replay.Input) (*replay.Replay, error) {
	type result struct {
		recording *replay.Replay
		err       error
	}
	opened := make(chan result)
	go func() {
		recording, err := replay.Open(input, a.config, pipeline.WithLogger(a.log))
		select {
		case opened <- result{recording, err}:
		case <-ctx.Done():
			if err == nil {
				recording.Close()
			}
		}
	}()
	select {
	case r := <-opened:
		return r.recording, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
