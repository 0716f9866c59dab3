// Command pipeline is draftgate's command line. docs/commands.md describes it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/device"
)

// The exit statuses.
const (
	exitDone = iota
	exitCouldNotRun
	exitWrongUsage
	exitFailures
)

// errFailures ends a command that did its work, and has printed what failed in it.
var errFailures = errors.New("done, with failures")

// usageError is a fault in the command line.
type usageError struct{ error }

// commands makes the subcommands. Each file adds its own, in an init function.
var commands []func(*app) *cobra.Command

// app is a command's surroundings, so that tests can run it in process.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	environ        []string

	// config and log are set before a subcommand runs.
	config config.Config
	log    zerolog.Logger
	// parsed is set once cobra has accepted the command line.
	parsed bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, environ: os.Environ()}
	os.Exit(a.execute(ctx, os.Args[1:]))
}

// execute returns the exit status.
func (a *app) execute(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...))
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errFailures):
		return exitFailures
	}
	if errors.Is(err, arrowio.ErrTruncated) {
		err = fmt.Errorf("%w (--salvage reads its whole batches)", err)
	}
	for line := range strings.Lines(strings.TrimSpace(err.Error())) {
		fmt.Fprintln(a.stderr, "pipeline:", printable(strings.TrimRight(line, "\n")))
	}
	if !a.parsed || errors.As(err, new(usageError)) || errors.Is(err, device.ErrBadName) {
		fmt.Fprintf(a.stderr, "See '%s --help'.\n", cmd.CommandPath())
		return exitWrongUsage
	}
	return exitCouldNotRun
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "pipeline",
		Short: "Verify the draft tokens of speculative decoding",
		Long: `draftgate decides which draft tokens stand and which token follows them.

A flag beats a DRAFTGATE_* variable, which beats the --config file.
Exit status: 0 done, 1 could not run, 2 wrong usage, 3 done but with failures.`,
		Example: `  pipeline run testdata/gpt2
  pipeline devices --selftest`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return a.configure(cmd.Flags()) },
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.String("config", "", "read options from this TOML `file`")
	optionFlag(flags, "threads", "threads", "use `N` cores for a CPU device (default all)")
	optionFlag(flags, "log-level", "log.level", "log at this `level`: debug, info, warn, error or off (default info)")
	_ = root.RegisterFlagCompletionFunc("log-level", choices("debug", "info", "warn", "error", "off"))
	for _, command := range commands {
		root.AddCommand(command(a))
	}
	return root
}

const optionKey = "option"

// optionFlag adds a flag that sets the option with this key. Package config reads its value.
func optionFlag(flags *pflag.FlagSet, name, key, usage string) {
	flags.String(name, "", usage)
	setsOption(flags, name, key)
}

func setsOption(flags *pflag.FlagSet, name, key string) {
	flags.Lookup(name).Annotations = map[string][]string{optionKey: {key}}
}

// deviceFlag adds --device, which may be given more than once.
func deviceFlag(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSlice("device", nil, "a `list` of cpu, cpu:avx512, cpu:avx2, cpu:neon, cpu:portable, cuda:N and ascend:N (default auto)")
	setsOption(flags, "device", "device")
	_ = cmd.RegisterFlagCompletionFunc("device", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return append(device.Names(nil), device.Auto, "cpu"), cobra.ShellCompDirectiveNoFileComp
	})
}

func choices(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

func (a *app) configure(flags *pflag.FlagSet) (err error) {
	a.parsed = true
	typed := map[string]string{}
	flags.Visit(func(flag *pflag.Flag) {
		for _, key := range flag.Annotations[optionKey] {
			typed[key] = flag.Value.String()
			if list, ok := flag.Value.(pflag.SliceValue); ok {
				typed[key] = strings.Join(list.GetSlice(), ",")
			}
		}
	})
	var unknown []string
	file, _ := flags.GetString("config") // Completion runs without this flag.
	a.config, err = config.Load(config.Sources{
		File: file, Environ: a.environ, Flags: typed, Unknown: func(name string) { unknown = append(unknown, name) },
	})
	if err != nil {
		if _, flagsAlone := config.Load(config.Sources{Flags: typed}); flagsAlone != nil {
			return usageError{err}
		}
		return err
	}
	a.log = a.config.Log.Logger(a.stderr)
	if len(unknown) > 0 {
		a.log.Warn().Strs("variables", unknown).Msg("ignored variables that name no option")
	}
	return nil
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
