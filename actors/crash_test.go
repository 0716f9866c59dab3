package actors

import (
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// restartable are the types whose methods must survive a panic before any statement.
var restartable = []string{"requestActor", "progress", "deviceActor"}

var (
	// crashPoints has the position of each such statement. It is empty unless the package was built with crash points.
	crashPoints []string
	crashHook   atomic.Pointer[func(point int)]
)

// CrashPoint is called before each such statement, in a build with crash points.
func CrashPoint(point int) {
	if hook := crashHook.Load(); hook != nil {
		(*hook)(point)
	}
}

func onCrashPoint(t *testing.T, hook func(point int)) {
	crashHook.Store(&hook)
	t.Cleanup(func() { crashHook.Store(nil) })
}

// TestWithCrashPoints builds the package again with a call before every statement of the
// actors, and runs the tests that panic there. New code gets its crash points without anyone's help.
func TestWithCrashPoints(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("it needs the go command")
	}
	args := []string{"test", "-overlay", writeOverlay(t), "-vet=off", "-count=1", "-v", "-run", "^(TestCrash|TestSimulation$)"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	args = append(args, ".", "-seeds", fmt.Sprint(*seeds))
	output, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	lines := slices.DeleteFunc(strings.Split(string(output), "\n"), func(line string) bool {
		return strings.HasPrefix(line, "=== ") || strings.Contains(line, " --- PASS")
	})
	t.Log(strings.Join(lines, "\n"))
	require.NoError(t, err)
	require.NotContains(t, string(output), "--- SKIP")
}

// writeOverlay writes the sources with their crash points, and returns the file that tells the go command of them.
func writeOverlay(t *testing.T) string {
	folder := t.TempDir()
	replacements := map[string]string{}
	replace := func(name, source string) {
		original, err := filepath.Abs(name)
		require.NoError(t, err)
		replacements[original] = filepath.Join(folder, name)
		require.NoError(t, os.WriteFile(replacements[original], []byte(source), 0o600))
	}
	names, err := filepath.Glob("*.go")
	require.NoError(t, err)
	var points []string
	for _, name := range names {
		if !strings.HasSuffix(name, "_test.go") {
			replace(name, withCrashPoints(t, name, &points))
		}
	}
	replace("points_test.go", fmt.Sprintf("package actors\nfunc init() { crashPoints = %#v }", points))

	overlay, err := json.Marshal(map[string]any{"Replace": replacements})
	require.NoError(t, err)
	path := filepath.Join(folder, "overlay.json")
	require.NoError(t, os.WriteFile(path, overlay, 0o600))
	return path
}

// withCrashPoints keeps every statement on its line, so that a failure names the right one.
func withCrashPoints(t *testing.T, name string, points *[]string) string {
	source, err := os.ReadFile(name)
	require.NoError(t, err)
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, name, source, 0)
	require.NoError(t, err)
	var starts []token.Pos
	for _, declaration := range file.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok && isRestartable(function) {
			starts = append(starts, statementStarts(function.Body)...)
		}
	}
	slices.Sort(starts)

	var changed strings.Builder
	copied := 0
	for _, start := range starts {
		position := files.Position(start)
		fmt.Fprintf(&changed, "%sCrashPoint(%d); ", source[copied:position.Offset], len(*points))
		copied = position.Offset
		*points = append(*points, fmt.Sprintf("%s:%d", name, position.Line))
	}
	changed.Write(source[copied:])
	return changed.String()
}

// isRestartable leaves out Receive, which is what does the restarting.
func isRestartable(function *ast.FuncDecl) bool {
	if function.Recv == nil || function.Name.Name == "Receive" {
		return false
	}
	receiver := function.Recv.List[0].Type
	if pointer, ok := receiver.(*ast.StarExpr); ok {
		receiver = pointer.X
	}
	return slices.Contains(restartable, fmt.Sprint(receiver))
}

func statementStarts(body *ast.BlockStmt) (starts []token.Pos) {
	for node := range ast.Preorder(body) {
		var statements []ast.Stmt
		switch node := node.(type) {
		case *ast.BlockStmt:
			statements = node.List
		case *ast.CaseClause:
			statements = node.Body
		}
		for _, statement := range statements {
			if _, isCase := statement.(*ast.CaseClause); !isCase {
				starts = append(starts, statement.Pos())
			}
		}
	}
	return starts
}

func needCrashPoints(t *testing.T) {
	if len(crashPoints) == 0 {
		t.Skip("TestWithCrashPoints runs it")
	}
}

