package cuda

import (
	"bytes"
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/draftgate/draftgate/device/internal/backend"
)

// Numbers from cuda.h.
const (
	errStubLibrary = 34
	errNoDevice    = 100
	errNotReady    = 600

	streamNonBlocking       = 1
	eventWithoutTiming      = 2
	hostPortableAndMapped   = 1 | 2
	hostRegisterReadOnly    = 8
	ipcLazyEnablePeerAccess = 1
)

// function is an entry point of the driver.
type function struct {
	name string
	addr uintptr
}

// driver holds the entry points that are used. It is loaded once, and never unloaded.
type driver struct {
	init, version, deviceCount, device                                  function
	deviceName, deviceUUID, deviceAttribute, deviceMemory               function
	retainContext, releaseContext, pushContext, popContext, waitContext function
	loadImage, unloadModule, moduleFunction, setAttribute               function
	occupancy, launchKernel                                             function
	createStream, destroyStream, queryStream, waitStream, isCapturing   function
	createEvent, destroyEvent, recordEvent, queryEvent, waitEvent       function
	followEvent                                                         function
	alloc, free, upload, download, fill                                 function
	allocHost, freeHost, register, unregister, hostAddress              function
	importHandle, closeHandle, addressRange, nameOfError, textOfError   function

	// openHandle returns importHandle as a Go function, since only such a one can pass a struct by value.
	openHandle           func() func(addr *uint64, handle ipcHandle, flags uint32) uint32
	errorName, errorText func(status uint32, text **byte) uint32
}

func (d *driver) symbols() map[string]*function {
	return map[string]*function{
		"cuInit":             &d.init,
		"cuDriverGetVersion": &d.version,
		"cuGetErrorName":     &d.nameOfError,
		"cuGetErrorString":   &d.textOfError,

		"cuDeviceGetCount":     &d.deviceCount,
		"cuDeviceGet":          &d.device,
		"cuDeviceGetName":      &d.deviceName,
		"cuDeviceGetUuid_v2":   &d.deviceUUID,
		"cuDeviceGetAttribute": &d.deviceAttribute,
		"cuDeviceTotalMem_v2":  &d.deviceMemory,

		"cuDevicePrimaryCtxRetain":     &d.retainContext,
		"cuDevicePrimaryCtxRelease_v2": &d.releaseContext,
		"cuCtxPushCurrent_v2":          &d.pushContext,
		"cuCtxSynchronize":             &d.waitContext,
		"cuCtxPopCurrent_v2":           &d.popContext,

		"cuModuleLoadDataEx":  &d.loadImage,
		"cuModuleUnload":      &d.unloadModule,
		"cuModuleGetFunction": &d.moduleFunction,
		"cuFuncSetAttribute":  &d.setAttribute,
		"cuLaunchKernelEx":    &d.launchKernel,

		"cuOccupancyMaxActiveBlocksPerMultiprocessor": &d.occupancy,

		"cuStreamCreate":      &d.createStream,
		"cuStreamDestroy_v2":  &d.destroyStream,
		"cuStreamQuery":       &d.queryStream,
		"cuStreamSynchronize": &d.waitStream,
		"cuStreamIsCapturing": &d.isCapturing,

		"cuEventCreate":      &d.createEvent,
		"cuEventDestroy_v2":  &d.destroyEvent,
		"cuEventRecord":      &d.recordEvent,
		"cuEventQuery":       &d.queryEvent,
		"cuEventSynchronize": &d.waitEvent,
		"cuStreamWaitEvent":  &d.followEvent,

		"cuMemAlloc_v2":        &d.alloc,
		"cuMemFree_v2":         &d.free,
		"cuMemcpyHtoDAsync_v2": &d.upload,
		"cuMemcpyDtoHAsync_v2": &d.download,
		"cuMemsetD8Async":      &d.fill,

		"cuMemHostAlloc":               &d.allocHost,
		"cuMemFreeHost":                &d.freeHost,
		"cuMemHostRegister_v2":         &d.register,
		"cuMemHostUnregister":          &d.unregister,
		"cuMemHostGetDevicePointer_v2": &d.hostAddress,

		"cuIpcOpenMemHandle_v2":   &d.importHandle,
		"cuIpcCloseMemHandle":     &d.closeHandle,
		"cuMemGetAddressRange_v2": &d.addressRange,
	}
}

var loadedDriver = sync.OnceValues(func() (*driver, error) { return loadDriver("libcuda.so.1") })

func loadDriver(library string) (*driver, error) {
	findSymbol, err := openLibrary(library)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", backend.ErrNoDriver, err)
	}
	d := new(driver)
	for name, f := range d.symbols() {
		f.name = name
		f.addr, err = findSymbol(name)
		if err != nil {
			return nil, fmt.Errorf("the NVIDIA driver lacks %s, expected release 550 or later", name)
		}
	}
	purego.RegisterFunc(&d.errorName, d.nameOfError.addr)
	purego.RegisterFunc(&d.errorText, d.textOfError.addr)
	d.openHandle = sync.OnceValue(func() (open func(*uint64, ipcHandle, uint32) uint32) {
		purego.RegisterFunc(&open, d.importHandle.addr)
		return open
	})

	status := d.init.status([]uintptr{0})
	err = d.check(d.init.name, status)
	if status == errNoDevice || status == errStubLibrary {
		return nil, fmt.Errorf("%w: the NVIDIA driver finds no GPU (%w)", backend.ErrNoDriver, err)
	}
	if err != nil {
		return nil, err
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

// check turns a status into an error, in the driver's own words.
func (d *driver) check(name string, status uint32) error {
	if status == 0 {
		return nil
	}
	var code, text *byte
	if d.errorName(status, &code) != 0 || d.errorText(status, &text) != 0 {
		return fmt.Errorf("%s: CUDA error %d", name, status)
	}
	return fmt.Errorf("%s: %s: %s", name, stringAt(code), stringAt(text))
}

// stringAt copies a C string.
func stringAt(start *byte) string {
	length := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(start), length)) != 0 {
		length++
	}
	return string(unsafe.Slice(start, length))
}

// stringIn copies the C string that a buffer holds.
func stringIn(buffer []byte) string {
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(text)
}
