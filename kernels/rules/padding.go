package rules

// A draft of -1 says that none was made. If one was made and then hidden, as
// engines do with a draft that the grammar forbids, the law would bend without
// a trace. The trace that there is, is a real row of q beside the -1.

// paddingCheck goes through the plan's PaddingRows, one launch for each.
type paddingCheck struct {
	// passed counts the rows that are known to hide no draft.
	passed int
	// started is set once the next row's laws are queued.
	started bool
	// laws is made on first use, which is rare. One is the row as q, and the other the row read as probabilities.
	laws *[2]law
}

func (c *paddingCheck) restart() {
	c.passed = 0
	c.started = false
}

func (c *paddingCheck) release() {
	if c.laws != nil {
		c.laws[0].release()
		c.laws[1].release()
	}
}

// paddingWasNotSampled reports whether each row beside a -1 is known to give no token, or to be all zero.
func (v *verification) paddingWasNotSampled() bool {
	c := &v.padding
	if c.laws == nil {
		c.laws = new([2]law)
	}
	q, zeros := &c.laws[0], &c.laws[1]
	for ; c.passed < len(v.PaddingRows); c.passed++ {
		row := v.PaddingRows[c.passed]
		if !c.started {
			values := v.InputDraftRows()[row]
			v.err = v.launcher.checkIDs("draft_ids", int(row), &values, v.Vocab)
			if v.err != nil {
				return false
			}
			v.openDraft(q, row, false)
			q.summarize()
			zeros.openProbs(v.launcher, v.batch, &values, v.Vocab)
			zeros.summarize()
			c.started = true
		}
		if !q.summarized() || !zeros.summarized() {
			return false
		}
		givesNone := q.Invalid < 0 && q.Empty()
		allZero := zeros.Invalid < 0 && zeros.Empty()
		if !givesNone && !allZero {
			v.err = v.HiddenDraft(row)
			return false
		}
		c.started = false
	}
	return true
}
