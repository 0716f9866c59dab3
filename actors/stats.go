package actors

import (
	"maps"
	"math"
	"slices"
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

// Stats are counts since the stage began, but for the last four fields, which say how things stand.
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
	// LiveBytes is what the live requests count against limits.live_bytes.
	LiveBytes int64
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

func (s *System) count(change func(*Stats)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.stats)
}

// countRounds takes in a drafts batch that has its verdicts.
func (s *System) countRounds(b *batch) {
	s.count(func(stats *Stats) {
		for i := range b.rounds {
			if r := &b.rounds[i]; r.role != withdrawn {
				stats.addRound(r)
			}
		}
	})
	observe := s.options.Observer.Rounds
	if observe != nil && len(b.rounds) > 0 && !b.session.room.closed.Load() {
		s.guard(func() { observe(len(b.rounds), s.now()-b.arrived) })
	}
}

func (s *Stats) addRound(r *round) {
	s.Rounds++
	verdict := r.verdict
	switch {
	case r.resent:
		s.Resends++
	case verdict.Err != nil:
		if s.Errors == nil {
			s.Errors = map[kernels.ErrorCode]uint64{}
		}
		s.Errors[verdict.Err.Code]++
	default:
		s.DraftRounds += uint64(min(r.drafts, 1))
		s.DraftTokens += uint64(r.drafts)
		s.Accepted += uint64(verdict.Accepted())
		s.Emitted += uint64(len(verdict.Tokens))
		s.addPositions(int(r.depth), verdict.Accepted())
	}
}

func (s *Stats) addPositions(offered, accepted int) {
	for position := range offered {
		if position == len(s.OfferedAt) {
			s.OfferedAt = append(s.OfferedAt, 0)
			s.AcceptedAt = append(s.AcceptedAt, 0)
		}
		s.OfferedAt[position]++
		if position < accepted {
			s.AcceptedAt[position]++
		}
	}
}

// longestPath returns the depth of a chain, or of a tree that was verified.
func longestPath(r *round) int32 {
	parts := &r.entry.Parts
	if len(parts.Parents) == 0 || r.drafts == 0 {
		return r.drafts
	}
	// depths has the root and then each draft. That of a usual tree stays on the stack.
	depths := make([]int32, 1, 65)
	for i, token := range parts.Drafts {
		depth := int32(math.MinInt32) // Neither padding nor what hangs from it counts.
		if token != kernels.Padding {
			depth = depths[parts.Parents[i]+1] + 1
		}
		depths = append(depths, depth)
	}
	return slices.Max(depths)
}

// noteDropped logs and counts rows of targets and masks that no round claimed.
func (s *System) noteDropped(parts []part) {
	first := parts[0]
	event := s.log.Warn().Stringer("stream", first.batch.stream.bit()).Int("rows", len(parts))
	if first.entry.Unkeyed {
		event = event.AnErr("first", first.entry.Err)
	} else {
		event = event.Str("first_request", first.entry.Request).Int64("first_round", first.entry.Round)
	}
	event.Msg("dropped rows that no round claimed")
	s.count(func(stats *Stats) { stats.DroppedParts += uint64(len(parts)) })
}

// Stats returns a copy of the counts. A drafts batch is counted before its verdicts can be taken.
func (s *System) Stats() Stats {
	s.mu.Lock()
	stats := s.stats
	stats.Errors = maps.Clone(stats.Errors)
	stats.OfferedAt = slices.Clone(stats.OfferedAt)
	stats.AcceptedAt = slices.Clone(stats.AcceptedAt)
	s.mu.Unlock()
	for _, q := range s.devices.all() {
		stats.Devices = append(stats.Devices, DeviceStats{
			Info:     q.info,
			Launches: q.launches.Load(),
			Rounds:   q.rounds.Load(),
			Requests: int(q.requests.Load()),
			Failed:   q.failed.Load(),
		})
	}
	stats.LiveRequests = int(s.requests.live.Load())
	stats.LiveBytes = s.requests.bytes.Load()
	stats.QueuedBytes = QueuedBytes{
		Drafts:  s.queued[draftsStream].Load(),
		Targets: s.queued[targetsStream].Load(),
		Masks:   s.queued[masksStream].Load(),
	}
	return stats
}
