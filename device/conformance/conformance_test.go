package conformance

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

func TestEveryDeviceOfThisMachine(t *testing.T) {
	for _, name := range device.Names(func(name string, reason error) { t.Errorf("%s: %v", name, reason) }) {
		for _, threads := range []int{1, 5} {
			d, err := device.Open(name, device.Options{Threads: threads})
			require.NoError(t, err)
			if threads == 1 || !d.HasMemory() {
				for _, check := range Checks() {
					title := fmt.Sprintf("%s/%d threads/%s", name, threads, check.Name)
					t.Run(title, func(t *testing.T) { require.NoError(t, check.Run(d)) })
				}
			}
			require.NoError(t, d.Close())
		}
	}
}

// A corpus whose rounds all failed, or all rejected their first draft, would hold a device to very little.
func TestCorporaReachEveryOutcome(t *testing.T) {
	reachesEveryOutcome(t, smallCorpus())
	reachesEveryOutcome(t, engineCorpus())
}

func reachesEveryOutcome(t *testing.T, c corpus) {
	outcomes := map[string]int{}
	for i, v := range c.want {
		switch {
		case v.Err != nil:
			outcomes[string(v.Err.Code)]++
		case v.Finish != "":
			outcomes[string(v.Finish)]++
		case v.Accepted() == 0:
			outcomes["none kept"]++
		case v.Accepted() == len(c.rounds[i].Drafts):
			outcomes["all kept"]++
		default:
			outcomes["some kept"]++
		}
	}
	for _, outcome := range []string{"bad_value", "no_token_allowed", "stop", "length", "none kept", "some kept", "all kept"} {
		assert.Greater(t, outcomes[outcome], 10, outcome)
	}
	assert.Zero(t, outcomes[string(kernels.BadShape)])
	assert.Less(t, outcomes["bad_value"]+outcomes["no_token_allowed"], len(c.want)/4)
}

func TestSuiteNoticesAWrongVerdict(t *testing.T) {
	d, err := device.Open("cpu", device.Options{})
	require.NoError(t, err)
	defer d.Close()
	wrong := corpus{rounds: smallCorpus().rounds[:1], want: []kernels.Verdict{{Tokens: []int32{99}}}}
	assert.ErrorContains(t, bench{device: d}.agree(wrong, 1), "expected tokens [99]")
}
