package rules

import (
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// isChain reports whether each draft follows the one before, however the round says so.
func (w *walk) isChain() bool {
	for i, parent := range w.round.Parents[:min(w.drafts, len(w.round.Parents))] {
		if int(parent) != i-1 {
			return false
		}
	}
	return true
}

// growTree makes a node of each row, and checks that the drafts form a tree.
func (w *walk) growTree() *kernels.Error {
	drafts, parents := w.round.Drafts, w.round.Parents
	if len(parents) != 0 && (len(parents) < w.drafts || len(parents) > len(drafts)) {
		return kernels.Errorf(kernels.BadShape, "draft_parents has %d entries, expected one for each of the %d drafts", len(parents), len(drafts))
	}
	w.nodes = append(w.nodes[:0], node{weight: 1, finish: w.round.Request.Finish})
	if w.nodes[0].finish == "" && w.spent(0) {
		w.nodes[0].finish = kernels.FinishLength
	}
	for i, token := range drafts[:w.drafts] {
		parent := int32(i - 1)
		if len(parents) != 0 {
			parent = parents[i]
		}
		if parent < -1 || int(parent) >= i {
			return kernels.Errorf(kernels.BadShape, "draft_parents[%d] is %d, expected -1 or the index of an earlier draft", i, parent)
		}
		depth := w.nodes[parent+1].depth + 1
		w.nodes = append(w.nodes, node{token: token, parent: parent + 1, depth: depth, finish: w.finishAfter(token, int(depth))})
	}
	// Linking from the end leaves siblings in their order.
	for row := int32(w.drafts); row > 0; row-- {
		n := &w.nodes[row]
		parent := &w.nodes[n.parent]
		for other := parent.firstChild; other != 0; other = w.nodes[other].sibling {
			if w.nodes[other].token == n.token {
				return kernels.Errorf(kernels.BadShape, "draft_tokens[%d] and [%d] are both %d, expected siblings to differ", row-1, other-1, n.token)
			}
		}
		n.sibling, parent.firstChild, parent.nextChild = parent.firstChild, row, row
	}
	return nil
}

// cutAtFinish drops the drafts that lie past the end of the output.
func (w *walk) cutAtFinish() {
	for i := range w.nodes {
		if n := &w.nodes[i]; n.finish != "" {
			n.firstChild, n.nextChild = 0, 0
		}
	}
}

// finishAfter says whether the output ends if the round emits this many tokens, the last as given.
func (w *walk) finishAfter(token int32, emitted int) kernels.Finish {
	switch {
	case slices.Contains(w.settings.StopTokens, token):
		return kernels.FinishStop
	case w.spent(emitted):
		return kernels.FinishLength
	}
	return ""
}

func (w *walk) spent(emitted int) bool {
	return w.settings.MaxTokens != kernels.Off && w.round.Request.History.Len()+emitted >= w.settings.MaxTokens
}

// descendsFrom reports whether the rule can reach a row by going down from another.
func (w *walk) descendsFrom(row, ancestor int32) bool {
	for row > ancestor && w.nodes[row].finish == "" {
		row = w.nodes[row].parent
	}
	return row == ancestor
}
