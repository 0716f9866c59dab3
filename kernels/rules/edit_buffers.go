package rules

import (
	"slices"

	"github.com/draftgate/draftgate/kernels/rowop"
)

// A bias on every token, beside a penalty, gives each row of a round a long list of
// edits that differs from the next row's in a few places. Kept for every row, those
// would take gigabytes. So long lists take turns in a few buffers, and a law
// that has lost its buffer writes its list again when it is next used.
const (
	// shortEdits is the longest list that a law keeps for itself.
	shortEdits = 2048
	// longBuffers is how many long lists are held, unless more are in one launch.
	longBuffers = 8
)

// editBuffers lends memory for long lists of edits.
type editBuffers struct {
	// loans has the oldest first. One whose law is nil is free.
	loans []loan
}

type loan struct {
	law    *law
	memory []rowop.Edit
}

func (b *editBuffers) reset() {
	b.loans = slices.Delete(b.loans, min(len(b.loans), longBuffers), len(b.loans))
	for i := range b.loans {
		b.loans[i].law = nil
	}
}

// spare returns the oldest loan that no queued job reads, or -1.
func (b *editBuffers) spare() int {
	return slices.IndexFunc(b.loans, func(l loan) bool { return l.law == nil || !l.law.isQueued() })
}

// crowded reports whether another long list in this launch would need new memory. Work that can wait then should.
func (b *editBuffers) crowded() bool { return len(b.loans) >= longBuffers && b.spare() < 0 }

// lend returns empty memory for so many edits. It is the law's until another takes it.
func (b *editBuffers) lend(l *law, edits int) []rowop.Edit {
	i := slices.IndexFunc(b.loans, func(held loan) bool { return held.law == l })
	if i < 0 && len(b.loans) >= longBuffers {
		i = b.spare()
	}
	var memory []rowop.Edit
	if i >= 0 {
		if holder := b.loans[i].law; holder != nil && holder != l {
			holder.loseEdits()
		}
		memory = b.loans[i].memory[:0]
		b.loans = slices.Delete(b.loans, i, i+1)
	}
	memory = slices.Grow(memory, edits)
	b.loans = append(b.loans, loan{law: l, memory: memory})
	return memory
}

// editBuffer returns empty memory for so many of the law's own edits.
func (l *law) editBuffer(edits int) []rowop.Edit {
	if edits > shortEdits {
		return l.launcher.buffers.lend(l, edits)
	}
	l.shortEdits = slices.Grow(l.shortEdits[:0], edits)
	return l.shortEdits
}

// loseEdits may come after the law's round has ended, when it has no editor.
func (l *law) loseEdits() {
	l.Edits.Own = nil
	l.editsLost = l.editor != nil
}

// restoreEdits comes before any use of the law's edits, on the host or in a job.
func (l *law) restoreEdits() {
	if l.editsLost {
		l.editsLost = false
		l.editor.writeOwn(l)
	}
}

func (l *law) isQueued() bool { return l.lastJob > l.launcher.now }
