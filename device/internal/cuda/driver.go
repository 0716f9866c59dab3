package cuda

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"github.com/draftgate/draftgate/device/internal/backend"
)

// Numbers from cuda.h.
const (
	errStubLibrary = 34
	errNoDevice    = 100
	errNotReady    = 600

	attributeMultiprocessors = 16
	attributeMajor           = 75
	attributeMinor           = 76

	streamNonBlocking       = 1
	hostPortableAndMapped   = 1 | 2
	hostRegisterReadOnly    = 8
	ipcLazyEnablePeerAccess = 1
	functionLargeClusters   = 14
	launchClusterDimension  = 4
	launchOverlapping       = 6
	jitErrorLog             = 5
	jitErrorLogBytes        = 6

	// leastDriverVersion is that of the compiler that made the PTX.
	leastDriverVersion = 12040
)

// function is an entry point of the driver.
type function struct {
	name string
	addr uintptr
}

// driver holds the entry points that are used. It is loaded once, and never unloaded.
type driver struct {
	init, version, deviceCount, device, deviceName, deviceAttribute, deviceMemory function
	retainContext, releaseContext, pushContext, popContext                        function
	loadModule, unloadModule, moduleFunction, setAttribute, largestCluster        function
	createStream, destroyStream, queryStream, waitStream, launch                  function
	alloc, free, upload, download, addressRange, closeHandle                      function
	allocHost, freeHost, register, unregister, hostAddress                        function

	// openHandle takes a struct by value, which only a registered function can pass.
	openHandle func(addr *uint64, handle ipcHandle, flags uint32) uint32
	// bindOpenHandle sets it, at first use.
	bindOpenHandle       func()
	errorName, errorText func(status uint32, text **byte) uint32
}

func (d *driver) symbols() map[string]*function {
	return map[string]*function{
		"cuInit": &d.init, "cuDriverGetVersion": &d.version, "cuDeviceGetCount": &d.deviceCount, "cuDeviceGet": &d.device,
		"cuDeviceGetName": &d.deviceName, "cuDeviceGetAttribute": &d.deviceAttribute, "cuDeviceTotalMem_v2": &d.deviceMemory,
		"cuDevicePrimaryCtxRetain": &d.retainContext, "cuDevicePrimaryCtxRelease_v2": &d.releaseContext,
		"cuCtxPushCurrent_v2": &d.pushContext, "cuCtxPopCurrent_v2": &d.popContext,
		"cuModuleLoadDataEx": &d.loadModule, "cuModuleUnload": &d.unloadModule, "cuModuleGetFunction": &d.moduleFunction,
		"cuFuncSetAttribute": &d.setAttribute, "cuOccupancyMaxPotentialClusterSize": &d.largestCluster,
		"cuStreamCreate": &d.createStream, "cuStreamDestroy_v2": &d.destroyStream, "cuStreamQuery": &d.queryStream,
		"cuStreamSynchronize": &d.waitStream, "cuLaunchKernelEx": &d.launch,
		"cuMemAlloc_v2": &d.alloc, "cuMemFree_v2": &d.free, "cuMemcpyHtoDAsync_v2": &d.upload, "cuMemcpyDtoHAsync_v2": &d.download,
		"cuMemGetAddressRange_v2": &d.addressRange, "cuIpcCloseMemHandle": &d.closeHandle,
		"cuMemHostAlloc": &d.allocHost, "cuMemFreeHost": &d.freeHost, "cuMemHostRegister_v2": &d.register,
		"cuMemHostUnregister": &d.unregister, "cuMemHostGetDevicePointer_v2": &d.hostAddress,
	}
}

var loadedDriver = sync.OnceValues(func() (*driver, error) { return loadDriver("libcuda.so.1") })

func loadDriver(library string) (*driver, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("%w: CUDA needs Linux", backend.ErrNoDriver)
	}
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, fmt.Errorf("%w: the NVIDIA driver is not installed (%w)", backend.ErrNoDriver, err)
	}
	d := new(driver)
	for name, f := range d.symbols() {
		f.name = name
		if f.addr, err = purego.Dlsym(handle, name); err != nil {
			return nil, fmt.Errorf("the NVIDIA driver lacks %s, expected release 550 or later", name)
		}
	}
	purego.RegisterLibFunc(&d.errorName, handle, "cuGetErrorName")
	purego.RegisterLibFunc(&d.errorText, handle, "cuGetErrorString")
	d.bindOpenHandle = sync.OnceFunc(func() { purego.RegisterLibFunc(&d.openHandle, handle, "cuIpcOpenMemHandle_v2") })

	if status := d.init.status([]uintptr{0}); status == errNoDevice || status == errStubLibrary {
		return nil, fmt.Errorf("%w: the NVIDIA driver finds no GPU (%w)", backend.ErrNoDriver, d.check(d.init.name, status))
	} else if status != 0 {
		return nil, d.check(d.init.name, status)
	}
	return d, nil
}

// status calls the function. With a slice that is kept between calls, it does not allocate.
func (f function) status(args []uintptr) uint32 {
	status, _, _ := purego.SyscallN(f.addr, args...)
	return uint32(status)
}

// call keeps alive, and in place, the pointers that its caller converts in the argument list.
//
//go:uintptrescapes
func (d *driver) call(f function, args ...uintptr) error { return d.check(f.name, f.status(args)) }

func (d *driver) check(name string, status uint32) error {
	if status == 0 {
		return nil
	}
	var code, text *byte
	if d.errorName(status, &code) != 0 || d.errorText(status, &text) != 0 {
		return fmt.Errorf("%s: CUDA error %d", name, status)
	}
	return fmt.Errorf("%s: %s: %s", name, unix.BytePtrToString(code), unix.BytePtrToString(text))
}
