package rules

import (
	"cmp"
	"slices"

	"github.com/draftgate/draftgate/internal/plan"
	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/internal/sparse"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// law is a row's law with the means to run jobs on it, and to look up single tokens,
// whether the row is dense or sparse, and in host or device memory. Devices see only
// dense laws: a sparse one is short, and its jobs are done on the host at once.
type law struct {
	rowop.Law
	// sparse and remote repeat what Values and Mask say, since each question to a row copies it.
	// A remote law has its values or its mask in device memory.
	sparse, remote bool
	// width bounds its tokens.
	width int

	launcher *launcher
	// batch is where its jobs go.
	batch *rowop.Batch
	// ticket covers the summary and the cells, and lastJob every job that reads the law.
	ticket, lastJob ticket

	// cells holds what was read from device memory: each element of a sparse row
	// in order, or the marked tokens of a dense row in rising order.
	cells []cell
	// list holds a sparse law once listed is set.
	list   sparse.Row
	listed bool

	// editor is nil for a law without edits. The others say which edits it has. See edit_buffers.go.
	editor     *editor
	row        int32
	early      bool
	editsLost  bool
	shortEdits []rowop.Edit

	// columnIDs is set while the law's values are the columns of a drafter with an id map, and scattered
	// is the memory of a row that was spread out to those ids. See mapped.go.
	columnIDs []int32
	scattered []byte
}

// open makes l the law of a row, cut to the vocabulary, without mask or edits.
func (l *law) open(launcher *launcher, batch *rowop.Batch, sampling *plan.Sampling, values *kernels.Row, vocab int) {
	l.sparse = values.IsSparse()
	l.width = vocab
	if !l.sparse {
		l.width = min(values.Len(), vocab)
	}
	sampling.SetLaw(&l.Law, l.width)
	l.Values = *values
	if !l.sparse && values.Len() > vocab {
		l.Values = values.Slice(0, vocab)
	}
	l.remote = values.Device() != ""
	l.launcher = launcher
	l.batch = batch
	l.ticket = 0
	l.lastJob = 0
	l.cells = l.cells[:0]
	l.listed = false
	l.editor = nil
	l.editsLost = false
	l.columnIDs = nil
}

func (l *law) setMask(mask *kernels.Row) {
	l.Mask = *mask
	l.remote = l.remote || mask.Device() != ""
}

// edit gives the law the edits of a row. Early says whether the stop tokens are banned.
func (l *law) edit(e *editor, row int32, early bool) {
	l.row = row
	l.early = early
	e.edit(l)
}

// release drops the references to the caller's memory. The summary stays.
func (l *law) release() {
	l.Values = kernels.Row{}
	l.Mask = kernels.Row{}
	l.Allowed = kernels.Row{}
	l.Edits = rowop.Edits{}
	l.editor = nil
	l.columnIDs = nil
}

// forJob readies the law for a job that is being queued, and returns that job's ticket.
func (l *law) forJob() ticket {
	l.restoreEdits()
	l.lastJob = l.launcher.next()
	return l.lastJob
}

// summarize starts on the summary, and on the tokens that were marked.
func (l *law) summarize() {
	if l.sparse && l.remote {
		for _, token := range l.Values.IDs() {
			l.cells = append(l.cells, cell{token: token})
		}
	}
	l.fetch()
	if l.sparse {
		return
	}
	l.Slot = l.launcher.slots
	l.launcher.slots++
	l.ticket = l.forJob()
	l.batch.Laws = append(l.batch.Laws, &l.Law)
}

// summarized reports whether the summary and the marked tokens are at hand.
func (l *law) summarized() bool {
	if !l.launcher.done(l.ticket) {
		return false
	}
	if !l.sparse || l.listed {
		return true
	}
	l.restoreEdits()
	if l.remote {
		l.launcher.sparse.SummarizeEach(&l.list, &l.Law, func(i int) (float32, bool) { return l.cellValue(&l.cells[i]) })
	} else {
		l.launcher.sparse.Summarize(&l.list, &l.Law)
	}
	l.listed = true
	return true
}

// The four methods below start a job on a summarised law, and return its ticket.

// draw needs its Fixed in rising order if the law is dense. Q, which may be nil, is then dense too.
func (l *law) draw(job *rowop.Draw, q *law) ticket {
	job.P = &l.Law
	if q != nil {
		job.Q = &q.Law
	}
	if l.sparse {
		if q != nil && q.sparse {
			q.list.Index()
		}
		l.launcher.sparse.Draw(&l.list, q.weight, job)
		return l.launcher.now
	}
	if q != nil {
		q.forJob()
	}
	l.batch.Draws = append(l.batch.Draws, job)
	return l.forJob()
}

func (l *law) race(job *rowop.Race) ticket {
	job.P = &l.Law
	if l.sparse {
		l.launcher.sparse.Race(&l.list, job)
		return l.launcher.now
	}
	l.batch.Races = append(l.batch.Races, job)
	return l.forJob()
}

func (l *law) top(job *rowop.Top) ticket {
	job.Law = &l.Law
	if l.sparse {
		l.launcher.sparse.Top(&l.list, job)
		return l.launcher.now
	}
	l.batch.Tops = append(l.batch.Tops, job)
	return l.forJob()
}

func (l *law) rank(job *rowop.Rank) ticket {
	job.Law = &l.Law
	batch := l.batch
	switch {
	case l.sparse:
		l.launcher.sparse.Rank(&l.list, job)
		return l.launcher.now
	case l.launcher.features&rowop.Ranks != 0:
	case l.remote:
		// Such a device gave log-probabilities before there were ranks, and must go on giving them.
		job.Count = 0
		return l.launcher.now
	default:
		batch = &l.launcher.onHost
	}
	batch.Ranks = append(batch.Ranks, job)
	return l.forJob()
}

func sortByToken(weights []rowop.TokenWeight) {
	slices.SortFunc(weights, func(a, b rowop.TokenWeight) int { return cmp.Compare(a.Token, b.Token) })
}
