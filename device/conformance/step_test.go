package conformance

import (
	"flag"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/internal/step"
)

var (
	moreEngines = flag.Int("engines", 0, "how many more seeds of each script TestMoreEngines plays")
	moreDevice  = flag.String("device", device.Auto, "the device that TestMoreEngines plays on")
)

// This is for a long run on a card: go test -run MoreEngines -engines 20 -device cuda:0.
func TestMoreEngines(t *testing.T) {
	if *moreEngines == 0 {
		t.Skip("it needs -engines")
	}
	d, err := device.Open(*moreDevice, device.Options{})
	require.NoError(t, err)
	defer d.Close()
	for i := range *moreEngines {
		for _, kind := range slices.Concat(smallEngines, faultyEngines, wideEngines) {
			kind.seed += 100 * uint64(i+1)
			assert.NoError(t, kind.write().play(d))
		}
	}
}

// Scripts whose rounds all failed, or all rejected their first draft, would hold a device to very little.
func TestScriptsReachEveryOutcome(t *testing.T) {
	outcomesOf := func(kinds []engineKind) map[string]int {
		total := map[string]int{}
		for _, kind := range kinds {
			for outcome, count := range scriptOf(kind).outcomes {
				total[outcome] += count
			}
		}
		t.Log(total)
		return total
	}
	usual := outcomesOf(smallEngines)
	for _, outcome := range []string{"stop", "length", "none kept", "some kept", "all kept", "draft ok", "no draft made"} {
		assert.Greater(t, usual[outcome], 10, outcome)
	}
	assert.Positive(t, usual["dozens kept"])
	assert.Less(t, usual["bad_value"]+usual["no_token_allowed"]+usual["bad_shape"], usual["rounds"]/6)

	faulty := outcomesOf(faultyEngines)
	for code := step.BadShape; code <= step.OutOfOrder; code++ {
		assert.Greater(t, faulty[code.String()], 5, code)
	}
	for _, outcome := range []string{
		"draft bad_shape", "draft bad_value", "draft unknown_request", "draft too_large",
		"the count is negative", "the drafts are too deep for the tokens", "the log-probabilities have no room",
		"the last draft lies outside the drafts", "the last row lies outside the logits", "the rows end before they start",
	} {
		assert.Positive(t, faulty[outcome], outcome)
	}
}

// spoiledSlots changes what each verifying step does.
type spoiledSlots struct {
	step.Slots
	before, after func(*step.Verify)
}

func (s spoiledSlots) Verify(call *step.Verify, stream step.Stream) error {
	if s.before != nil {
		s.before(call)
	}
	err := s.Slots.Verify(call, stream)
	if s.after != nil {
		s.after(call)
	}
	return err
}

func flipByte(a *step.Array, offset int) {
	*(*byte)(unsafe.Add(*(*unsafe.Pointer)(unsafe.Pointer(&a.Addr)), offset)) ^= 1
}

func TestScriptsNoticeAWrongDevice(t *testing.T) {
	d, err := device.Open("cpu", device.Options{})
	require.NoError(t, err)
	defer d.Close()
	for message, wrong := range map[string]spoiledSlots{
		"tokens differs at row 0, column 0":    {after: func(v *step.Verify) { flipByte(&v.Tokens, 0) }},
		"since it is an input":                 {after: func(v *step.Verify) { flipByte(&v.Logits, 0) }},
		"at -1 bytes from the start of counts": {after: func(v *step.Verify) { flipByte(&v.Counts, -1) }},
		"it has [unwritten":                    {before: func(v *step.Verify) { v.Path = step.Array{} }},
		"expected":                             {before: func(v *step.Verify) { v.Commit = step.Array{} }},
	} {
		wrong.Slots, err = step.Open(d, smallEngines[0].config)
		require.NoError(t, err)
		assert.ErrorContains(t, scriptOf(smallEngines[0]).playOn(d, wrong), message)
	}
}
