package actors

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

// Observer hears of events that counters cannot describe. Either function may be nil.
// They are called from many goroutines on the way of a round, so they must be quick, and must not call the stage.
type Observer struct {
	// Rounds hears that the rounds of a drafts batch have their verdicts, this long after it was admitted.
	Rounds func(rounds int, latency time.Duration)
	// Launch hears of each launch that succeeded.
	Launch func(device string, rounds int, took time.Duration)
}

// Stats are counts since the stage began, but for the last three fields, which say how things stand.
type Stats struct {
	// Rounds counts the verdicts. Resends are those that repeated an earlier one, and count in no other field.
	Rounds, Resends uint64
	// Errors counts the failed rounds. They count in none of the fields on drafts and tokens.
	Errors map[kernels.ErrorCode]uint64
	// DraftRounds counts the rounds that had drafts.
	DraftRounds uint64
	// DraftTokens were offered, Accepted are those that stood, and Emitted are all the tokens of the verdicts.
	DraftTokens, Accepted, Emitted uint64
	// OfferedAt[i] counts the rounds that had a draft at position i, which in a
	// tree is its depth, and AcceptedAt[i] those that accepted one. They are equally long.
	OfferedAt, AcceptedAt []uint64
	// DroppedParts counts the rows of targets and masks that no round claimed.
	DroppedParts uint64
	// Failovers counts the devices that were given up, and Restarts the panics of actors.
	Failovers, Restarts uint64

	// Devices are in the order in which they were opened.
	Devices      []DeviceStats
	LiveRequests int
	QueuedBytes  QueuedBytes
}

// DeviceStats are the counts of one device.
type DeviceStats struct {
	device.Info
	// Launches counts those that succeeded, and Rounds the rounds in them.
	Launches, Rounds uint64
	// Requests is how many live requests are assigned to it.
	Requests int
	Failed   bool
}

// QueuedBytes is how much of their budgets the open sessions have used. A stream with all the columns counts as drafts.
type QueuedBytes struct{ Drafts, Targets, Masks int64 }

type tally struct {
	mu    sync.Mutex
	stats Stats
}

func (t *tally) add(change func(*Stats)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.stats)
}

// count takes in a drafts batch that has its verdicts.
func (s *System) count(b *batch) {
	s.tally.add(func(stats *Stats) {
		for i := range b.rounds {
			if r := &b.rounds[i]; !r.withdrawn {
				stats.addRound(r)
			}
		}
	})
	if observe := s.options.Observer.Rounds; observe != nil && len(b.rounds) > 0 && !b.session.closed.Load() {
		s.guard(func() { observe(len(b.rounds), s.now()-b.arrived) })
	}
}

func (s *Stats) addRound(r *round) {
	s.Rounds++
	switch v := r.verdict; {
	case r.resent:
		s.Resends++
	case v.Err != nil:
		if s.Errors == nil {
			s.Errors = map[kernels.ErrorCode]uint64{}
		}
		s.Errors[v.Err.Code]++
	default:
		s.DraftRounds += uint64(min(r.drafts, 1))
		s.DraftTokens += uint64(r.drafts)
		s.Accepted += uint64(v.Accepted())
		s.Emitted += uint64(len(v.Tokens))
		for position := range int(r.depth) {
			if position == len(s.OfferedAt) {
				s.OfferedAt, s.AcceptedAt = append(s.OfferedAt, 0), append(s.AcceptedAt, 0)
			}
			if s.OfferedAt[position]++; position < v.Accepted() {
				s.AcceptedAt[position]++
			}
		}
	}
}

// depth returns the length of the longest path through a chain, or through a tree that was verified.
func depth(parents []int32, drafts int32) int32 {
	if len(parents) == 0 || drafts == 0 {
		return drafts
	}
	depths := make([]int32, 1, 65)
	for _, parent := range parents[:drafts] {
		depths = append(depths, depths[parent+1]+1)
	}
	return slices.Max(depths)
}

// Stats returns a copy of the counts. A drafts batch is counted before its verdicts can be taken.
func (s *System) Stats() (stats Stats) {
	s.tally.add(func(current *Stats) {
		stats = *current
		stats.Errors, stats.OfferedAt, stats.AcceptedAt = maps.Clone(stats.Errors), slices.Clone(stats.OfferedAt), slices.Clone(stats.AcceptedAt)
	})
	for _, w := range s.devices.all() {
		stats.Devices = append(stats.Devices, DeviceStats{
			Info: w.info, Launches: w.launches.Load(), Rounds: w.rounds.Load(), Requests: int(w.requests.Load()), Failed: w.failed.Load(),
		})
	}
	stats.LiveRequests = s.requests.liveRequests()
	stats.QueuedBytes = QueuedBytes{s.queued[draftsLane].Load(), s.queued[targetsLane].Load(), s.queued[masksLane].Load()}
	return stats
}
