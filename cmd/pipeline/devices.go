package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/device/conformance"
)

func init() { commands = append(commands, devicesCommand) }

// deviceReport is one line of the output.
type deviceReport struct {
	device.Info
	// Error says why the device cannot be opened.
	Error    string          `json:"error,omitempty"`
	Selftest *selftestReport `json:"selftest,omitempty"`
}

type selftestReport struct {
	Passed int `json:"passed"`
	// Failures holds the name and the error of each check that failed.
	Failures []string `json:"failures"`
}

func devicesCommand(a *app) *cobra.Command {
	var selftest, asJSON bool
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "List this machine's devices, and test them",
		Long: `List the devices that --device can name, best first.

--selftest runs the conformance suite on each, which shows that it gives the same
tokens as every other device. The exit status is 3 if one does not.`,
		Example: `  pipeline devices
  pipeline devices --selftest --device cuda:0
  pipeline devices --cluster etcd://127.0.0.1:2379`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if flags := cmd.Flags(); flags.Changed("cluster") {
				if selftest || flags.Changed("device") {
					return usageError{errors.New("--selftest and --device are for this machine, and cannot go with --cluster")}
				}
				return a.fleet(cmd.Context(), a.config.Serve.Cluster, asJSON)
			}
			var checks []conformance.Check
			if selftest {
				checks = conformance.Checks()
			}
			return a.devices(cmd.Context(), checks, asJSON)
		},
	}
	cmd.Flags().BoolVar(&selftest, "selftest", false, "run the conformance suite on each device")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one device a line as JSON")
	optionFlag(cmd.Flags(), "cluster", "serve.cluster", "list the devices of the fleet at this `etcd://HOST:PORT` instead")
	deviceFlag(cmd)
	return cmd
}

func (a *app) devices(ctx context.Context, checks []conformance.Check, asJSON bool) error {
	var reports []deviceReport
	broken := func(name string, reason error) {
		reports = append(reports, deviceReport{Info: device.Info{Name: name}, Error: reason.Error()})
	}
	names := a.config.Devices
	all := a.config.Devices[0] == device.Auto
	if all {
		names = device.Names(broken)
	}
	for _, name := range names {
		d, err := device.Open(name, device.Options{Threads: a.config.Threads})
		if err != nil && !all {
			return err
		}
		if err != nil {
			broken(name, err)
			continue
		}
		reports = append(reports, deviceReport{Info: d.Info(), Selftest: runChecks(ctx, d, checks)})
		if err := d.Close(); err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	if err := a.printDevices(reports, asJSON); err != nil {
		return err
	}
	failed := func(r deviceReport) bool { return r.Error != "" || len(r.Selftest.Failures) > 0 }
	if len(checks) > 0 && slices.ContainsFunc(reports, failed) {
		return errFailures
	}
	return nil
}

func runChecks(ctx context.Context, d *device.Device, checks []conformance.Check) *selftestReport {
	if len(checks) == 0 {
		return nil
	}
	report := &selftestReport{Failures: []string{}}
	for _, check := range checks {
		if ctx.Err() != nil {
			break
		}
		if err := check.Run(d); err != nil {
			report.Failures = append(report.Failures, check.Name+": "+err.Error())
		} else {
			report.Passed++
		}
	}
	return report
}

func (a *app) printDevices(reports []deviceReport, asJSON bool) error {
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	for _, r := range reports {
		switch {
		case asJSON:
			if err := json.NewEncoder(a.stdout).Encode(r); err != nil {
				return err
			}
		case r.Error != "":
			fmt.Fprintf(table, "%s\tcannot be opened: %s\n", r.Name, printable(r.Error))
		case r.Selftest == nil:
			fmt.Fprintf(table, "%s\t%s\n", r.Name, r.Description)
		default:
			total := r.Selftest.Passed + len(r.Selftest.Failures)
			fmt.Fprintf(table, "%s\t%s\t%d of %d checks passed\n", r.Name, r.Description, r.Selftest.Passed, total)
			for _, failure := range r.Selftest.Failures {
				fmt.Fprintf(table, "\tfailed: %s\n", printable(failure))
			}
		}
	}
	return table.Flush()
}
