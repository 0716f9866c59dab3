package ascend

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/draftgate/draftgate/device/internal/backend"
)

// Numbers from ACL's headers.
const (
	errRepeatedInit = 100002
	errNoDevice     = 207004

	hostToDevice          = 1
	deviceToHost          = 2
	hugePagesFirst        = 0
	capabilityVectorCores = 1
	threadLevel           = 0
	eventTracksProgress   = 2
	eventComplete         = 1
)

// function is an entry point of ACL, or of the compiled kernels.
type function struct {
	name string
	addr uintptr
}

// acl holds the entry points that are used. It is loaded once, and never finalised, as an embedder may be using it too.
// Its context and its last error belong to a thread, so every call needs a locked one.
type acl struct {
	home string

	init, deviceCount, setDevice, resetDevice, capability function
	getContext, setContext, lastError                     function
	createStream, destroyStream, waitStream, waitDevice   function
	malloc, free, mallocHost, freeHost, copy, copyAsync   function
	createEvent, destroyEvent, recordEvent, queryEvent    function

	errorText, socName func() string
}

var loadedACL = sync.OnceValues(loadACL)

func loadACL() (*acl, error) {
	a := &acl{home: os.Getenv("ASCEND_HOME_PATH")}
	if a.home == "" {
		return nil, fmt.Errorf(
			"%w: ASCEND_HOME_PATH is not set: install Huawei's CANN toolkit, 9.0 or later, and source its set_env.sh", backend.ErrNoDriver)
	}
	library, err := openRuntime(a.home)
	if err != nil {
		return nil, err
	}
	if err := a.bind(library); err != nil {
		return nil, err
	}

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	status := a.init.status(0)
	if status == errRepeatedInit {
		a.errorText() // An embedder came first, which is no error. Reading the text clears it.
		return a, nil
	}
	return a, a.check(a.init, status)
}

func openRuntime(home string) (uintptr, error) {
	// Without this, loading CANN takes over SIGSEGV, SIGBUS, SIGTERM and SIGINT. Go could then no longer recover from
	// a fault in a mapped file.
	if err := os.Setenv("ASCEND_COREDUMP_SIGNAL", "none"); err != nil {
		return 0, err
	}
	for _, name := range []string{"libacl_rt.so", "libascendcl.so"} {
		path := filepath.Join(home, "lib64", name)
		if _, err := os.Stat(path); err != nil {
			continue
		}
		library, err := openLibrary(path, true)
		if err != nil {
			return 0, fmt.Errorf("CANN cannot be loaded, expected the NPU driver to be installed and set_env.sh sourced: %w", err)
		}
		return library, nil
	}
	return 0, fmt.Errorf("%w: %s has no lib64/libacl_rt.so, expected ASCEND_HOME_PATH to name Huawei's CANN toolkit",
		backend.ErrNoDriver, home)
}

func (a *acl) bind(library uintptr) error {
	var errorText, socName function
	err := bind(library, "CANN", map[string]*function{
		"aclInit":                    &a.init,
		"aclGetDeviceCapability":     &a.capability,
		"aclGetRecentErrMsg":         &errorText,
		"aclrtGetLastError":          &a.lastError,
		"aclrtGetSocName":            &socName,
		"aclrtGetDeviceCount":        &a.deviceCount,
		"aclrtSetDevice":             &a.setDevice,
		"aclrtResetDevice":           &a.resetDevice,
		"aclrtGetCurrentContext":     &a.getContext,
		"aclrtSetCurrentContext":     &a.setContext,
		"aclrtCreateStream":          &a.createStream,
		"aclrtDestroyStream":         &a.destroyStream,
		"aclrtSynchronizeStream":     &a.waitStream,
		"aclrtSynchronizeDevice":     &a.waitDevice,
		"aclrtCreateEventExWithFlag": &a.createEvent,
		"aclrtDestroyEvent":          &a.destroyEvent,
		"aclrtRecordEvent":           &a.recordEvent,
		"aclrtQueryEventStatus":      &a.queryEvent,
		"aclrtMalloc":                &a.malloc,
		"aclrtFree":                  &a.free,
		"aclrtMallocHost":            &a.mallocHost,
		"aclrtFreeHost":              &a.freeHost,
		"aclrtMemcpy":                &a.copy,
		"aclrtMemcpyAsync":           &a.copyAsync,
	})
	if err != nil {
		return err
	}
	purego.RegisterFunc(&a.errorText, errorText.addr)
	purego.RegisterFunc(&a.socName, socName.addr)
	return nil
}

// bind looks up functions by name in a library, which an error calls what.
func bind(library uintptr, what string, functions map[string]*function) error {
	for name, f := range functions {
		addr, err := findSymbol(library, name)
		if err != nil {
			return fmt.Errorf("%s lacks %s, expected release 9.0 or later", what, name)
		}
		*f = function{name: name, addr: addr}
	}
	return nil
}

//go:uintptrescapes
func (f function) status(args ...uintptr) int32 {
	status, _, _ := purego.SyscallN(f.addr, args...)
	return int32(status)
}

// call keeps alive, and in place, the pointers that its caller converts in the argument list.
//
//go:uintptrescapes
func (a *acl) call(f function, args ...uintptr) error { return a.check(f, f.status(args...)) }

// launch calls a kernel's launcher, which returns nothing. A refused launch leaves no trace in the stream, and shows
// only as the thread's last error. That is read beforehand too, to clear one that some earlier call left.
//
//go:uintptrescapes
func (a *acl) launch(launcher function, args ...uintptr) error {
	a.lastError.status(threadLevel)
	launcher.status(args...)
	return a.check(launcher, a.lastError.status(threadLevel))
}

func (a *acl) check(f function, status int32) error {
	if status == 0 {
		return nil
	}
	text := strings.Join(strings.Fields(a.errorText()), " ")
	return fmt.Errorf("%s: ACL error %d: %s", f.name, status, text)
}
