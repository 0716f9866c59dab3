package service

import (
	"fmt"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
)

// shareRows returns the body that registers a region.
func shareRows(t *testing.T) string { return fmt.Sprintf(`{"fd": %d}`, memfdOfRows(t)) }

// memfdOfRows holds the rows [0 9 0] and [0 0 9], as rowsIn refers to them.
func memfdOfRows(t *testing.T) int {
	fd, err := unix.MemfdCreate("rows", unix.MFD_ALLOW_SEALING)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	_, err = unix.Write(fd, arrow.Float32Traits.CastToBytes([]float32{9, 0, 9, 0, 9, 0, 0, 9}))
	require.NoError(t, err)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	require.NoError(t, err)
	return fd
}

func rowsIn(region any) string {
	return fmt.Sprintf(`"logits_ref": {"region": %q, "offset": 4, "rows": 2, "width": 3, "stride": 16, "dtype": "float32"}`, region)
}

func TestAReleaseCanWaitUntilNoRoundReadsTheRegion(t *testing.T) {
	r := newRig(t, nil)
	answer, err := act(t, r, "register_region", shareRows(t))
	require.NoError(t, err)
	_, err = act(t, r, "open_session", `{"session": "s", "masks": false}`)
	require.NoError(t, err)
	// Targets that wait for their drafts hold the region.
	r.put(t.Context(), "s", "targets", line("a", 0, rowsIn(answer["region"])))
	r.eventually(func() bool { return r.stage.Stats().QueuedBytes.Targets > 0 })

	body := fmt.Sprintf(`{"region": %q, "wait": true}`, answer["region"])
	released := make(chan reply)
	go func() {
		answer, _ := act(t, r, "release_region", body)
		released <- answer
	}()
	r.eventually(func() bool { return r.service.Regions() == 0 })
	select {
	case <-released:
		require.Fail(t, "the reply came while a round held the region")
	case <-time.After(50 * time.Millisecond):
	}
	r.put(t.Context(), "s", "drafts", line("a", 0, drafts))
	assert.Equal(t, reply{"released": true}, <-released)
}

func TestARegionFailsItsRoundsOnceItsOwnerHasGone(t *testing.T) {
	r := newRig(t, func(c *config.Config) { c.Serve.Regions = 1 })
	owner := r.dial()
	body := shareRows(t)
	answer, err := act(t, owner, "register_region", body)
	require.NoError(t, err)
	_, err = act(t, owner, "register_region", body)
	assertStatus(t, err, codes.ResourceExhausted, "serve.regions is 1")

	ref := drafts + ", " + rowsIn(answer["region"])
	assert.Equal(t, []int32{1, 2}, r.verify(line("a", 0, ref))[0].Tokens)

	require.NoError(t, owner.Close())
	r.eventually(func() bool { return r.service.Regions() == 0 })
	verdicts := r.verify(line("a", 1, ref), line("b", 0, whole))
	assert.Equal(t, kernels.BadValue, verdicts[0].Err.Code)
	assert.Contains(t, verdicts[0].Err.Message, "its owner may have gone")
	assert.Nil(t, verdicts[1].Err)
}

func TestSomeRoundsOfABatchMayHaveNoDraftRows(t *testing.T) {
	r := newRig(t, nil)
	answer, err := act(t, r, "register_region", shareRows(t))
	require.NoError(t, err)
	// A threshold is refused beside a draft law, so a round fails exactly if it has one.
	round := `"threshold_acc": 0.5, "draft_tokens": [0], "logits": [[99, 0, 0], [0, 0, 99]], `
	ref := fmt.Sprintf(`{"region": %q, "offset": 4, "rows": 1, "width": 3, "dtype": "float32"}`, answer["region"])
	verdicts := r.verify(
		line("referenced", 0, round+`"draft_probs_ref": `+ref),
		line("absent", 0, round+`"draft_probs_ref": null`),
		line("inline", 0, round+`"draft_probs": [[1, 0, 0]]`))
	assert.ErrorContains(t, verdicts[0].Err, "without a draft law")
	assert.Equal(t, []int32{0, 2}, verdicts[1].Tokens)
	assert.ErrorContains(t, verdicts[2].Err, "without a draft law")
}
