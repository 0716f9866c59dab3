package service

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/flight"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline/internal/fixture"
)

func TestRequestsOutliveAConnectionUntilCancelledOrIdle(t *testing.T) {
	r := newRig(t, nil)
	assert.Equal(t, []int32{1, 2}, r.verify(line("7", 0, whole))[0].Tokens)
	r.Client = r.dial()
	assert.Nil(t, r.verify(line("7", 1, whole))[0].Err)
	answer, err := act(t, r, "cancel", `{"request_id": 7}`)
	require.NoError(t, err)
	assert.Equal(t, reply{"cancelled": true}, answer)
	assert.Equal(t, kernels.UnknownRequest, r.verify(line("7", 2, whole))[0].Err.Code)

	r = newRig(t, func(c *config.Config) { c.Timeouts.Idle = time.Millisecond })
	r.verify(line("a", 0, whole))
	r.eventually(func() bool { return r.stage.Stats().LiveRequests == 0 })
}

func TestAMalformedMessageEndsOnlyItsStream(t *testing.T) {
	r := newRig(t, func(c *config.Config) { c.Limits.BatchBytes = 64 * config.KiB })
	bystander := r.exchange(fixture.Record(t, line("bystander", 0, whole)))
	for cause, message := range map[string]*flight.FlightData{
		"metadata":    {DataHeader: []byte("not a flatbuffer")},
		"no metadata": {DataBody: []byte("a body alone")},
	} {
		call := r.exchange(fixture.Record(t, line(cause, 0, whole)))
		require.NoError(t, call.Send(&flight.FlightData{AppMetadata: []byte("harmless")}))
		require.NoError(t, call.Send(message))
		verdicts, err := readAll(t, call)
		assert.Len(t, verdicts, 1, "the batch before it has its verdict")
		assertStatus(t, err, codes.InvalidArgument, cause)
	}
	wide := `"draft_tokens": [], "logits": [[` + strings.Repeat("0,", 9000) + `0]]`
	_, err := readAll(t, r.exchange(fixture.Record(t, line("big", 0, wide))))
	assertStatus(t, err, codes.InvalidArgument, "limit on batch bytes is 65536")

	call, err := r.DoExchange(t.Context())
	require.NoError(t, err)
	write(call, &flight.FlightDescriptor{Cmd: []byte("sample")}, fixture.Record(t, line("a", 0, whole)))
	_, err = readAll(t, call)
	assertStatus(t, err, codes.InvalidArgument, `expected "verify"`)

	require.NoError(t, bystander.CloseSend())
	verdicts, err := readAll(t, bystander)
	require.NoError(t, err)
	assert.Len(t, verdicts, 1)
}

func TestAClientThatReadsNothingIsDroppedAndStallsNoOther(t *testing.T) {
	r := newRig(t, func(c *config.Config) {
		c.Serve.Stall = 200 * time.Millisecond
		c.Limits.BytesInFlight = 64 * config.KiB
	})
	const batches = 5000
	deaf := r.exchange(slices.Repeat([]arrow.Record{fixture.Record(t, line("deaf", 0, whole))}, batches)...)
	assert.Nil(t, r.verify(line("other", 0, whole))[0].Err)
	r.eventually(func() bool { return r.stage.Stats().Rounds > 50 && r.stage.Stats().QueuedBytes.Drafts == 0 })
	verdicts, err := readAll(t, deaf)
	assertStatus(t, err, codes.DeadlineExceeded, "serve.stall")
	assert.Less(t, len(verdicts), batches)
}

