package actors

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

var seeds = flag.Int("seeds", 500, "how many seeds TestSimulation runs")

// TestSimulation disturbs whole stages under a fake clock. A seed fixes the
// rounds, their order and the plan of faults; the scheduler adds its own variety.
// The bubble fails if a goroutine is left. One seed runs with -run TestSimulation/^17$.
func TestSimulation(t *testing.T) {
	var ran, restarts, failovers, resends, checked uint64
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &simulation{seed: seed}
				stats := s.run(t)
				ran, restarts, failovers, resends = ran+1, restarts+stats.Restarts, failovers+stats.Failovers, resends+stats.Resends
				checked += s.checked.Load()
			})
		})
	}
	t.Logf("%d seeds: %d rounds checked, %d restarts, %d failovers, %d resends", ran, checked, restarts, failovers, resends)
	if ran >= 100 {
		require.Greater(t, min(restarts, failovers, resends, checked/10), ran/2, "the faults must really happen")
	}
}

const (
	simulatedDeadline = 20 * time.Millisecond
	victim            = "0/0"
)

type simulation struct {
	*rig
	seed              uint64
	cancels, shutdown bool
	checked           atomic.Uint64
}

func (s *simulation) random(purpose uint64) *rand.Rand { return rand.New(rand.NewPCG(s.seed, purpose)) }

func pause(random *rand.Rand, most int) {
	time.Sleep(time.Duration(random.IntN(most)) * time.Millisecond)
}

func (s *simulation) run(t *testing.T) Stats {
	plan := s.random(0)
	s.cancels, s.shutdown = plan.IntN(3) == 0, plan.IntN(4) == 0
	s.rig = newRig(t, func(o *Options) {
		o.Config.Timeouts.Launch, o.sabotage = simulatedDeadline, saboteur(s.random(1))
	}, s.faultyDevice(t, "gpu:0", 2), s.faultyDevice(t, "cpu:0", 3))

	var all sync.WaitGroup
	for client := range uint64(3) {
		all.Go(func() { s.client(client) })
	}
	if s.cancels {
		all.Go(func() { pause(s.random(4), 12); s.Cancel(victim) })
	}
	if s.shutdown {
		all.Go(func() { pause(s.random(5), 30); assert.NoError(t, s.Close()) })
	}
	all.Wait()
	require.NoError(t, s.Close())
	time.Sleep(10 * simulatedDeadline) // Hung launches return.
	s.finish()
	stats := s.Stats()
	require.Zero(t, stats.QueuedBytes)
	return stats
}

// saboteur panics a few times, fewer than would make an actor give a round up.
func saboteur(random *rand.Rand) func() {
	var calls atomic.Int64
	first := random.Int64N(100)
	at := []int64{first, first + 1 + random.Int64N(3), random.Int64N(300)}
	return func() {
		if slices.Contains(at, calls.Add(1)) {
			panic("sabotage")
		}
	}
}

func (s *simulation) faultyDevice(t *testing.T, name string, purpose uint64) Device {
	random, dead := s.random(purpose), false
	d := newFake(name, func([]kernels.Round) error {
		pause(random, 2)
		switch fault := random.IntN(40); {
		case dead || fault == 0:
			dead = true
			return errors.New("fell off the bus")
		case fault == 1:
			time.Sleep(3 * simulatedDeadline)
		case fault == 2:
			panic("a bug in a driver")
		case fault < 6:
			return errors.New("a passing fault")
		}
		return nil
	})
	d.after = func(verdicts []kernels.Verdict) {
		for _, v := range verdicts {
			assert.Nil(t, v.Err, "a launch read memory that was released")
		}
	}
	return d
}

// client sends its requests to their end. After a disconnect it resumes each from its last state.
func (s *simulation) client(number uint64) {
	random := s.random(10 + number)
	left := map[string][]step{}
	var ids []string
	for i := range 3 {
		ids = append(ids, fmt.Sprint(number, "/", i))
		left[ids[i]] = script(random, ids[i], 1+random.IntN(6))
	}
	if random.IntN(3) == 0 {
		s.connect(random, ids, left, true)
		for _, id := range ids {
			if len(left[id]) > 0 && left[id][0].number == 0 {
				s.Cancel(id)
			}
		}
	}
	s.connect(random, ids, left, false)
	for _, id := range ids {
		if !s.shutdown && (!s.cancels || id != victim) {
			assert.Empty(s.t, left[id], "rounds of %s got no tokens", id)
		}
	}
}

