// Package bench times draftgate on a synthetic workload of a large model's
// size. Each figure stands beside a baseline that was timed in the same run.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/draftgate/draftgate/device"
)

// Options choose what is timed. The zero value is the verify suite on the default device.
type Options struct {
	// Devices are names for [device.OpenAll].
	Devices []string
	// Suites are among [Suites], or "all".
	Suites []string
	// Cases, if set, keeps only the cases whose names it matches.
	Cases *regexp.Regexp
	// Threads is how many cores a CPU may use, or 0 for all. One-core cases always use one.
	Threads int
	// Vocab is the width of a row, or 0 for 151,936.
	Vocab int
	// Rounds is how many distinct rounds are rotated through, or 0 for 256: 700 MB, more than any cache holds.
	Rounds int
}

// Result is one timing: the median, over passes through all the inputs, of a pass's mean.
// In the suites lists and limits it is the best of three runs.
type Result struct {
	Suite  string `json:"suite"`
	Device string `json:"device"`
	Case   string `json:"case"`
	// Micros is the time of one call, from the call until its results are on the host.
	Micros         float64 `json:"micros"`
	TokensPerRound float64 `json:"tokens_per_round,omitempty"`
	// Ratio is this case's cost over that of Baseline, if it has one.
	Baseline string  `json:"baseline,omitempty"`
	Ratio    float64 `json:"ratio,omitempty"`
	// PeakBytes is the most host memory that the case added at once, where that is measured.
	PeakBytes int64 `json:"peak_bytes,omitempty"`
	// Note holds any further measurement, for a person to read.
	Note string `json:"note,omitempty"`
}

// ErrBadOption is wrapped by the error for options that make no sense.
var ErrBadOption = errors.New("bad option")

type suite struct {
	name string
	run  func(*runner) error
	// measuresMemory marks the suites that come first, before the standard workload is
	// made. Beside its 800 MB the collector would let as much garbage pile up.
	measuresMemory bool
}

var suites = []suite{
	{name: "lists", run: (*runner).listSuite, measuresMemory: true},
	{name: "limits", run: (*runner).limitSuite, measuresMemory: true},
	{name: "verify", run: (*runner).verifySuite},
	{name: "bitmask", run: (*runner).bitmaskSuite},
	{name: "features", run: (*runner).featureSuite},
	{name: "drafting", run: (*runner).draftingSuite},
	{name: "cliffs", run: (*runner).cliffSuite},
	{name: "cores", run: (*runner).coreSuite},
	{name: "stage", run: (*runner).stageSuite},
	{name: "transport", run: (*runner).transportSuite},
}

// Suites lists the names of the suites.
func Suites() []string {
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	return names
}

// runner times one suite on one device.
type runner struct {
	ctx     context.Context
	options Options
	report  func(Result)
	suite   string
	// device uses all its threads. On a CPU, single uses one; elsewhere it is the same device.
	device, single *device.Device
	standard       *workload
	// placed is the standard workload in the device's own memory, once a case has needed it.
	placed *workload
}

// Run times the chosen suites on each device in turn, and reports each result as it comes.
func Run(ctx context.Context, options Options, report func(Result)) (err error) {
	options, err = options.withDefaults()
	if err != nil {
		return err
	}
	devices, err := device.OpenAll(options.Devices, device.Options{Threads: options.Threads})
	if err != nil {
		return err
	}

	for _, d := range devices {
		if err == nil {
			r := &runner{ctx: ctx, options: options, report: report, device: d, single: d}
			err = r.runSuites()
		}
		err = errors.Join(err, d.Close())
	}
	return err
}

func (o Options) withDefaults() (Options, error) {
	o.Vocab = cmp.Or(o.Vocab, standardVocab)
	o.Rounds = cmp.Or(o.Rounds, 256)
	if len(o.Devices) == 0 {
		o.Devices = []string{device.Auto}
	}
	if len(o.Suites) == 0 {
		o.Suites = []string{"verify"}
	}
	for _, name := range o.Suites {
		if name != "all" && !slices.Contains(Suites(), name) {
			return o, fmt.Errorf("%w: suite is %q, expected all or one of %s", ErrBadOption, name, strings.Join(Suites(), ", "))
		}
	}
	if o.Vocab < 256 || o.Vocab > 1<<21 || o.Vocab%32 != 0 || o.Rounds < 1 || o.Rounds > 4096 {
		return o, fmt.Errorf("%w: vocab is %d and rounds is %d, expected a multiple of 32 from 256 to 2097152, and 1 to 4096",
			ErrBadOption, o.Vocab, o.Rounds)
	}
	return o, nil
}

