package device

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/draftgate/draftgate/device/internal/ascend"
	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/device/internal/cpu"
	"github.com/draftgate/draftgate/device/internal/cuda"
)

// Auto names the accelerators that work or, if there are none, the CPU.
const Auto = "auto"

// ErrBadName is wrapped by the error for a name that no machine's device could have.
var ErrBadName = errors.New("unknown device")

// Options adjust how devices are opened. The zero value is the default.
type Options struct {
	// Threads is how many cores a CPU device uses. 0 means all.
	Threads int
	// Skipped, if set, hears of each accelerator that [Auto] finds and cannot open.
	Skipped func(name string, reason error)
}

// accelerator is a family of numbered devices.
type accelerator struct {
	family string
	// count fails with backend.ErrNoDriver where the family's software is not installed.
	count func() (int, error)
	open  func(ordinal int) (backend.Backend, error)
}

var accelerators = []accelerator{
	{family: "cuda", count: cuda.Count, open: cuda.Open},
	{family: "ascend", count: ascend.Count, open: ascend.Open},
}

// Open opens one device: "cpu" (with its best instruction set), "cpu:avx512",
// "cpu:avx2", "cpu:neon", "cpu:portable", "cuda:N", "ascend:N", or the first that [Auto] finds.
// A named device that is absent is an error.
func Open(name string, options Options) (*Device, error) {
	if name == Auto {
		if found := openAccelerators(options, 1); len(found) > 0 {
			return found[0], nil
		}
		name = "cpu"
	}
	opened, err := openBackend(name, options)
	if err != nil {
		return nil, fmt.Errorf("device %.40q: %w", name, err)
	}
	_, isAccelerator := opened.(backend.Memory)
	info := Info{Name: opened.Name(), Description: opened.Description()}
	return &Device{backend: opened, info: info, isHost: !isAccelerator}, nil
}

func openBackend(name string, options Options) (backend.Backend, error) {
	family, detail, _ := strings.Cut(name, ":")
	switch name {
	case "cpu", "cpu:avx512", "cpu:avx2", "cpu:neon", "cpu:portable":
		if options.Threads < 0 {
			return nil, fmt.Errorf("threads is %d, expected a count, or 0 for all cores", options.Threads)
		}
		return cpu.Open(detail, options.Threads)
	}
	for _, a := range accelerators {
		if ordinal, err := strconv.ParseUint(detail, 10, 16); a.family == family && err == nil {
			return a.open(int(ordinal))
		}
	}
	return nil, fmt.Errorf("%w: expected auto, cpu, cpu:avx512, cpu:avx2, cpu:neon, cpu:portable, cuda:N or ascend:N", ErrBadName)
}

// OpenAll opens the named devices, or none of them. A list of only [Auto] opens all that it names.
func OpenAll(names []string, options Options) ([]*Device, error) {
	if len(names) == 1 && names[0] == Auto {
		if found := openAccelerators(options, -1); len(found) > 0 {
			return found, nil
		}
		names = []string{"cpu"}
	}
	var devices []*Device
	for _, name := range names {
		d, err := Open(name, options)
		if err != nil {
			for _, d := range devices {
				err = errors.Join(err, d.Close())
			}
			return nil, err
		}
		devices = append(devices, d)
	}
	return devices, nil
}

// openAccelerators opens up to limit of them, or all for a limit of -1.
func openAccelerators(options Options, limit int) []*Device {
	var devices []*Device
	for _, name := range acceleratorNames(options.Skipped) {
		if len(devices) == limit {
			break
		}
		if d, err := Open(name, options); err == nil {
			devices = append(devices, d)
		} else if options.Skipped != nil {
			options.Skipped(name, err)
		}
	}
	return devices
}

// Names lists this machine's devices without opening them: the accelerators,
// then each instruction set that the CPU has, best first. Skipped, if not nil,
// hears of a driver that is installed and does not work.
func Names(skipped func(name string, reason error)) []string {
	names := acceleratorNames(skipped)
	for _, set := range cpu.InstructionSets() {
		names = append(names, "cpu:"+set)
	}
	return names
}

func acceleratorNames(skipped func(name string, reason error)) []string {
	var names []string
	for _, a := range accelerators {
		count, err := a.count()
		if err != nil && !errors.Is(err, backend.ErrNoDriver) && skipped != nil {
			skipped(a.family, err)
		}
		for ordinal := range count {
			names = append(names, a.family+":"+strconv.Itoa(ordinal))
		}
	}
	return names
}
