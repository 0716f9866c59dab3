package rowop

import (
	"cmp"
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// Unseen is the Count of a token that no penalty applies to.
const Unseen = -1

// Edit changes one token's logit. [Penalties.Apply] says how.
type Edit struct {
	Token int32
	// Count is how often the output holds the token: 0 if only the prompt does, else perhaps [Unseen].
	Count int32
	// Bias is flushed, and finite unless it is the -∞ of a ban.
	Bias float32
}

// Bans reports whether the edit leaves its token out, as a mask would.
func (e Edit) Bans() bool { return e.Bias == Absent }

// Penalties are a request's three penalties, as flushed finite numbers.
type Penalties struct {
	Repetition, InverseRepetition float32
	Frequency, Presence           float32
}

// Edits are all the changes to one row. Both lists are in rising order of token, within the row's width.
type Edits struct {
	// Seen is the history, each token an edit without bias. It may hold thousands
	// of tokens, and is the same slice for every row of a round.
	Seen []kernels.TokenCount
	// Own holds this row's biases, bans and drafts. An entry here replaces the token's entry in Seen.
	// A device must not keep the slice after a batch: the next may bring the same entries in other memory.
	Own []Edit
	Penalties
}

// None reports whether there is nothing to change.
func (e *Edits) None() bool { return len(e.Seen)+len(e.Own) == 0 }

// Find returns a token's edit, if it has one.
func (e *Edits) Find(token int32) (Edit, bool) {
	if e.None() {
		return Edit{}, false
	}
	if i, found := slices.BinarySearchFunc(e.Own, token, compareEdit); found {
		return e.Own[i], true
	}
	if i, found := slices.BinarySearchFunc(e.Seen, token, compareCount); found {
		return Edit{Token: token, Count: e.Seen[i].Count}, true
	}
	return Edit{}, false
}

func compareEdit(e Edit, token int32) int { return cmp.Compare(e.Token, token) }

func compareCount(c kernels.TokenCount, token int32) int { return cmp.Compare(c.Token, token) }
