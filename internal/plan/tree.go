package plan

import (
	"slices"

	"github.com/draftgate/draftgate/kernels"
)

// Node is a row of a round: the root, or the text that ends with a draft. Node i+1
// goes with draft i. The root is no one's child, so 0 also stands for none.
type Node struct {
	Token int32
	// Parent is [Dropped] for a draft that is never taken.
	Parent int32
	// FirstChild and Sibling link a node's children in their order.
	FirstChild, Sibling int32
	// Depth counts the drafts from the root up to this one.
	Depth int32
	// Finish is set if the output ends with this node. It then has no children.
	Finish kernels.Finish
}

// Dropped is the parent of a draft that counts as never made: a -1, an id in the rows' padding,
// a repeat of an earlier sibling, and all that follows from those. Its rows are not looked at.
//
// Dropping keeps the law. That a draft fell in the padding says nothing of which
// token of the vocabulary it would otherwise have been.
const Dropped = -1

// growTree makes a node of each draft, and checks that the drafts form a tree.
func (r *Round) growTree() *kernels.Error {
	drafts := r.Input.Drafts
	parents := r.Input.Parents
	made := len(drafts)
	for made > 0 && drafts[made-1] == kernels.Padding {
		made--
	}
	if len(parents) != 0 && (len(parents) < made || len(parents) > len(drafts)) {
		return kernels.Errorf(kernels.BadShape, "draft_parents has %d entries, expected one for each of the %d drafts",
			len(parents), len(drafts))
	}
	r.Nodes = slices.Grow(r.Nodes[:0], made+1)[:made+1]
	clear(r.Nodes)
	root := &r.Nodes[0]
	root.Finish = r.Input.Request.Finish
	if root.Finish == "" && r.spent(0) {
		root.Finish = kernels.FinishLength
	}
	for i := range made {
		if err := r.addNode(i); err != nil {
			return err
		}
	}
	for r.Nodes[len(r.Nodes)-1].Parent == Dropped {
		r.Nodes = r.Nodes[:len(r.Nodes)-1]
	}
	r.IsChain = true
	for row := 1; row < len(r.Nodes); row++ {
		r.IsChain = r.IsChain && int(r.Nodes[row].Parent) == row-1
	}
	return nil
}

func (r *Round) addNode(draft int) *kernels.Error {
	token := r.Input.Drafts[draft]
	node := &r.Nodes[draft+1]
	node.Token = token
	node.Parent = Dropped
	if token == kernels.Padding {
		return nil
	}
	parentRow, err := parentRowOf(r.Input.Parents, draft)
	if err != nil {
		return err
	}
	parent := &r.Nodes[parentRow]
	if parent.Parent == Dropped {
		return nil
	}
	if token < 0 || int(token) >= r.Vocab {
		if r.inPadding(token) {
			return nil
		}
		return kernels.CheckTokens("draft_tokens", r.Vocab, token)
	}
	link := &parent.FirstChild
	for *link != 0 {
		if r.Nodes[*link].Token == token {
			return r.checkRepeat(int(*link)-1, draft)
		}
		link = &r.Nodes[*link].Sibling
	}
	*link = int32(draft + 1)
	node.Parent = parentRow
	node.Depth = parent.Depth + 1
	node.Finish = r.finishAfter(token, int(node.Depth))
	return nil
}

// parentRowOf returns the row that a draft was made from. Empty parents mean a chain.
func parentRowOf(parents []int32, draft int) (int32, *kernels.Error) {
	if len(parents) == 0 {
		return int32(draft), nil
	}
	parent := parents[draft]
	if parent < -1 || int(parent) >= draft {
		return 0, kernels.Errorf(kernels.BadShape, "draft_parents[%d] is %d, expected -1 or the index of an earlier draft",
			draft, parent)
	}
	return parent + 1, nil
}

// inPadding reports whether an id beyond the vocabulary is a column of the target's rows or the drafter's.
func (r *Round) inPadding(token int32) bool {
	hasColumn := func(row kernels.Row) bool { return !row.IsSparse() && int(token) < row.Len() }
	return token >= 0 && r.VocabSize != kernels.Off &&
		(slices.ContainsFunc(r.Input.Logits, hasColumn) || slices.ContainsFunc(r.InputDraftRows(), hasColumn))
}

// checkRepeat lets a sibling repeat an earlier one only where q is not read. Engines
// pad their trees so, and beside a q the first of the two would be taken for a sample.
func (r *Round) checkRepeat(earlier, later int) *kernels.Error {
	if !r.MayReadDraftRows() {
		return nil
	}
	return kernels.Errorf(kernels.BadShape, "draft_tokens[%d] and [%d] are both %d, expected siblings to differ",
		earlier, later, r.Input.Drafts[later])
}

// cutAtFinish cuts off the drafts that lie past the end of the output.
func (r *Round) cutAtFinish() {
	for row := range r.Nodes {
		if r.Nodes[row].Finish != "" {
			r.Nodes[row].FirstChild = 0
		}
	}
}

// Child returns the node of a row's draft that has this token, or 0.
func (r *Round) Child(row, token int32) int32 {
	child := r.Nodes[row].FirstChild
	for child != 0 && r.Nodes[child].Token != token {
		child = r.Nodes[child].Sibling
	}
	return child
}

// DescendsFrom reports whether a rule can come to a row by going down from another.
func (r *Round) DescendsFrom(row, ancestor int32) bool {
	for row > ancestor && r.Nodes[row].Finish == "" {
		row = r.Nodes[row].Parent
	}
	return row == ancestor
}
