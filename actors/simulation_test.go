package actors

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

var seeds = flag.Int("seeds", 500, "how many seeds TestSimulation runs")

// TestSimulation disturbs whole stages under a fake clock. A seed fixes the rounds, their order and the
// plan of faults; the scheduler adds its own variety. The bubble fails if a goroutine is left. One seed
// runs with -run TestSimulation/^17$. TestWithCrashPoints runs it all again, with panics in the actors.
func TestSimulation(t *testing.T) {
	var total Stats
	var ran, checked uint64
	for seed := range uint64(*seeds) {
		bubble(t, fmt.Sprint(seed), func(t *testing.T) {
			s := &simulation{seed: seed}
			stats := s.run(t)
			ran++
			checked += s.checked.Load()
			total.Restarts += stats.Restarts
			total.Failovers += stats.Failovers
			total.Resends += stats.Resends
		})
	}
	t.Logf("%d seeds: %d rounds checked, %d restarts, %d failovers, %d resends",
		ran, checked, total.Restarts, total.Failovers, total.Resends)
	if ran >= 100 {
		require.Greater(t, min(total.Failovers, total.Resends, checked/10), ran/2, "the faults must really happen")
		require.Equal(t, len(crashPoints) > 0, total.Restarts > ran, "actors panic if there are crash points, and only then")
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
	s.cancels = plan.IntN(3) == 0
	s.shutdown = plan.IntN(4) == 0
	onCrashPoint(t, saboteur(s.random(1)))
	cpu := s.faultyDevice(t, "cpu:0", 3)
	cpu.isHost = true
	s.rig = newRig(t, func(o *Options) {
		o.Config.Timeouts.Launch = simulatedDeadline
		if s.seed%2 == 0 {
			o.Record = func([]arrowio.Entry) {}
		}
	}, s.faultyDevice(t, "gpu:0", 2), cpu)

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

// saboteur panics a few times, fewer than would make an actor give a round up: before any statement,
// again during the recovery from that, and before one statement that is picked however rarely it runs.
func saboteur(random *rand.Rand) func(point int) {
	first := random.Int64N(5000)
	second := first + 1 + random.Int64N(20)
	picked := random.IntN(max(len(crashPoints), 1))
	pickedVisit := 1 + random.Int64N(3)
	var calls, visits atomic.Int64
	return func(point int) {
		call := calls.Add(1)
		if call == first || call == second || point == picked && visits.Add(1) == pickedVisit {
			panic("sabotage")
		}
	}
}

func (s *simulation) faultyDevice(t *testing.T, name string, purpose uint64) *fakeDevice {
	random := s.random(purpose)
	dead := false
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

// interleave keeps each request's order, and sends some rounds twice: the same again, or as an impostor.
func interleave(random *rand.Rand, ids []string, left map[string][]step) (order []step) {
	var turns []string
	for _, id := range ids {
		turns = append(turns, slices.Repeat([]string{id}, len(left[id]))...)
	}
	sent := map[string]int{}
	for _, i := range random.Perm(len(turns)) {
		id := turns[i]
		next := left[id][sent[id]]
		sent[id]++
		order = append(order, next)
		switch repeat := random.IntN(10); {
		case repeat < 2:
			order = append(order, next)
		case repeat == 2 && next.state == nil && !next.last && id != victim:
			next.seed++
			next.impostor = true
			order = append(order, next)
		}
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
	for each := range streamCount {
		own := fork()
		if each == draftsStream {
			producers.Go(func() { admitted = s.produce(own, session, arrowio.AllStreams&^separate, order) })
		} else if separate&each.bit() != 0 {
			shuffled := slices.Clone(order)
			own.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
			producers.Go(func() { s.produce(own, session, each.bit(), shuffled) })
		}
	}
	if disconnect {
		own := fork()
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
	defer session.End(streamOf(streams).bit())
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
			case sent.impostor:
				assert.True(s.t, v.Err != nil && v.Err.Code == kernels.OutOfOrder, "%s round %d: %v", sent.id, sent.number, v.Err)
			case v.Err == nil:
				s.checked.Add(1)
				assert.Equal(s.t, sent.expected, v.Tokens, "%s round %d", sent.id, sent.number)
				if rest := left[sent.id]; len(rest) > 0 && rest[0].number == sent.number {
					left[sent.id] = rest[1:]
					if len(rest) > 1 {
						rest[1].state = v.State
					}
				}
			case s.shutdown && strings.Contains(v.Err.Error(), string(kernels.Incomplete)):
				// A resend that was cut off is out_of_order, and names this as the cause.
				diverged[sent.id] = true
			case s.cancels && sent.id == victim && strings.Contains(v.Err.Error(), string(kernels.Incomplete)):
				// The cancel came after this round's parts, and before a round that starts the request.
				diverged[sent.id] = true
			default:
				wasCancelled := s.cancels && sent.id == victim && v.Err.Code == kernels.UnknownRequest
				assert.True(s.t, wasCancelled, "%s round %d: %v", sent.id, sent.number, v.Err)
			}
		}
	}
}