func (r *runner) runSuites() (err error) {
	if r.device.IsHost() {
		r.single, err = device.Open(r.device.Info().Name, device.Options{Threads: 1})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, r.single.Close()) }()
	}
	defer func() { err = errors.Join(err, r.placed.free()) }()
	for _, s := range suites {
		if !slices.Contains(r.options.Suites, s.name) && !slices.Contains(r.options.Suites, "all") {
			continue
		}
		if r.standard == nil && !s.measuresMemory {
			r.standard = newWorkload(r.options.Vocab, r.options.Rounds, zipfRow)
		}
		r.suite = s.name
		if err := s.run(r); err != nil {
			return fmt.Errorf("%s on %s: %w", s.name, r.device.Info().Name, err)
		}
	}
	return nil
}

func (r *runner) selects(name string) bool {
	return r.options.Cases == nil || r.options.Cases.MatchString(name)
}

// trial is something to time.
type trial struct {
	name string
	// pass goes once through all the inputs.
	pass func() (workDone, error)
}

// workDone counts the work of a pass.
type workDone struct{ calls, rounds, tokens int }

// timing is a measured trial.
type timing struct{ micros, tokensPerRound float64 }

// perCall and perToken are the costs that a case is compared with its baseline by.
func perCall(t timing) float64  { return t.micros }
func perToken(t timing) float64 { return t.micros / t.tokensPerRound }

// measure times trials in alternation, so that a drift of the machine's speed touches them alike.
func (r *runner) measure(trials ...trial) ([]timing, error) {
	const leastPasses = 3
	const mostPasses = 9
	const budget = time.Second
	timings := make([]timing, len(trials))
	samples := make([][]float64, len(trials))
	// Pass 0 warms up, and is not counted.
	start := time.Now()
	for pass := 0; pass <= leastPasses || (pass <= mostPasses && time.Since(start) < budget); pass++ {
		for i, t := range trials {
			began := time.Now()
			work, err := t.pass()
			micros := float64(time.Since(began).Nanoseconds()) / 1e3
			if err := cmp.Or(err, r.ctx.Err()); err != nil {
				return nil, fmt.Errorf("%s: %w", t.name, err)
			}
			if pass > 0 {
				samples[i] = append(samples[i], micros/float64(work.calls))
			}
			timings[i].tokensPerRound = float64(work.tokens) / float64(max(1, work.rounds))
		}
	}
	for i, s := range samples {
		slices.Sort(s)
		timings[i].micros = s[len(s)/2]
	}
	return timings, nil
}

// time reports a trial that has no baseline.
func (r *runner) time(subject trial) error {
	timings, err := r.measure(subject)
	if err == nil {
		r.report(r.result(subject, timings[0]))
	}
	return err
}

// compare reports a trial with its cost over that of a baseline.
func (r *runner) compare(subject, baseline trial, cost func(timing) float64) error {
	timings, err := r.measure(subject, baseline)
	if err == nil {
		result := r.result(subject, timings[0])
		result.Baseline = baseline.name
		result.Ratio = cost(timings[0]) / cost(timings[1])
		r.report(result)
	}
	return err
}

// compareNoting is compare by the call, with a note on the two timings.
func (r *runner) compareNoting(subject, baseline trial, note func(own, other timing) string) error {
	timings, err := r.measure(subject, baseline)
	if err == nil {
		result := r.result(subject, timings[0])
		result.Baseline = baseline.name
		result.Ratio = timings[0].micros / timings[1].micros
		result.Note = note(timings[0], timings[1])
		r.report(result)
	}
	return err
}

func (r *runner) result(subject trial, t timing) Result {
	return Result{Suite: r.suite, Device: r.device.Info().Name,
		Case: subject.name, Micros: t.micros, TokensPerRound: t.tokensPerRound}
}

// String returns the result as one line of a table.
func (r Result) String() string {
	line := fmt.Sprintf("%-9s %-12s %-44s %10.1f µs", r.Suite, r.Device, r.Case, r.Micros)
	if r.TokensPerRound > 0 {
		line += fmt.Sprintf("  %4.2f tokens/round", r.TokensPerRound)
	}
	if r.PeakBytes > 0 {
		line += fmt.Sprintf("  %6.1f MB", float64(r.PeakBytes)/1e6)
	}
	if r.Baseline != "" {
		line += fmt.Sprintf("  %5.2f× %s", r.Ratio, r.Baseline)
	}
	if r.Note != "" {
		line += "  (" + r.Note + ")"
	}
	return line
}
