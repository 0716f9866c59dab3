package actors

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

func TestADifferentRoundNeverGetsAnEarlierVerdict(t *testing.T) {
	const (
		drafts   = `"draft_tokens": [1]`
		rows     = `"logits": [[0, 99, 0], [0, 0, 99]]`
		settings = `"seed": 7, "top_k": 2, "prompt_tokens": [0]`
	)
	for _, c := range []struct {
		cause  string
		fields []string
	}{
		{"other rows", []string{drafts, `"logits": [[0, 99, 0], [99, 0, 0]]`, settings}},
		{"other rows", []string{drafts, rows, `"mask": [[7], [3]]`, settings}},
		{"other drafts", []string{`"draft_tokens": [2]`, rows, settings}},
		{"another seed", []string{drafts, rows, `"seed": 8, "top_k": 2, "prompt_tokens": [0]`}},
		{"other settings", []string{drafts, rows, `"seed": 7, "top_k": 3, "prompt_tokens": [0]`}},
		{"other settings", []string{drafts, rows, `"seed": 7`}},
		{"another prompt", []string{drafts, rows, `"seed": 7, "top_k": 2, "prompt_tokens": [1]`}},
		{"append_tokens", []string{drafts, rows, settings, `"append_tokens": [0]`}},
		{"differs in last", []string{drafts, rows, settings, `"last": true`}},
		{"fails (incomplete", []string{drafts, rows, settings, `"masked": true`}},
		{"fails (bad_value", []string{drafts, `"logits": [[NaN, 0, 0], [0, 0, 0]]`, settings}},
	} {
		for number := range 2 {
			bubble(t, fmt.Sprint(c.cause, " in round ", number), func(t *testing.T) {
				r := newRig(t, nil)
				if number == 1 {
					r.send(line("a", 0, sampled, `"seed": 7`))
				}
				original := line("a", number, drafts, rows, settings)
				first := r.send(original)[0]
				require.Equal(t, []int32{1, 2}, first.Tokens)

				refused := r.send(line("a", number, c.fields...))[0]
				r.requireError(refused, kernels.OutOfOrder, c.cause)
				assert.True(t, refused.NoSeed, "the seed is another sender's")
				assert.Equal(t, first, r.send(original)[0], "the refusal changed nothing")
				assert.Nil(t, r.send(line("a", number+1, sampled))[0].Err)
				assert.EqualValues(t, 1, r.Stats().Resends)
				r.finish()
			})
		}
	}
}

func TestResends(t *testing.T) {
	const penalised = `"frequency_penalty": 1, "append_tokens": [2], "logprobs": 1`
	bubble(t, "an unseeded round gets the same draws, and its tokens count once", func(t *testing.T) {
		r := newRig(t, nil)
		seed := r.send(line("twice", 0, sampled, penalised))[0].Generator.Seed
		for number := range 20 {
			once := r.send(line("once", number, sampled, penalised, fmt.Sprintf(`"seed": %d, "return_state": true`, seed)))[0]
			twice := r.send(line("twice", number, sampled, penalised), line("twice", number, sampled, penalised, `"return_state": true`))
			require.Equal(t, once.Verdict, twice[0].Verdict)
			require.Equal(t, once.Verdict, twice[1].Verdict)
			require.Equal(t, once.State, twice[1].State)
		}
		r.finish()
	})
	bubble(t, "round 0 without the seed that the original had is another round", func(t *testing.T) {
		r := newRig(t, nil)
		r.send(line("a", 0, greedyTwo, `"seed": 1`))
		r.requireError(r.send(line("a", 0, greedyTwo))[0], kernels.OutOfOrder, "another seed")
		r.finish()
	})
	bubble(t, "with a state added, after a reconnect", func(t *testing.T) {
		r := newRig(t, nil)
		saved := r.send(line("a", 0, sampled, penalised, `"return_state": true`))[0]
		first := r.send(line("a", 1, sampled, penalised))[0]
		assert.Equal(t, first, r.send(line("a", 1, sampled, penalised, stateField(saved)))[0])
		assert.Equal(t, first, r.send(line("a", 1, sampled, penalised))[0])
		assert.EqualValues(t, 2, r.Stats().Resends)
		r.finish()
	})
	bubble(t, "while the original is on a device", func(t *testing.T) {
		d, open := gatedDevice("gated")
		r := newRig(t, nil, d)
		a := steps("a", 2)
		other := a[0]
		other.seed++
		sessions := []*Session{r.open(0), r.open(0), r.open(0)}
		for i, s := range []step{a[0], other, a[0]} {
			r.put(sessions[i], arrowio.AllStreams, s)
			synctest.Wait()
		}
		sessions[0].Close()
		open()
		r.requireError(r.next(sessions[1])[0], kernels.OutOfOrder, "another seed")
		r.requireTokens(r.next(sessions[2]), a[0])
		r.finish()
	})
	bubble(t, "of a round that failed", func(t *testing.T) {
		r := newRig(t, nil)
		failed := r.send(line("a", 0, notANumber))[0]
		assert.Equal(t, failed, r.send(line("a", 0, notANumber))[0])
		r.requireError(r.send(line("a", 0, `"draft_tokens": [], "logits": [[0, 0]]`))[0], kernels.OutOfOrder, "succeeds where")

		lacking := r.send(line("a", 1, sampled, `"masked": true`))[0]
		r.requireError(lacking, kernels.Incomplete, "mask")
		assert.Equal(t, lacking, r.send(line("a", 1, sampled, `"mask": [[7], [7], [7]]`))[0])
		assert.Nil(t, r.send(line("a", 2, sampled))[0].Err)
		r.finish()
	})
	bubble(t, "of a request's last round", func(t *testing.T) {
		r := newRig(t, nil)
		r.send(line("a", 0, sampled))
		last := r.send(line("a", 1, greedyTwo, `"last": true`))[0]
		other := `"temperature": 0, "draft_tokens": [], "logits": [[9, 0, 0]], "last": true`
		r.requireError(r.send(line("a", 1, other))[0], kernels.OutOfOrder, "other rows")
		assert.Equal(t, last, r.send(line("a", 1, greedyTwo, `"last": true`))[0])
		assert.Zero(t, r.Stats().LiveRequests)
		r.finish()
	})
}

func TestAfterAFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		finish := func(fields ...string) {
			fields = append(fields, greedyTwo, `"stop_tokens": [2]`)
			require.Equal(t, kernels.FinishStop, r.send(line("a", 0, fields...))[0].Finish)
		}
		startsAnew := func(fields ...string) {
			require.Nil(t, r.send(line("a", 0, append(fields, sampled, `"last": true`)...))[0].Err)
		}
		finish()
		r.requireError(r.send(line("a", 1, sampled))[0], kernels.Finished, "ended with round 0")
		r.requireError(r.send(line("a", 0, sampled))[0], kernels.Finished, "no settings")
		startsAnew(`"temperature": 1`)

		finish()
		startsAnew(`"seed": 1`)
		finish(`"last": true`)
		startsAnew()
		finish()
		require.False(t, r.Cancel("a"))
		startsAnew()
		r.finish()
	})
}

func TestAnExpiredRequestGoesOnFromItsState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		a := steps("a", 3)
		a[1].state = r.verify(a[0])[0].State
		time.Sleep(2 * r.options.Config.Timeouts.Idle)
		require.Zero(t, r.Stats().LiveRequests)
		r.requireTokens(r.verify(a[1:]...), a[1:]...)
		r.finish()
	})
}

func TestATokenOutsideTheVocabularyIsNeverASuccess(t *testing.T) {
	for _, token := range []int32{-1, testVocab} {
		bubble(t, fmt.Sprint(token), func(t *testing.T) {
			d := newFake("rewritten", nil)
			d.after = func(verdicts []kernels.Verdict) { verdicts[0].Tokens[0] = token }
			r := newRig(t, nil, d)
			r.requireError(r.verify(steps("a", 1)...)[0], kernels.BadValue, "must stay unchanged")
			r.finish()
		})
	}
}

func TestPartsSentBeforeACancelServeNoLaterRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		own := steps("a", 1)[0]
		stale := own
		stale.logits = slices.Repeat([]float32{float32NaN}, len(own.logits))
		session := r.open(arrowio.Targets)
		late := steps("a", 2)[1]
		r.put(session, arrowio.Targets, stale, late)
		r.Cancel("a")
		start := time.Now()
		r.put(session, arrowio.Drafts|arrowio.Masks, late)
		r.requireError(r.next(session)[0], kernels.UnknownRequest, "no request is live")
		require.Zero(t, time.Since(start), "a round of the old request does not wait for its targets")

		r.put(session, arrowio.Drafts|arrowio.Masks, own)
		r.put(session, arrowio.Targets, own)
		r.requireTokens(r.next(session), own)
		r.finish()
	})
}