func TestAProducerThatLeavesMidRoundCanComeBack(t *testing.T) {
	r := newRig(t, nil)
	_, err := act(t, r, "open_session", `{"session": "s"}`)
	require.NoError(t, err)
	require.NoError(t, r.put(t.Context(), "s", "drafts", line("a", 0, drafts), line("a", 1, drafts)).CloseSend())
	r.eventually(func() bool { return r.service.openSessions()[0].Lacking() == arrowio.Targets })
	ctx, leave := context.WithCancel(t.Context())
	r.put(ctx, "s", "masks", line("a", 0, `"mask": [[1], null]`))
	r.eventually(func() bool { return r.stage.Stats().QueuedBytes.Masks > 0 })
	_, err = r.put(t.Context(), "s", "masks", line("a", 1, `"mask": null`)).Recv()
	assertStatus(t, err, codes.AlreadyExists, "another call has the masks")
	leave()

	r.eventually(func() bool {
		call := r.put(t.Context(), "s", "masks", line("a", 1, `"mask": null`))
		_ = call.CloseSend()
		_, err := call.Recv()
		return err == io.EOF //nolint:errorlint // gRPC returns it bare.
	})
	require.NoError(t, r.put(t.Context(), "s", "targets", line("a", 0, targets)).CloseSend())
	call, err := r.DoGet(t.Context(), &flight.Ticket{Ticket: []byte("s")})
	require.NoError(t, err)
	verdicts, err := readAll(t, call)
	require.NoError(t, err)
	assert.Equal(t, []int32{0}, verdicts[0].Tokens)
	assert.Equal(t, kernels.Incomplete, verdicts[1].Err.Code)
}

func TestALostProducersRowsAreNotJoinedToLaterDrafts(t *testing.T) {
	r := newRig(t, nil)
	_, err := act(t, r, "open_session", `{"session": "s"}`)
	require.NoError(t, err)
	ctx, leave := context.WithCancel(t.Context())
	r.put(ctx, "s", "targets", line("a", 0, `"logits": [[9, 0, 0], [9, 0, 0]]`))
	r.put(ctx, "s", "masks", line("a", 0, `"mask": [[1], [1]]`))
	r.eventually(func() bool {
		queued := r.stage.Stats().QueuedBytes
		return queued.Targets > 0 && queued.Masks > 0
	})
	leave()

	for stream, fields := range map[string]string{"targets": targets, "masks": `"mask": null`} {
		r.eventually(func() bool {
			call := r.put(t.Context(), "s", stream, line("a", 0, fields))
			_ = call.CloseSend()
			_, err := call.Recv()
			return err == io.EOF //nolint:errorlint // gRPC returns it bare.
		})
	}
	require.NoError(t, r.put(t.Context(), "s", "drafts", line("a", 0, drafts)).CloseSend())
	call, err := r.DoGet(t.Context(), &flight.Ticket{Ticket: []byte("s")})
	require.NoError(t, err)
	verdicts, err := readAll(t, call)
	require.NoError(t, err)
	assert.Equal(t, []int32{1, 2}, verdicts[0].Tokens)
}

func TestAnAbandonedSessionGivesBackItsBuffers(t *testing.T) {
	r := newRig(t, func(c *config.Config) { c.Serve.Stall = time.Second })
	_, err := act(t, r, "open_session", `{"session": "s", "masks": false}`)
	require.NoError(t, err)
	r.put(t.Context(), "s", "drafts", line("a", 0, drafts))
	r.put(t.Context(), "s", "targets", line("b", 0, targets))
	r.eventually(func() bool { return r.bodies.CurrentAlloc() > 0 })
	require.NoError(t, r.Close())
	r.eventually(func() bool { return r.bodies.CurrentAlloc() == 0 && len(r.service.openSessions()) == 0 })
}

func TestRefusalsNameTheirCause(t *testing.T) {
	r := newRig(t, func(c *config.Config) { c.Limits.Streams = 4 })
	_, err := act(t, r, "open_session", `{"session": "s", "masks": false}`)
	require.NoError(t, err)
	for _, c := range []struct {
		action, body string
		code         codes.Code
		cause        string
	}{
		{"open_session", `{"session": "s"}`, codes.AlreadyExists, "masks set to false"},
		{"open_session", `{}`, codes.ResourceExhausted, "limits.streams is 4"},
		{"open_session", `{"mask": false}`, codes.InvalidArgument, `unknown field "mask"`},
		{"cancel", `{}`, codes.InvalidArgument, "request_id"},
		{"register_region", `{}`, codes.InvalidArgument, "either fd or cuda_handle"},
		{"register_region", `{"cuda_handle": "AAAA"}`, codes.InvalidArgument, "no GPU"},
		{"restart", ``, codes.Unimplemented, "open_session"},
	} {
		_, err := act(t, r, c.action, c.body)
		assertStatus(t, err, c.code, c.cause)
	}
	_, err = r.put(t.Context(), "t", "drafts", line("a", 0, drafts)).Recv()
	assertStatus(t, err, codes.NotFound, "open_session")
	_, err = r.put(t.Context(), "s", "masks", line("a", 0, `"mask": null`)).Recv()
	assertStatus(t, err, codes.FailedPrecondition, "without masks")
}

