package actors

import (
	"cmp"
	"container/list"
	"sync/atomic"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/kernels"
)

// part is one row of a batch. The zero value stands for none.
type part struct {
	batch *batch
	entry *arrowio.Entry
}

// round is a row of the drafts stream, and all that is found out about it on the way to its verdict.
type round struct {
	part
	// verdict lies in the batch's answer.
	verdict *arrowio.Verdict
	// drafts counts the draft tokens without padding, and depth those of the longest path.
	drafts, depth int32
	// owner is nil for a row without a usable id or number.
	owner *requestActor
	// starts is the directory's count of started requests when the round came.
	starts uint64
	// delivery is the one that is taking the round to its owner.
	delivery *delivery

	// joined is set when the joiner has written the four fields below for the last time.
	joined atomic.Bool
	// targets and mask are the rows that the round has claimed from other streams.
	targets, mask part
	// incomplete is set if such a row never came.
	incomplete *kernels.Error
	// waiting is the round's element in the joiner's list.
	waiting *list.Element

	// later links the rounds of one request in their order.
	later *round
	phase phase
	role  role
	// before is the request that the round starts from, and request is that with the round's settings applied.
	before, request *kernels.Request
	// sizeBefore and size are their footprints. They are equal unless the round's settings were taken.
	sizeBefore, size footprint
	// failure is the fault of a round that reached its request. With a refusal, the round changes nothing at all.
	failure, refusal *kernels.Error
	// unknown is set if nothing was known of the id when the round began.
	unknown bool
	// failedOnDevice is set if the failure was found by verifying the rows.
	failedOnDevice bool
	// resent is set if the round proved equal to the request's latest.
	resent bool
	// stateBytes is the memory that the room has set aside for the verdict's state, or 0.
	stateBytes int64

	// place names the device whose memory holds rows of the round, and is empty for the host.
	place string
	// work is a rough count of the values that verifying the round may read.
	work int64
	// device is the queue that the round was last sent to, and outcome is how it came back.
	device  *deviceQueue
	outcome outcome
}

// phase is how far a round has come. It names the next step of its request actor.
type phase uint8

const (
	// queued rounds wait for their turn, their parts, or room for their state.
	queued phase = iota
	// prepared rounds have their request, and need a device.
	prepared
	// running rounds belong to a device queue.
	running
	// returned rounds have an outcome.
	returned
	// verified rounds have a device's verdict, or an error that made one needless.
	verified
	// judged rounds are known to stand, to fail or to be refused.
	judged
	// answered rounds have their final verdict, and are no longer the actor's.
	answered
)

// role is what a round is to its request.
type role uint8

const (
	// A stray round has a number that the request does not expect.
	stray role = iota
	// A starting round begins a request, anew or from a state.
	starting
	// A following round comes next in a live request.
	following
	// A repeating round has the number of the latest one.
	repeating
	// A withdrawn round lost its session before it began. It is as if it had never been sent.
	withdrawn
)

// countDrafts leaves out the padding and, in a chain, whatever follows it.
func countDrafts(parts *kernels.Round) (count int32) {
	for _, token := range parts.Drafts {
		if token != kernels.Padding {
			count++
		} else if len(parts.Parents) == 0 {
			break
		}
	}
	return count
}

// wouldStart reports whether the round has what it takes to start a request.
func (r *round) wouldStart() bool { return r.entry.Round == 0 || r.entry.State != nil }

// usesNumber reports whether the round becomes its request's latest.
func (r *round) usesNumber() bool {
	return r.refusal == nil && (r.role == starting || r.role == following)
}

// logitsPart returns the row that holds the round's logits.
func (r *round) logitsPart() part {
	if r.targets.entry != nil {
		return r.targets
	}
	return r.part
}

// maskRows returns the mask, from whichever of the round's parts has one.
func (r *round) maskRows() []kernels.Row {
	if r.mask.entry != nil {
		return r.mask.entry.Parts.Mask
	}
	if mask := r.entry.Parts.Mask; len(mask) > 0 {
		return mask
	}
	return r.logitsPart().entry.Parts.Mask
}

// job returns the round as a device takes it. Nothing is copied but the headers of slices.
func (r *round) job() kernels.Round {
	job := r.entry.Parts
	job.Request = r.request
	job.Logits = r.logitsPart().entry.Parts.Logits
	job.Mask = r.maskRows()
	return job
}

// inputFault returns the first fault that decoding or joining found in the round's parts, or nil.
func (r *round) inputFault(job *kernels.Round) *kernels.Error {
	logits := r.logitsPart().entry
	err := cmp.Or(r.entry.Err, logits.Err, r.incomplete)
	rowFault := logits.RowFault.Earlier(r.entry.RowFault)
	if mask := r.mask.entry; mask != nil {
		err = cmp.Or(err, mask.Err)
		rowFault = rowFault.Earlier(mask.RowFault)
	}
	return cmp.Or(err, rowFault.For(job))
}

// hasRows reports whether there is anything for a device to read.
func (r *round) hasRows() bool {
	own := &r.entry.Parts
	return r.drafts > 0 || len(r.logitsPart().entry.Parts.Logits)+len(own.DraftProbs)+len(own.DraftLogits) > 0
}

// eachBatch visits the batch of each part that the round holds, its own last.
func (r *round) eachBatch(visit func(*batch)) {
	for _, b := range [...]*batch{r.targets.batch, r.mask.batch, r.batch} {
		if b != nil {
			visit(b)
		}
	}
}

// release gives up what an answered round holds.
func (r *round) release() {
	r.before, r.request = nil, nil
	r.eachBatch((*batch).rowDone)
}
