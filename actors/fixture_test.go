package actors

import (
	"encoding/base64"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/kernels/rules"
)

const (
	testVocab = 8
	both      = arrowio.Targets | arrowio.Masks
)

var float32NaN = float32(math.NaN())

// fakeDevice verifies for real, unless before fails, hangs or panics.
type fakeDevice struct {
	name     string
	isHost   bool
	verifier *rules.Verifier
	before   func([]kernels.Round) error
	after    func([]kernels.Verdict)
}

func newFake(name string, before func([]kernels.Round) error) *fakeDevice {
	return &fakeDevice{name: name, verifier: rules.NewVerifier(name, new(rowop.Plain)), before: before}
}

func (d *fakeDevice) Info() device.Info { return device.Info{Name: d.name} }
func (d *fakeDevice) IsHost() bool      { return d.isHost }
func (d *fakeDevice) Close() error      { return nil }

func (d *fakeDevice) Verify(rounds []kernels.Round, verdicts []kernels.Verdict) error {
	if d.before != nil {
		if err := d.before(rounds); err != nil {
			return err
		}
	}
	err := d.verifier.Verify(rounds, verdicts)
	if d.after != nil {
		d.after(verdicts)
	}
	return err
}

// step is one round of a request, with the tokens that a plain loop over the rules gives it.
type step struct {
	id     string
	number int64
	seed   uint64
	drafts []int32
	logits []float32
	mask   []int32
	last   bool
	state  []byte
	// impostor marks a round that has the number of the one before it, and another seed.
	impostor bool
	expected []int32
}

func script(random *rand.Rand, id string, rounds int) []step {
	request := kernels.NewRequest(random.Uint64())
	verifier := rules.NewVerifier("", new(rowop.Plain))
	steps := make([]step, rounds)
	for i := range steps {
		s := step{id: id, number: int64(i), seed: request.Generator.Seed, last: i == rounds-1}
		for range random.IntN(4) {
			s.drafts = append(s.drafts, random.Int32N(testVocab))
		}
		for range len(s.drafts) + 1 {
			s.mask = append(s.mask, 1+random.Int32N(1<<testVocab-1))
			for range testVocab {
				s.logits = append(s.logits, 3*random.Float32())
			}
		}
		round := s.entry(arrowio.AllStreams, s.logits).Parts
		round.Request = request
		verdicts := make([]kernels.Verdict, 1)
		if err := verifier.Verify([]kernels.Round{round}, verdicts); err != nil || verdicts[0].Err != nil {
			panic("a scripted round failed")
		}
		request.Commit(&verdicts[0])
		s.expected = verdicts[0].Tokens
		steps[i] = s
	}
	return steps
}

func (s step) entry(streams arrowio.Stream, logits []float32) arrowio.Entry {
	e := arrowio.Entry{Request: s.id, Round: s.number}
	if streams&arrowio.Drafts != 0 {
		e.Parts.Drafts = s.drafts
		e.Seed = &s.seed
		e.Last = s.last
		e.State = s.state
		e.ReturnState = true
	}
	for i := range s.mask {
		if streams&arrowio.Targets != 0 {
			e.Parts.Logits = append(e.Parts.Logits, kernels.Float32Row(logits[i*testVocab:][:testVocab]))
		}
		if streams&arrowio.Masks != 0 {
			e.Parts.Mask = append(e.Parts.Mask, kernels.MaskRow(s.mask[i:i+1]))
		}
	}
	return e
}

// rig is a system whose batches are counted by an allocator, and spoilt when they are released.
type rig struct {
	*System
	t         *testing.T
	allocator *memory.CheckedAllocator
}

func newRig(t *testing.T, change func(*Options), devices ...Device) *rig {
	options := Options{
		Config: config.Default(), Log: zerolog.Nop(), Devices: devices,
		OpenFallback: func() (Device, error) { return newFake("fallback", nil), nil },
	}
	if len(devices) == 0 {
		options.Devices = []Device{newFake("only", nil)}
	}
	if change != nil {
		change(&options)
	}
	return &rig{System: New(options), t: t, allocator: memory.NewCheckedAllocator(memory.DefaultAllocator)}
}

// finish closes the system and checks that nothing is left of its rounds.
func (r *rig) finish() {
	require.NoError(r.t, r.Close())
	r.allocator.AssertSize(r.t, 0)
	require.Empty(r.t, r.requests.actors)
	stats := r.Stats()
	require.Zero(r.t, stats.LiveRequests)
	require.Zero(r.t, stats.LiveBytes)
	for _, d := range stats.Devices {
		require.Zero(r.t, d.Requests)
	}
}