// interleave keeps each request's order, and sends some rounds twice.
func interleave(random *rand.Rand, ids []string, left map[string][]step) (order []step) {
	var turns []string
	for _, id := range ids {
		turns = append(turns, slices.Repeat([]string{id}, len(left[id]))...)
	}
	sent := map[string]int{}
	for _, i := range random.Perm(len(turns)) {
		id := turns[i]
		order = append(order, slices.Repeat(left[id][sent[id]:][:1], 1+random.IntN(5)/4)...)
		sent[id]++
	}
	return order
}

func (s *simulation) connect(random *rand.Rand, ids []string, left map[string][]step, disconnect bool) {
	separate := []arrowio.Stream{0, arrowio.Targets, both, both}[random.IntN(4)]
	session, err := s.Open(SessionOptions{Separate: separate, Lockstep: random.IntN(2) == 0})
	if err != nil {
		assert.True(s.t, s.shutdown && errors.Is(err, ErrClosed), err)
		return
	}
	defer session.Close()
	order := interleave(random, ids, left)
	var producers sync.WaitGroup
	var admitted int
	fork := func() *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }
	for l := range lanes {
		own := fork()
		if l == draftsLane {
			producers.Go(func() { admitted = s.produce(own, session, arrowio.AllStreams&^separate, order) })
		} else if separate&l.stream() != 0 {
			shuffled := slices.Clone(order)
			own.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
			producers.Go(func() { s.produce(own, session, l.stream(), shuffled) })
		}
	}
	if own := fork(); disconnect {
		producers.Go(func() { pause(own, 10); session.Close() })
	}
	answered, err := s.consume(session, order, left)
	producers.Wait()
	if !disconnect || !errors.Is(err, ErrClosed) {
		assert.ErrorIs(s.t, err, io.EOF)
		assert.Equal(s.t, admitted, answered, "each round gets exactly one verdict")
	}
}

func (s *simulation) produce(random *rand.Rand, session *Session, streams arrowio.Stream, order []step) (admitted int) {
	defer session.End(laneOf(streams).stream())
	for admitted < len(order) {
		pause(random, 3)
		n := min(random.IntN(5), len(order)-admitted)
		if err := session.Put(s.t.Context(), s.input(streams, order[admitted:][:n]...)); err != nil {
			assert.ErrorIs(s.t, err, ErrClosed)
			break
		}
		admitted += n
	}
	return admitted
}

func (s *simulation) consume(session *Session, order []step, left map[string][]step) (answered int, err error) {
	// After a round that was cut off, its request draws other numbers than the script's.
	diverged := map[string]bool{}
	for {
		answer, err := session.Next(s.t.Context())
		if err != nil {
			return answered, err
		}
		for _, v := range answer.Verdicts {
			sent := order[answered]
			answered++
			assert.Equal(s.t, fmt.Sprint(sent.id, " ", sent.number), fmt.Sprint(v.Request, " ", v.Round))
			switch {
			case diverged[sent.id]:
			case v.Err == nil:
				s.checked.Add(1)
				assert.Equal(s.t, sent.want, v.Tokens, "%s round %d", sent.id, sent.number)
				if rest := left[sent.id]; len(rest) > 0 && rest[0].number == sent.number {
					if left[sent.id] = rest[1:]; len(rest) > 1 {
						rest[1].state = v.State
					}
				}
			case s.shutdown && v.Err.Code == kernels.Incomplete:
				diverged[sent.id] = true
			default:
				assert.True(s.t, s.cancels && sent.id == victim && v.Err.Code == kernels.UnknownRequest, "%s round %d: %v", sent.id, sent.number, v.Err)
			}
		}
	}
}
