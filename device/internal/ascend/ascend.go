// Package ascend runs the rules and the step call on a Huawei Ascend NPU, through
// ACL. It has been tested under emulation only: see docs/ascend.md.
//
// One set of row kernels has two callers. The [runner] writes their records on the
// host, for the rules, and waits for each batch. In the step call of [slots] a kernel
// writes those records, and another turns the results into tokens, so nobody waits.
package ascend

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/internal/step"
	"github.com/draftgate/draftgate/kernels"
)

// npu is one opened chip. It works in the default context, which torch_npu uses too.
type npu struct {
	*acl
	name, description string
	ordinal           uintptr
	cores             int
	context           uintptr
	kernels           launchers

	// These serve the calls that wait, one at a time, on a stream of the device's own.
	ownStream uintptr
	runner    runner
	verifier  *staging.Verifier
}

var _ interface {
	backend.Memory
	backend.Drafter
	backend.Stepper
	backend.StreamMasker
} = (*npu)(nil)

// Count returns the number of NPUs.
func Count() (int, error) {
	a, err := loadedACL()
	if err != nil {
		return 0, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var count uint32
	status := a.deviceCount.status(uintptr(unsafe.Pointer(&count)))
	err = a.check(a.deviceCount, status)
	if status == errNoDevice {
		return 0, fmt.Errorf("%w: CANN finds no NPU (%w)", backend.ErrNoDriver, err)
	}
	return int(count), err
}

// Open returns the NPU with this ordinal, once it has agreed with the CPU on a few rows.
func Open(ordinal int) (backend.Backend, error) {
	count, err := Count()
	if err != nil {
		return nil, err
	}
	if ordinal >= count {
		return nil, fmt.Errorf("%w: there is no NPU %d, as CANN finds %d", backend.ErrNoDriver, ordinal, count)
	}
	n := &npu{name: fmt.Sprint("ascend:", ordinal), ordinal: uintptr(ordinal)}
	n.acl, _ = loadedACL() // Count has reported any error.
	if err := n.onThread(n.findContext); err != nil {
		return nil, err
	}
	if err := n.inContext(n.start); err != nil {
		_ = n.Close() // The first error says more.
		return nil, err
	}
	return n, nil
}

func (n *npu) findContext() error {
	if err := n.call(n.setDevice, n.ordinal); err != nil {
		return err
	}
	return n.call(n.getContext, uintptr(unsafe.Pointer(&n.context)))
}

func (n *npu) start() error {
	soc := n.socName()
	arch, err := architecture(soc)
	if err != nil {
		return err
	}
	var cores int64
	if err := n.call(n.capability, n.ordinal, capabilityVectorCores, uintptr(unsafe.Pointer(&cores))); err != nil {
		return err
	}
	if cores < 1 {
		return fmt.Errorf("%s reports %d vector cores, expected some", soc, cores)
	}
	n.cores = int(cores)
	n.description = fmt.Sprintf("%s, %d vector cores", soc, cores)
	if err := n.kernels.load(n.home, arch); err != nil {
		return err
	}
	if err := n.call(n.createStream, uintptr(unsafe.Pointer(&n.ownStream))); err != nil {
		return err
	}
	if err := n.runner.open(stream{npu: n, id: n.ownStream}); err != nil {
		return err
	}
	n.verifier = staging.NewVerifier(n.name, &n.runner, n.runner.area)
	return n.selfTest()
}

// onThread runs work on one thread, and gives that thread back the context that an embedder had set on it.
func (n *npu) onThread(work func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// A thread that has no context gets an error here, and has none to be given back.
	var previous uintptr
	_ = n.call(n.getContext, uintptr(unsafe.Pointer(&previous)))
	if previous != 0 && previous != n.context {
		defer func() { err = cmp.Or(err, n.call(n.setContext, previous)) }()
	}
	return work()
}

func (n *npu) inContext(work func() error) error {
	return n.onThread(func() error {
		if err := n.call(n.setContext, n.context); err != nil {
			return err
		}
		return work()
	})
}

func (n *npu) streamOf(callers step.Stream) stream { return stream{npu: n, id: uintptr(callers)} }

func (n *npu) Name() string        { return n.name }
func (n *npu) Description() string { return n.description }

func (n *npu) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	return n.inContext(func() error { return n.verifier.Verify(rounds, verdicts) })
}

func (n *npu) Draft(inputs []kernels.DraftInput, drafts []kernels.Draft) error {
	return n.inContext(func() error { return n.verifier.Draft(inputs, drafts) })
}

// Close also undoes an Open that failed half way.
func (n *npu) Close() error {
	return n.inContext(func() error {
		var err error
		if n.ownStream != 0 {
			_ = n.runner.Wait() // A failure has been reported by the call that met it.
			err = errors.Join(n.runner.close(), n.call(n.destroyStream, n.ownStream))
		}
		return errors.Join(err, n.call(n.resetDevice, n.ordinal))
	})
}