type releaser func()

func (release releaser) Release() { release() }

func (r *rig) input(streams arrowio.Stream, steps ...step) Input {
	in := Input{Streams: streams, Bytes: 1000}
	var copies [][]float32
	for _, s := range steps {
		copies = append(copies, slices.Clone(s.logits))
		in.Entries = append(in.Entries, s.entry(streams, copies[len(copies)-1]))
	}
	token := r.allocator.Allocate(1)
	in.Owner = releaser(func() {
		for _, logits := range copies {
			for i := range logits {
				logits[i] = float32NaN
			}
		}
		clear(in.Entries)
		r.allocator.Free(token)
	})
	return in
}

func (r *rig) open(separate arrowio.Stream) *Session {
	session, err := r.Open(SessionOptions{Separate: separate})
	require.NoError(r.t, err)
	return session
}

func (r *rig) put(session *Session, streams arrowio.Stream, steps ...step) {
	require.NoError(r.t, session.Put(r.t.Context(), r.input(streams, steps...)))
}

func (r *rig) next(session *Session) []arrowio.Verdict {
	answer, err := session.Next(r.t.Context())
	require.NoError(r.t, err)
	return answer.Verdicts
}

func (r *rig) verify(steps ...step) []arrowio.Verdict {
	session := r.open(0)
	defer session.Close()
	r.put(session, arrowio.AllStreams, steps...)
	return r.next(session)
}

func (r *rig) requireTokens(verdicts []arrowio.Verdict, steps ...step) {
	r.t.Helper()
	require.Len(r.t, verdicts, len(steps))
	for i, s := range steps {
		require.Nil(r.t, verdicts[i].Err, "%s round %d", s.id, s.number)
		require.Equal(r.t, s.expected, verdicts[i].Tokens, "%s round %d", s.id, s.number)
	}
}

func (r *rig) requireError(v arrowio.Verdict, code kernels.ErrorCode, words string) {
	r.t.Helper()
	require.NotNil(r.t, v.Err)
	require.Equal(r.t, code, v.Err.Code)
	require.Contains(r.t, v.Err.Message, words)
	require.Empty(r.t, v.Tokens)
}

// steps scripts a request from its id alone.
func steps(id string, rounds int) []step {
	return script(rand.New(rand.NewPCG(chooseSeed(new(uint64), id), 0)), id, rounds)
}

// These are fields of rounds as JSON, for tests that need settings.
const (
	sampled    = `"draft_tokens": [0, 1], "draft_probs": [[0.6, 0.3, 0.1], [0.2, 0.7, 0.1]], "logits": [[0, 1, 1], [1, 0, 1], [1, 1, 0]]`
	greedyTwo  = `"temperature": 0, "draft_tokens": [], "logits": [[0, 1, 9]]`
	notANumber = `"draft_tokens": [], "logits": [[NaN, 0, 0]]`
)

func line(id string, round int, fields ...string) string {
	return fmt.Sprintf(`{"request_id": %q, "round": %d, %s}`, id, round, strings.Join(fields, ", "))
}

func stateField(v arrowio.Verdict) string {
	return fmt.Sprintf(`"state": %q`, base64.StdEncoding.EncodeToString(v.State))
}

// decode makes one batch of JSON lines.
func (r *rig) decode(lines ...string) Input {
	in := Input{Streams: arrowio.Drafts | arrowio.Targets}
	var batches []*arrowio.Batch
	for _, text := range lines {
		reader, err := arrowio.NewReader(strings.NewReader(text), arrowio.Limits{})
		require.NoError(r.t, err)
		record, err := reader.Next()
		require.NoError(r.t, err)
		decoder, err := arrowio.NewDecoder(record.Schema(), arrowio.AllStreams, arrowio.DecodeOptions{})
		require.NoError(r.t, err)
		batch, err := decoder.Decode(record)
		require.NoError(r.t, err)
		record.Release()
		require.NoError(r.t, reader.Close())
		batches = append(batches, batch)
		in.Entries = append(in.Entries, batch.Entries...)
	}
	in.Owner = releaser(func() {
		for _, batch := range batches {
			batch.Release()
		}
	})
	return in
}

// send is verify for JSON lines.
func (r *rig) send(lines ...string) []arrowio.Verdict {
	session := r.open(0)
	defer session.Close()
	require.NoError(r.t, session.Put(r.t.Context(), r.decode(lines...)))
	return r.next(session)
}
