package service

import (
	"fmt"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
)

func TestARegionFailsItsRoundsOnceItsOwnerHasGone(t *testing.T) {
	r := newRig(t, func(c *config.Config) { c.Serve.Regions = 1 })
	fd, err := unix.MemfdCreate("rows", unix.MFD_ALLOW_SEALING)
	require.NoError(t, err)
	defer unix.Close(fd)
	_, err = unix.Write(fd, arrow.Float32Traits.CastToBytes([]float32{9, 0, 9, 0, 9, 0, 0, 9}))
	require.NoError(t, err)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	require.NoError(t, err)
	owner, body := r.dial(), fmt.Sprintf(`{"fd": %d}`, fd)
	answer, err := act(t, owner, "register_region", body)
	require.NoError(t, err)
	_, err = act(t, owner, "register_region", body)
	assertStatus(t, err, codes.ResourceExhausted, "serve.regions is 1")

	ref := fmt.Sprintf(`%s, "logits_ref": {"region": %q, "offset": 4, "rows": 2, "width": 3, "stride": 16, "dtype": "float32"}`, drafts, answer["region"])
	assert.Equal(t, []int32{1, 2}, r.verify(line("a", 0, ref))[0].Tokens)

	require.NoError(t, owner.Close())
	r.eventually(func() bool { return r.service.Regions() == 0 })
	verdicts := r.verify(line("a", 1, ref), line("b", 0, whole))
	assert.Equal(t, kernels.BadValue, verdicts[0].Err.Code)
	assert.Contains(t, verdicts[0].Err.Message, "its owner may have gone")
	assert.Nil(t, verdicts[1].Err)
}
