// Package ascend runs the rules on a Huawei Ascend NPU, through ACL. It has been
// tested under emulation only: see docs/ascend.md.
package ascend

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/draftgate/draftgate/device/internal/backend"
	"github.com/draftgate/draftgate/device/internal/staging"
	"github.com/draftgate/draftgate/kernels"
)

// npu is one opened chip. It works in the default context, which torch_npu uses too.
type npu struct {
	*acl
	name, description string
	ordinal           uintptr
	chip              chip
	context           uintptr
	launchers         launchers

	stream   stream
	runner   runner
	verifier *staging.Verifier
}

var _ backend.Memory = (*npu)(nil)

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
	if err := a.check(a.deviceCount, status); status == errNoDevice {
		return 0, fmt.Errorf("%w: CANN finds no NPU (%w)", backend.ErrNoDriver, err)
	} else if err != nil {
		return 0, err
	}
	return int(count), nil
}

// Open returns the NPU with this ordinal, once it has agreed with the CPU on a few rounds.
func Open(ordinal int) (backend.Backend, error) {
	count, err := Count()
	if err != nil {
		return nil, err
	}
	if ordinal >= count {
		return nil, fmt.Errorf("%w: there is no NPU %d, as CANN finds %d", backend.ErrNoDriver, ordinal, count)
	}
	n := &npu{name: fmt.Sprint("ascend:", ordinal), ordinal: uintptr(ordinal)}
	n.acl, _ = loadedACL()
	if err := n.onThread(func() error {
		return cmp.Or(n.call(n.setDevice, n.ordinal), n.call(n.getContext, uintptr(unsafe.Pointer(&n.context))))
	}); err != nil {
		return nil, err
	}
	if err = n.inContext(n.start); err == nil {
		err = n.selfTest()
	}
	if err != nil {
		_ = n.Close() // The first error says more.
		return nil, err
	}
	return n, nil
}

func (n *npu) start() error {
	soc := n.socName()
	arch, err := architecture(soc)
	if err != nil {
		return err
	}
	var cores, bufferBytes int64
	if err := n.call(n.capability, n.ordinal, capabilityVectorCores, uintptr(unsafe.Pointer(&cores))); err != nil {
		return err
	}
	// Only the 950 reports its buffer. The others all have the least.
	if n.deviceInfo.addr == 0 || n.call(n.deviceInfo, n.ordinal, infoBufferBytes, uintptr(unsafe.Pointer(&bufferBytes))) != nil || bufferBytes == 0 {
		bufferBytes = leastBufferBytes
	}
	if cores < 1 || bufferBytes < leastBufferBytes {
		return fmt.Errorf("%s reports %d vector cores with %d bytes of buffer, expected some with at least %d", soc, cores, bufferBytes, leastBufferBytes)
	}
	n.chip = chip{cores: int(cores), bufferBytes: int(bufferBytes)}
	n.description = fmt.Sprintf("%s, %d vector cores, %d KiB of buffer each", soc, cores, bufferBytes>>10)
	if n.launchers, err = loadKernels(n.home, arch); err != nil {
		return err
	}
	if err := n.stream.open(n); err != nil {
		return err
	}
	n.runner.stream = &n.stream
	n.verifier = staging.NewVerifier(n.name, &n.runner, n.stream.area)
	return nil
}

// onThread runs work on one thread, and gives that thread back the context that an embedder had set on it.
func (n *npu) onThread(work func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var previous uintptr
	if n.call(n.getContext, uintptr(unsafe.Pointer(&previous))) == nil && previous != 0 && previous != n.context {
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

func (n *npu) Name() string        { return n.name }
func (n *npu) Description() string { return n.description }

func (n *npu) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	return n.inContext(func() error { return n.verifier.Verify(rounds, verdicts) })
}

// Close also undoes an Open that failed half way.
func (n *npu) Close() error {
	return n.inContext(func() error { return errors.Join(n.stream.close(), n.call(n.resetDevice, n.ordinal)) })
}

func (n *npu) Alloc(bytes int) (addr uint64, err error) {
	err = n.inContext(func() error { return n.call(n.malloc, uintptr(unsafe.Pointer(&addr)), uintptr(bytes), hugePagesFirst) })
	return addr, err
}

func (n *npu) Free(addr uint64) error {
	return n.inContext(func() error { return n.call(n.free, uintptr(addr)) })
}

func (n *npu) Write(addr uint64, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	size := uintptr(len(data))
	return n.inContext(func() error {
		return n.call(n.copy, uintptr(addr), size, uintptr(unsafe.Pointer(&data[0])), size, hostToDevice)
	})
}

func (n *npu) Read(data []byte, addr uint64) error {
	if len(data) == 0 {
		return nil
	}
	size := uintptr(len(data))
	return n.inContext(func() error {
		return n.call(n.copy, uintptr(unsafe.Pointer(&data[0])), size, uintptr(addr), size, deviceToHost)
	})
}