// eventfulLife takes requests down most of the actors' paths, one event at a time, and returns all that a client could see.
func eventfulLife(t *testing.T) (seen []string) {
	var hangs, fails atomic.Bool
	flaky := func([]kernels.Round) error {
		if hangs.Load() {
			time.Sleep(time.Hour)
		}
		if fails.Load() {
			return errors.New("fell off the bus")
		}
		return nil
	}
	r := newRig(t, func(o *Options) { o.Config.Seed = new(uint64(1)) }, newFake("gpu:0", flaky), newFake("gpu:1", flaky))
	see := func(verdicts []arrowio.Verdict) {
		for _, v := range verdicts {
			seen = append(seen, string(v.AppendJSON(nil, arrowio.TextID)))
		}
	}
	send := func(id string, round int, fields ...string) { see(r.send(line(id, round, fields...))) }
	const counted = `"frequency_penalty": 2, "return_state": true`

	see(r.send(line("a", 0, sampled, counted), line("a", 0, sampled, counted), line("a", 1, sampled, counted)))
	send("a", 1, sampled, `"top_k": 2`)
	send("a", 1, greedyTwo)
	send("a", 2, notANumber, counted)
	send("a", 2, notANumber)
	send("a", 7, sampled)
	send("a", 3, `"draft_tokens": [], "logits": []`, `"state": "AAAA"`)
	send("a", 4, `"draft_tokens": [], "logits": []`, `"append_tokens": [1]`, counted)
	saved := r.send(line("a", 5, sampled, counted))[0]
	send("a", 6, sampled, stateField(saved), counted)
	send("b", 0, greedyTwo, `"stop_tokens": [2]`)
	send("b", 0, sampled)
	send("b", 1, sampled)
	send("c", 1, sampled)

	hangs.Store(true)
	time.AfterFunc(time.Second, func() { hangs.Store(false) })
	send("a", 7, sampled, counted)
	fails.Store(true)
	send("a", 8, sampled, counted)

	session := r.open(arrowio.Targets)
	r.put(session, arrowio.Drafts|arrowio.Masks, steps("d", 2)...)
	r.Cancel("d")
	see(r.next(session))
	session.Close()
	send("a", 9, sampled, counted)
	time.Sleep(2 * time.Hour)
	send("a", 10, sampled)

	r.finish()
	stats := r.Stats()
	return append(seen, fmt.Sprint(stats.Rounds, stats.Resends, stats.Errors, stats.Emitted, stats.Failovers))
}

// TestCrashAnywhereChangesNothing panics once in each run: at each statement, on its first two visits and on its last.
func TestCrashAnywhereChangesNothing(t *testing.T) {
	needCrashPoints(t)
	run := func(point int, visit int64) (seen []string, visits []atomic.Int64) {
		visits = make([]atomic.Int64, len(crashPoints))
		synctest.Test(t, func(t *testing.T) {
			onCrashPoint(t, func(at int) {
				if visits[at].Add(1) == visit && at == point {
					panic("a crash point")
				}
			})
			seen = eventfulLife(t)
		})
		return seen, visits
	}
	expected, visits := run(-1, 0)
	reached := 0
	for point, position := range crashPoints {
		last := visits[point].Load()
		for visit := int64(1); visit <= last; visit++ {
			if visit <= 2 || visit == last {
				seen, _ := run(point, visit)
				require.Equal(t, expected, seen, "a panic before %s, on visit %d", position, visit)
			}
		}
		reached += int(min(last, 1))
	}
	t.Logf("panicked before %d of %d statements", reached, len(crashPoints))
	require.Greater(t, reached, len(crashPoints)*3/4)
}

func TestCrashingAgainAndAgainCostsOneRound(t *testing.T) {
	needCrashPoints(t)
	for _, file := range []string{"order.go", "device_actor.go"} {
		bubble(t, file, func(t *testing.T) {
			r := newRig(t, func(o *Options) {
				o.OpenFallback = func() (Device, error) { return nil, errors.New("no cores") }
			})
			var panics atomic.Int32
			onCrashPoint(t, func(point int) {
				if strings.HasPrefix(crashPoints[point], file) && panics.Add(1) <= maxCrashes {
					panic("again")
				}
			})
			r.requireError(r.verify(steps("a", 1)...)[0], kernels.DeviceFailed, "panic")
			r.requireTokens(r.verify(steps("b", 1)...), steps("b", 1)...)
			r.finish()
		})
	}
}
