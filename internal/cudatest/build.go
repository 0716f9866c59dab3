package cudatest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/cpu"
)

// kernelFlags turn each access and each undefined operation of a kernel into a call of testdata/checks.h.
// They also refuse a braced initialiser that omits its last members, since nvcc 12.9 can leave those undefined.
var kernelFlags = strings.Fields(`-fsanitize=thread,alignment,bounds,shift-exponent,integer-divide-by-zero
	--param=tsan-instrument-func-entry-exit=0 --param=tsan-distinguish-volatile=1 -ffp-contract=off -fno-strict-aliasing -fwrapv
	-Werror=missing-field-initializers`)

// kernelHeading finds the kernels in a source file.
var kernelHeading = regexp.MustCompile(`extern "C" __global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(`)

var includeLine = regexp.MustCompile(`(?m)^#include "(.*)"`)

// compilerVersion is 0 without g++.
var compilerVersion = sync.OnceValue(func() int {
	output, _ := exec.Command("g++", "-dumpversion").Output()
	major, _, _ := strings.Cut(strings.TrimSpace(string(output)), ".")
	version, _ := strconv.Atoi(major)
	return version
})

func hasCompiler() bool { return compilerVersion() >= 11 }

// source returns the path of a file, given from this package's folder.
func source(path string) string {
	_, self, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(self), path)
}

func libraryDirectory() (string, error) {
	path, err := build()
	return filepath.Dir(path), err
}

// build compiles the driver and each module of kernels, and returns the path of the library that holds them all.
var build = sync.OnceValues(func() (string, error) {
	modules, _ := filepath.Glob(source("../../kernels/cuda/*/*.cu"))
	modules = append(modules, source("testdata/planted.cu"))
	objects := make([]string, 1+len(modules))
	errs := make([]error, len(objects))
	var compilers sync.WaitGroup
	compilers.Go(func() { objects[0], errs[0] = compileDriver() })
	for i, module := range modules {
		compilers.Go(func() { objects[i+1], errs[i+1] = compileModule(module) })
	}
	compilers.Wait()
	script, err := os.ReadFile(source("testdata/shared.ld"))
	if err := errors.Join(append(errs, err)...); err != nil {
		return "", err
	}
	flags := append(objects, "-shared", "-Wl,-z,defs,-Bsymbolic,-soname,"+driverName, "-ldl")
	return cached(driverName, string(script), flags, "-T", source("testdata/shared.ld"))
})

func commonFlags() []string {
	flags := strings.Fields("-c -std=c++17 -O2 -g1 -fPIC -fvisibility=hidden -fno-exceptions -fcf-protection=none")
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		flags = append(flags, "-mavx2", "-mfma", "-mpopcnt")
	}
	return flags
}

func compileDriver() (string, error) {
	path := source("testdata/driver.cpp")
	text, err := withIncludes(path, map[string]bool{})
	if err != nil {
		return "", err
	}
	return cached("driver.o", text, append(commonFlags(), "-Wall", "-Werror"), path)
}

// compileModule puts a .cu file in a namespace of its own, since two modules may give one name to different things.
func compileModule(path string) (string, error) {
	intrinsics := source("testdata/intrinsics.h")
	prelude, preludeErr := withIncludes(intrinsics, map[string]bool{})
	text, err := withIncludes(path, map[string]bool{})
	if err := errors.Join(preludeErr, err); err != nil {
		return "", err
	}
	wrapper, err := os.CreateTemp("", "module-*.cpp")
	if err != nil {
		return "", err
	}
	defer os.Remove(wrapper.Name())
	lines := fmt.Sprintf("#include %q\nnamespace {\n#include %q\n", intrinsics, path)
	for _, match := range kernelHeading.FindAllStringSubmatch(text, -1) {
		lines += "KERNEL(" + match[1] + ")\n"
	}
	_, err = wrapper.WriteString(lines + "}\n")
	if err := errors.Join(err, wrapper.Close()); err != nil {
		return "", err
	}
	// testdata/shared.ld knows the modules by this ending.
	return cached(filepath.Base(path)+".module.o", prelude+text, append(commonFlags(), kernelFlags...), wrapper.Name())
}

// withIncludes returns the text of a file and of the project's headers that it uses.
// Reading them here also tells the go command that a change to one outdates the tests' results.
func withIncludes(path string, seen map[string]bool) (string, error) {
	if seen[path] {
		return "", nil
	}
	seen[path] = true
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text := string(data)
	for _, match := range includeLine.FindAllStringSubmatch(text, -1) {
		included, err := withIncludes(filepath.Join(filepath.Dir(path), match[1]), seen)
		if err != nil {
			return "", err
		}
		text += included
	}
	return text, nil
}

// cached returns the path of a file that g++ makes, and runs g++ only if this content and these flags are new to the user's cache.
func cached(name, content string, flags []string, inputs ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	key := sha256.Sum256(fmt.Append(nil, compilerVersion(), flags, content))
	directory := filepath.Join(cache, "draftgate", "emulated-gpu", fmt.Sprintf("%x", key[:12]))
	path := filepath.Join(directory, name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return "", err
	}
	// The tests of several packages may build at once, so the file appears only when it is whole.
	partial := fmt.Sprintf("%s.%d", path, os.Getpid())
	output, err := exec.Command("g++", slices.Concat(flags, inputs, []string{"-o", partial})...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("g++, making %s: %w\n%s", name, err, output)
	}
	return path, os.Rename(partial, path)
}
