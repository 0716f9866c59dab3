package rules

import (
	"cmp"
	"slices"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// editor makes the edits of each row of one round.
//
// Most edits are the same for all rows: the history, and the request's bias. Those
// lists are shared and never copied. A row gets a list of its own only for what
// depends on the drafts before it: their penalties, and the bad words that they begin.
type editor struct {
	settings *plan.Settings
	history  *kernels.History
	nodes    []plan.Node
	// seen is the history, if a penalty is on.
	seen []kernels.TokenCount
	// banned lists tokens that every row forbids besides.
	banned []int32

	// counted holds the plan's Bias and EarlyBias, once they have been given the history's counts.
	counted [2][]rowop.Edit
	// text, wordBans and changes are scratch for one row.
	text, wordBans []int32
	changes        []rowop.Edit
}

func (e *editor) start(settings *plan.Settings, history *kernels.History, nodes []plan.Node) {
	e.settings = settings
	e.history = history
	e.nodes = nodes
	e.seen = nil
	e.banned = nil
	e.counted[0] = e.counted[0][:0]
	e.counted[1] = e.counted[1][:0]
	if e.hasPenalty() {
		counts, _ := history.Counts()
		// A prompt may hold negative ids, which have no logit to change.
		e.seen = counts[countsBelow(counts, 0):]
	}
}

func (e *editor) release() {
	e.history = nil
	e.seen = nil
	e.counted[0] = unlessLong(e.counted[0])
	e.counted[1] = unlessLong(e.counted[1])
	e.changes = unlessLong(e.changes)
	e.wordBans = unlessLong(e.wordBans)
}

// unlessLong keeps scratch for the next round, but not what one request with huge lists made of it.
func unlessLong[T any](scratch []T) []T {
	if cap(scratch) > shortEdits {
		return nil
	}
	return scratch
}

func (e *editor) hasPenalty() bool { return e.settings.Needs&plan.Penalties != 0 }

// isEarly reports whether the output before a row is shorter than min_tokens, and so may not stop.
func (e *editor) isEarly(row int32) bool {
	return e.history.Len()+int(e.nodes[row].Depth) < e.settings.MinTokens && len(e.settings.StopTokens) > 0
}

// edit gives a law the edits and allowed tokens of its row, within its width.
func (e *editor) edit(l *law) {
	const editing = plan.Penalties | plan.Bias | plan.BadWords | plan.AllowedTokens
	if e.settings.Needs&editing == 0 && len(e.banned) == 0 {
		return
	}
	l.editor = e
	l.Allowed = e.settings.Allowed()
	l.Edits.Penalties = e.settings.Penalties
	l.Edits.Seen = e.seen[:countsBelow(e.seen, int32(l.width))]
	e.writeOwn(l)
}

// writeOwn sets a law's own edits. It gives the same list each time for one law.
func (e *editor) writeOwn(l *law) {
	shared := e.sharedEdits(l.early)
	shared = shared[:editsBelow(shared, int32(l.width))]
	changes := e.rowChanges(l.row)
	changes = changes[:editsBelow(changes, int32(l.width))]
	if len(changes) == 0 {
		l.Edits.Own = shared
		return
	}
	own := l.editBuffer(len(shared) + len(changes))
	for _, change := range changes {
		if len(own) == 0 || own[len(own)-1].Token != change.Token {
			upTo := editsBelow(shared, change.Token+1)
			own = append(own, shared[:upTo]...)
			shared = shared[upTo:]
		}
		if len(own) == 0 || own[len(own)-1].Token != change.Token {
			own = append(own, rowop.Edit{Token: change.Token, Count: e.countOf(change.Token)})
		}
		edit := &own[len(own)-1]
		if change.Bans() {
			edit.Bias = rowop.Absent
		} else {
			edit.Count = max(edit.Count, 0) + 1
		}
	}
	own = append(own, shared...)
	l.Edits.Own = own
}

// sharedEdits returns the request's bias and bans. An own edit replaces the history's, so it must carry the count.
func (e *editor) sharedEdits(early bool) []rowop.Edit {
	bias, counted := e.settings.Bias, &e.counted[0]
	if early {
		bias, counted = e.settings.EarlyBias, &e.counted[1]
	}
	if len(e.seen) == 0 || len(bias) == 0 {
		return bias
	}
	if len(*counted) == 0 {
		*counted = append(*counted, bias...)
		for i := range *counted {
			(*counted)[i].Count = e.countOf(bias[i].Token)
		}
	}
	return *counted
}

// rowChanges returns, by rising token, an entry for each draft before a row that a penalty counts, and each ban of the row.
func (e *editor) rowChanges(row int32) []rowop.Edit {
	changes := e.changes[:0]
	if e.hasPenalty() {
		for at := row; at != 0; at = e.nodes[at].Parent {
			changes = append(changes, rowop.Edit{Token: e.nodes[at].Token})
		}
	}
	bans := e.wordBans[:0]
	bans = append(bans, e.banned...)
	if len(e.settings.BadWords) > 0 {
		bans = e.settings.AppendWordBans(bans, e.textBefore(row))
	}
	for _, token := range bans {
		changes = append(changes, rowop.Edit{Token: token, Bias: rowop.Absent})
	}
	slices.SortFunc(changes, func(a, b rowop.Edit) int { return cmp.Compare(a.Token, b.Token) })
	e.changes = changes
	e.wordBans = bans
	return changes
}

// textBefore returns the end of the output and the drafts that lead to a row, as far back as a bad word can span.
func (e *editor) textBefore(row int32) []int32 {
	text := e.text[:0]
	at := row
	for ; at != 0 && len(text) < kernels.MaxBadWordTokens; at = e.nodes[at].Parent {
		text = append(text, e.nodes[at].Token)
	}
	if at == 0 {
		for _, token := range slices.Backward(e.history.Tail()) {
			text = append(text, token)
		}
	}
	slices.Reverse(text)
	e.text = text
	return text
}

func (e *editor) countOf(token int32) int32 {
	i := countsBelow(e.seen, token)
	if i == len(e.seen) || e.seen[i].Token != token {
		return rowop.Unseen
	}
	return e.seen[i].Count
}

func countsBelow(counts []kernels.TokenCount, token int32) int {
	i, _ := slices.BinarySearchFunc(counts, token, func(c kernels.TokenCount, token int32) int {
		return cmp.Compare(c.Token, token)
	})
	return i
}

func editsBelow(edits []rowop.Edit, token int32) int {
	i, _ := slices.BinarySearchFunc(edits, token, func(e rowop.Edit, token int32) int {
		return cmp.Compare(e.Token, token)
	})
	return i
}
