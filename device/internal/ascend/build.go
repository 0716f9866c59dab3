package ascend

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	source "github.com/draftgate/draftgate/kernels/ascend"
)

const compileLimit = 10 * time.Minute

// The compiler's names for the chips. The A3 has the 910B's.
const (
	arch910B = "dav-2201"
	arch950  = "dav-3510"
)

// launchers are the entry points of the kernels in kernels/ascend/kernels.asc. Each takes a number of blocks, a stream
// and the address of its argument.
type launchers struct {
	surveyTiles, weighRemainders, summariseRows function
	totalTiles, pickTokens, answerQueries       function
	planRounds, concludeRounds                  function
	planDrafts, concludeDrafts                  function
	applyBitmask, readElements, copyPieces      function
}

// architecture returns the compiler's name for a chip.
func architecture(soc string) (string, error) {
	switch {
	case strings.HasPrefix(soc, "Ascend950"):
		return arch950, nil
	// A bare 910B is a first-generation chip.
	case strings.HasPrefix(soc, "Ascend910_93"), strings.HasPrefix(soc, "Ascend910B") && soc != "Ascend910B":
		return arch910B, nil
	}
	return "", fmt.Errorf("the chip is %q, expected a 910B (A2), an A3 or a 950", soc)
}

func findCompiler(home string) (string, error) {
	places := []string{filepath.Join(home, "bin/bisheng"), filepath.Join(home, "tools/bisheng_compiler/bin/bisheng"), "bisheng"}
	for _, path := range places {
		if found, err := exec.LookPath(path); err == nil {
			return found, nil
		}
	}
	return "", fmt.Errorf(
		"the compiler bisheng is neither under %s nor on the PATH, expected the whole CANN toolkit and not only its runtime", home)
}

func (l *launchers) load(home, arch string) error {
	path, err := cachedLibrary(home, arch)
	if err != nil {
		return err
	}
	library, err := openLibrary(path, false)
	if err != nil {
		return fmt.Errorf("the compiled kernels cannot be loaded; delete the file to compile them again: %w", err)
	}
	return bind(library, path, map[string]*function{
		"launch_survey_tiles":     &l.surveyTiles,
		"launch_weigh_remainders": &l.weighRemainders,
		"launch_summarise_rows":   &l.summariseRows,
		"launch_total_tiles":      &l.totalTiles,
		"launch_pick_tokens":      &l.pickTokens,
		"launch_answer_queries":   &l.answerQueries,
		"launch_plan_rounds":      &l.planRounds,
		"launch_conclude_rounds":  &l.concludeRounds,
		"launch_plan_drafts":      &l.planDrafts,
		"launch_conclude_drafts":  &l.concludeDrafts,
		"launch_apply_bitmask":    &l.applyBitmask,
		"launch_read_elements":    &l.readElements,
		"launch_copy_pieces":      &l.copyPieces,
	})
}

// cachedLibrary compiles the kernels, unless this compiler has done so for this source and chip.
func cachedLibrary(home, arch string) (string, error) {
	compiler, err := findCompiler(home)
	if err != nil {
		return "", err
	}
	name, err := libraryName(compiler, arch)
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("there is no folder for the compiled kernels: %w", err)
	}
	path := filepath.Join(cache, "draftgate", name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	return path, compile(compiler, arch, path)
}

// libraryName changes with the source, the chip and the compiler.
func libraryName(compiler, arch string) (string, error) {
	resolved, err := filepath.EvalSymlinks(compiler)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(resolved)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	fmt.Fprintln(hash, resolved, info.Size(), info.ModTime().UnixNano())
	files, _ := fs.Glob(source.Source(), "*") // Embedded files are always there.
	for _, file := range files {
		text, _ := fs.ReadFile(source.Source(), file)
		fmt.Fprintf(hash, "%s %d\n%s", file, len(text), text)
	}
	return fmt.Sprintf("ascend-%s-%.12x.so", arch, hash.Sum(nil)), nil
}

func compilerArguments(arch string) []string {
	args := []string{"-shared", "kernels.asc", "-o", "kernels.so", "-fPIC", "--npu-arch=" + arch}
	if arch == arch950 {
		// The weights need every product and sum rounded, which fused vector calls do not promise.
		args = append(args, "--cce-simd-vf-fusion=false")
	}
	return args
}

// compile works in a folder of its own and then renames, so that processes may race.
func compile(compiler, arch, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return fmt.Errorf("the compiled kernels need a folder, which XDG_CACHE_HOME can move: %w", err)
	}
	folder, err := os.MkdirTemp(filepath.Dir(path), "compiling-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	if err := os.CopyFS(folder, source.Source()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), compileLimit)
	defer cancel()
	command := exec.CommandContext(ctx, compiler, compilerArguments(arch)...)
	command.Dir = folder
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s could not compile the kernels (%w):\n%.4000s", compiler, err, output)
	}
	return os.Rename(filepath.Join(folder, "kernels.so"), path)
}
