package service

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"os"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/internal/cudatest"
)

// emulatedHandle is the IPC handle of the emulated driver, for which a memfd stands in for a block on a card.
func emulatedHandle(fd, size int) string {
	handle, _ := binary.Append(nil, binary.LittleEndian, [8]uint64{uint64(os.Getpid()), uint64(fd), uint64(size)})
	return base64.StdEncoding.EncodeToString(handle)
}

func TestRegionsOnTwoCards(t *testing.T) {
	t.Setenv("EMULATED_CARDS", "2")
	if !cudatest.Use(t) {
		t.Skip("the handle is the emulator's")
	}
	var warnings bytes.Buffer
	r := newRig(t, func(c *config.Config) { c.Devices = []string{"cuda:0", "cuda:1"} }, WithLogger(zerolog.New(&warnings)))
	described, err := act(t, r, "describe", `{}`)
	require.NoError(t, err)
	second := described["devices"].([]any)[1].(map[string]any)["uuid"]
	handle := emulatedHandle(memfdOfRows(t), 32)

	for card, expected := range map[string]string{
		fmt.Sprintf(`"uuid": %q, "device": "cuda:0"`, second): "cuda:1",
		`"device": "cuda:0"`: "cuda:0",
	} {
		answer, err := act(t, r, "register_region", fmt.Sprintf(`{"cuda_handle": %q, %s}`, handle, card))
		require.NoError(t, err)
		assert.Equal(t, expected, answer["device"])
		assert.Equal(t, []int32{1, 2}, r.verify(line(expected, 0, drafts+", "+rowsIn(answer["region"])))[0].Tokens)
	}
	_, err = act(t, r, "register_region", fmt.Sprintf(`{"cuda_handle": %q, "uuid": "GPU-0"}`, handle))
	assertStatus(t, err, codes.InvalidArgument, fmt.Sprint("cuda:1 is ", second))

	host, err := act(t, r, "register_region", shareRows(t))
	require.NoError(t, err)
	_, err = act(t, r, "release_region", fmt.Sprintf(`{"region": %q, "wait": true}`, host["region"]))
	require.NoError(t, err)
	assert.Empty(t, warnings.String(), "host memory is pinned for both cards, and unpinned, without a fault")
}