func TestADrainAnswersWhatItTookAndSaysSo(t *testing.T) {
	r := newRig(t, nil)
	call := r.exchange(fixture.Record(t, line("a", 0, whole)))
	r.eventually(func() bool { return r.stage.Stats().Rounds == 1 })
	require.NoError(t, r.stage.Drain(t.Context()))
	verdicts, err := readAll(t, call)
	assert.Len(t, verdicts, 1)
	assertStatus(t, err, codes.Unavailable, "draining")
}

func TestHeadersComeBeforeTheClientHasSentAnything(t *testing.T) {
	r := newRig(t, nil)
	_, err := act(t, r, "open_session", `{"session": "s"}`)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	exchange, err := r.DoExchange(ctx)
	require.NoError(t, err)
	put, err := r.DoPut(ctx)
	require.NoError(t, err)
	get, err := r.DoGet(ctx, &flight.Ticket{Ticket: []byte("s")})
	require.NoError(t, err)
	for name, call := range map[string]grpc.ClientStream{"DoExchange": exchange, "DoPut": put, "DoGet": get} {
		headers, err := call.Header()
		require.NoError(t, err, name)
		assert.NotEmpty(t, headers, name)
	}
}

func TestDescribeSaysWhatTheStageUnderstands(t *testing.T) {
	answer, err := act(t, newRig(t, nil), "describe", `{}`)
	require.NoError(t, err)
	assert.EqualValues(t, 2, answer["protocol"])
	assert.Subset(t, answer["columns"], []any{"top_p", "logits_ref", "mask"})
	assert.Equal(t, true, answer["direct"])
}

func TestADraftIDMapIsSentOnce(t *testing.T) {
	r := newRig(t, nil)
	const round = `"draft_tokens": [3], "logits": [[0, 0, 0, 99], [0, 0, 99, 0]], `
	const narrow = `"draft_probs": [[1, 0]]`
	assert.Equal(t, []int32{3, 2}, r.verify(line("a", 0, round+narrow+`, "draft_id_map": [3, 1]`))[0].Tokens)
	assert.Equal(t, []int32{3, 2}, r.verify(line("a", 1, round+narrow))[0].Tokens)
	assert.ErrorContains(t, r.verify(line("a", 2, round+`"draft_probs": [[0, 0, 0, 1]]`))[0].Err, "draft_id_map")
}

func TestATopPOfZeroKeepsTheBestToken(t *testing.T) {
	const round = `"top_p": 0, "logprobs": 0, "draft_tokens": [], "logits": [[0, 1, 1.1]]`
	verdict := newRig(t, nil).verify(line("a", 0, round))[0]
	assert.Equal(t, []int32{2}, verdict.Tokens)
	assert.Equal(t, []int32{1}, verdict.Ranks)
}

func TestABatchUnderTheLimitIsServedThoughItsListsAreCopied(t *testing.T) {
	r := newRig(t, func(c *config.Config) { c.Limits.BatchBytes = 160 * config.KiB })
	// JSON numbers travel as float64, so this is 120 kB, and half as much again once it is copied.
	prompt := `, "prompt_tokens": [` + strings.Repeat("1,", 15_000) + `1]`
	assert.Equal(t, []int32{1, 2}, r.verify(line("a", 0, whole+prompt))[0].Tokens)
}
