package conformance

import (
	"fmt"
	"hash/fnv"

	"github.com/draftgate/draftgate/kernels"
)

// These are hashes of the tokens of two corpora. Seeded tokens are a promise
// to users: a change that moves either breaks that promise.
const (
	smallDigest  = 0x359c8c9877711c1f
	engineDigest = 0xe307cc2d4ec4dcaa
)

func frozenTokens(b bench) error {
	if err := b.hashesTo(smallDigest, smallCorpus().rounds, withoutEarlyStop); err != nil {
		return err
	}
	return b.hashesTo(engineDigest, engineCorpus().rounds, func(*kernels.Round, *kernels.Verdict) {})
}

// withoutEarlyStop empties the verdict of a round in which the grammar won over
// min_tokens. Such a round had no tokens when the small corpus was frozen.
func withoutEarlyStop(round *kernels.Round, v *kernels.Verdict) {
	lengthBeforeLast := round.Request.History.Len() + len(v.Tokens) - 1
	if v.Finish == kernels.FinishStop && len(v.Tokens) > 0 && lengthBeforeLast < round.Request.Settings.MinTokens {
		v.Reset()
	}
}

func (b bench) hashesTo(digest uint64, rounds []kernels.Round, adjust func(*kernels.Round, *kernels.Verdict)) error {
	verdicts, err := b.verify(rounds...)
	if err != nil {
		return err
	}
	hash := fnv.New64a()
	for i := range verdicts {
		v := &verdicts[i]
		adjust(&rounds[i], v)
		_, _ = fmt.Fprintln(hash, v.Tokens, v.Path, v.Finish)
	}
	if hash.Sum64() != digest {
		return fmt.Errorf("the tokens of %d seeded rounds hash to %#x, expected %#x", len(verdicts), hash.Sum64(), digest)
	}
	return nil
}
