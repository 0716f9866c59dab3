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
	vocab, history := job.Request.Settings.VocabSize, job.Request.History.Len()
	switch {
	case len(job.Drafts) > limits.Drafts:
		return past("the length of draft_tokens", len(job.Drafts), "drafts", limits.Drafts)
	case history > limits.History:
		return past("the length of the output", history, "history", limits.History)
	case vocab > limits.Vocabulary:
		return past("vocab_size", vocab, "vocabulary", limits.Vocabulary)
	case vocab == kernels.Off && len(job.Logits) > 0 && job.Logits[0].Len() > limits.Vocabulary:
		// Other rows are as wide as this one, or the round fails on its shape.
		return past("the width of logits", job.Logits[0].Len(), "vocabulary", limits.Vocabulary)
	}
	return nil
}
