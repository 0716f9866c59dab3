package actors

import (
	"github.com/draftgate/draftgate/config"
	"github.com/draftgate/draftgate/kernels"
)

// checkLimits reads no row's data, so a refusal is quick.
func checkLimits(job *kernels.Round, limits *config.Limits) *kernels.Error {
	past := func(what string, size int, key string, limit int) *kernels.Error {
		return kernels.Errorf(kernels.TooLarge, "%s is %d, and limits.%s is %d", what, size, key, limit)
	}
	history := job.Request.History.Len()
	vocab := vocabulary(job)
	switch {
	case len(job.Drafts) > limits.Drafts:
		return past("the length of draft_tokens", len(job.Drafts), "drafts", limits.Drafts)
	case history > limits.History:
		return past("the length of the output", history, "history", limits.History)
	case vocab > limits.Vocabulary && job.Request.Settings.VocabSize != kernels.Off:
		return past("vocab_size", vocab, "vocabulary", limits.Vocabulary)
	case vocab > limits.Vocabulary:
		return past("the width of logits", vocab, "vocabulary", limits.Vocabulary)
	}
	return nil
}

// vocabulary looks at one row. The others are as wide, or the round fails on its shape.
func vocabulary(job *kernels.Round) int {
	if size := job.Request.Settings.VocabSize; size != kernels.Off || len(job.Logits) == 0 {
		return size
	}
	return job.Logits[0].Len()
}

// footprint is the memory of a request, in bytes. Measuring the settings takes time
// for each entry of their lists, so that is done only when a round changes them.
type footprint struct{ settings, history int64 }

var emptyRequestBytes = new(kernels.Request).Bytes()

func measure(request *kernels.Request) footprint {
	settings := kernels.Request{Settings: request.Settings}
	return footprint{settings: int64(settings.Bytes()), history: measureHistory(request)}
}

func measureHistory(request *kernels.Request) int64 {
	history := kernels.Request{History: request.History}
	return int64(history.Bytes() - emptyRequestBytes)
}

func (f footprint) total() int64 { return f.settings + f.history }

// inUse estimates the part that verifying reads and a state holds. The token counts are in it only under a penalty.
func (f footprint) inUse(request *kernels.Request) int64 {
	const bytesPerCount = 4 // A token and its count, as varints.
	if !request.Settings.HasPenalty() {
		return f.settings
	}
	counts, _ := request.History.Counts()
	return f.settings + bytesPerCount*int64(len(counts))
}

// workOf estimates the cost of verifying a round, in values of a dense row.
// It need only tell a round of a millisecond from one of a second.
func workOf(job *kernels.Round, size footprint) int64 {
	const perSparseValue = 16
	// Each row may need a pass over the request's lists.
	work := int64(len(job.Logits)) * size.inUse(job.Request)
	for i := range job.Logits {
		values := int64(job.Logits[i].Len())
		if job.Logits[i].IsSparse() {
			values *= perSparseValue
		}
		work += values
	}
	return work
}
