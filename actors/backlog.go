package actors

import "slices"

const (
	// maxLaunchRounds bounds a device's scratch memory.
	maxLaunchRounds = 1024
	// maxLaunchWork is some tens of milliseconds on one core. It bounds how long a launch on the CPU keeps other sessions waiting.
	maxLaunchWork = 1 << 27
)

// backlog is the rounds that wait for one device, in a line for each session.
type backlog struct {
	lines []backlogLine
	// unused keeps the memory of the last line to run empty.
	unused []*round
}

type backlogLine struct {
	session *Session
	rounds  []*round
	// taken is how many of the rounds have left.
	taken int
}

func (b *backlog) isEmpty() bool { return len(b.lines) == 0 }

func (b *backlog) add(rounds []*round) {
	var line *backlogLine
	for _, r := range rounds {
		if session := r.batch.session; line == nil || line.session != session {
			line = b.lineOf(session)
		}
		line.rounds = append(line.rounds, r)
	}
}

func (b *backlog) lineOf(session *Session) *backlogLine {
	for i := range b.lines {
		if b.lines[i].session == session {
			return &b.lines[i]
		}
	}
	b.lines = append(b.lines, backlogLine{session: session, rounds: b.unused})
	b.unused = nil
	return &b.lines[len(b.lines)-1]
}

// take appends the rounds of one launch to taken. The sessions take turns, a round at
// a time, so one with a long line delays the others by a launch at most.
func (b *backlog) take(taken []*round, maxRounds int, maxWork int64) []*round {
	var work int64
	turn := 0
	for len(b.lines) > 0 && len(taken) < maxRounds && work < maxWork {
		line := &b.lines[turn]
		r := line.rounds[line.taken]
		line.rounds[line.taken] = nil
		line.taken++
		taken = append(taken, r)
		work += r.work
		if line.taken < len(line.rounds) {
			turn++
		} else {
			b.unused = line.rounds[:0]
			b.lines = slices.Delete(b.lines, turn, turn+1)
		}
		if turn == len(b.lines) {
			turn = 0
		}
	}
	for i := range b.lines {
		// A line that never runs empty must not grow for ever.
		line := &b.lines[i]
		line.rounds = line.rounds[line.taken:]
		line.taken = 0
	}
	if turn > 0 {
		// The session whose turn it was goes first in the next launch.
		b.lines = slices.Concat(b.lines[turn:], b.lines[:turn])
	}
	return taken
}
