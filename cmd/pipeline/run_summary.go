package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/pipeline/replay"
)

func (a *app) printSummary(f runFlags, s *replay.Summary) (err error) {
	switch {
	case f.json && f.out != "":
		err = json.NewEncoder(a.stdout).Encode(summaryJSON(s))
	case f.json:
		_, err = io.WriteString(a.stderr, summaryText(s))
	case f.out != "" || s.Rounds == 0:
		_, err = io.WriteString(a.stdout, summaryText(s))
	default:
		_, err = io.WriteString(a.stdout, "\n"+summaryText(s))
	}
	return err
}

// ratio is 0 where there is nothing to divide by.
func ratio(part, whole uint64) float64 { return float64(part) / float64(max(whole, 1)) }

func tokensPerRound(s *replay.Summary) float64 {
	return ratio(s.Emitted, s.Rounds-s.Resends-s.Failed())
}

func summaryText(s *replay.Summary) string {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-18s%s\n", label, fmt.Sprintf(format, args...))
	}
	rounds := fmt.Sprintf("%d (%d with drafts", s.Rounds, s.DraftRounds)
	if s.Resends > 0 {
		rounds += fmt.Sprintf(", %d resent", s.Resends)
	}
	line("rounds", "%s)", rounds)
	if s.Failed() > 0 {
		var codes []string
		for _, code := range slices.Sorted(maps.Keys(s.Errors)) {
			codes = append(codes, fmt.Sprintf("%d %s", s.Errors[code], code))
		}
		line("failed", "%d (%s)", s.Failed(), strings.Join(codes, ", "))
	}
	line("tokens per round", "%.2f (%d tokens)", tokensPerRound(s), s.Emitted)
	if s.DraftTokens > 0 {
		line("drafts accepted", "%.1f%% (%d of %d)", 100*ratio(s.Accepted, s.DraftTokens), s.Accepted, s.DraftTokens)
	}
	for i, offered := range s.OfferedAt {
		accepted := s.AcceptedAt[i]
		line(fmt.Sprintf("  at position %d", i), "%.1f%% (%d of %d)", 100*ratio(accepted, offered), accepted, offered)
		if accepted == 0 {
			break // No later position can have any.
		}
	}
	for _, d := range s.Devices {
		state := ""
		if d.Failed {
			state = ", then failed"
		}
		line("device", "%s, %s (rounds: %d, launches: %d%s)", d.Name, d.Description, d.Rounds, d.Launches, state)
	}
	seconds := max(s.Elapsed, time.Microsecond).Seconds()
	megabytes := float64(s.Bytes) / 1e6
	elapsed := s.Elapsed.Round(10 * time.Microsecond)
	line("speed", "%.0f rounds/s, %.0f MB/s (%v)", float64(s.Rounds)/seconds, megabytes/seconds, elapsed)
	return text.String()
}

func summaryJSON(s *replay.Summary) map[string]any {
	var devices []map[string]any
	for _, d := range s.Devices {
		devices = append(devices, map[string]any{
			"name": d.Name, "description": d.Description, "rounds": d.Rounds, "launches": d.Launches, "failed": d.Failed,
		})
	}
	failures := map[kernels.ErrorCode]uint64{}
	maps.Copy(failures, s.Errors)
	return map[string]any{
		"rounds":               s.Rounds,
		"draft_rounds":         s.DraftRounds,
		"resends":              s.Resends,
		"errors":               failures,
		"tokens":               s.Emitted,
		"tokens_per_round":     tokensPerRound(s),
		"draft_tokens":         s.DraftTokens,
		"accepted":             s.Accepted,
		"offered_by_position":  append([]uint64{}, s.OfferedAt...),
		"accepted_by_position": append([]uint64{}, s.AcceptedAt...),
		"devices":              devices,
		"bytes":                s.Bytes,
		"seconds":              s.Elapsed.Seconds(),
	}
}
