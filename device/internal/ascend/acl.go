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

	hostToDevice, deviceToHost = 1, 2
	hugePagesFirst             = 0
	capabilityVectorCores      = 1
	infoBufferBytes            = 204
)

// function is an entry point of ACL.
type function struct {
	name string
	addr uintptr
}

// acl holds the entry points that are used. It is loaded once, and never finalised, as an embedder may be using it too.
// Its context and its error text belong to a thread, so every call needs a locked one.
type acl struct {
	home string

	init, deviceCount, setDevice, resetDevice, capability function
	getContext, setContext                                function
	createStream, destroyStream, waitStream               function
	malloc, free, mallocHost, freeHost, copy, copyAsync   function
	// deviceInfo has no address before CANN 8.2.
	deviceInfo         function
	errorText, socName func() string
}

var loadedACL = sync.OnceValues(loadACL)

func findHome() (string, error) {
	if home := os.Getenv("ASCEND_HOME_PATH"); home != "" {
		return home, nil
	}
	return "", fmt.Errorf("%w: ASCEND_HOME_PATH is not set: install Huawei's CANN toolkit, 9.0 or later, and source its set_env.sh", backend.ErrNoDriver)
}

func openRuntime(home string) (uintptr, error) {
	for _, name := range []string{"libacl_rt.so", "libascendcl.so"} {
		path := filepath.Join(home, "lib64", name)
		if _, err := os.Stat(path); err != nil {
			continue
		}
		handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_GLOBAL)
		if err != nil {
			return 0, fmt.Errorf("CANN cannot be loaded, expected the NPU driver to be installed and set_env.sh sourced: %w", err)
		}
		return handle, nil
	}
	return 0, fmt.Errorf("%w: %s has no lib64/libacl_rt.so, expected ASCEND_HOME_PATH to name Huawei's CANN toolkit", backend.ErrNoDriver, home)
}

func loadACL() (a *acl, err error) {
	a = new(acl)
	if a.home, err = findHome(); err != nil {
		return nil, err
	}
	library, err := openRuntime(a.home)
	if err != nil {
		return nil, err
	}
	var errorText, socName function
	if err := bind(library, "CANN", map[string]*function{
		"aclInit": &a.init, "aclrtGetDeviceCount": &a.deviceCount, "aclrtSetDevice": &a.setDevice, "aclrtResetDevice": &a.resetDevice,
		"aclGetDeviceCapability": &a.capability, "aclrtGetCurrentContext": &a.getContext, "aclrtSetCurrentContext": &a.setContext,
		"aclrtCreateStream": &a.createStream, "aclrtDestroyStream": &a.destroyStream, "aclrtSynchronizeStream": &a.waitStream,
		"aclrtMalloc": &a.malloc, "aclrtFree": &a.free, "aclrtMallocHost": &a.mallocHost, "aclrtFreeHost": &a.freeHost,
		"aclrtMemcpy": &a.copy, "aclrtMemcpyAsync": &a.copyAsync, "aclGetRecentErrMsg": &errorText, "aclrtGetSocName": &socName,
	}); err != nil {
		return nil, err
	}
	_ = bind(library, "CANN", map[string]*function{"aclrtGetDeviceInfo": &a.deviceInfo})
	purego.RegisterFunc(&a.errorText, errorText.addr)
	purego.RegisterFunc(&a.socName, socName.addr)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if status := a.init.status(0); status == errRepeatedInit {
		a.errorText() // Reading the text clears it.
	} else if status != 0 {
		return nil, a.check(a.init, status)
	}
	return a, nil
}

func bind(library uintptr, what string, functions map[string]*function) (err error) {
	for name, f := range functions {
		f.name = name
		if f.addr, err = purego.Dlsym(library, name); err != nil {
			return fmt.Errorf("%s lacks %s, expected release 9.0 or later", what, name)
		}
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

func (a *acl) check(f function, status int32) error {
	if status == 0 {
		return nil
	}
	return fmt.Errorf("%s: ACL error %d: %s", f.name, status, strings.Join(strings.Fields(a.errorText()), " "))
}
