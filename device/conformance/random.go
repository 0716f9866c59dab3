package conformance

import (
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"slices"
	"sync"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
	"github.com/draftgate/draftgate/kernels/rules"
)

// corpus is a set of random rounds, with the verdicts that the plain row operations give.
type corpus struct {
	rounds []kernels.Round
	want   []kernels.Verdict
}

// newCorpus defers the work, which all devices then share.
func newCorpus(round func(s source, vocab, mostDrafts int) kernels.Round, seed uint64, each, mostDrafts int, vocabs ...int) func() corpus {
	return sync.OnceValue(func() corpus {
		var c corpus
		for _, vocab := range vocabs {
			s := newSource(seed<<32 | uint64(vocab))
			for range each {
				c.rounds = append(c.rounds, round(s, vocab, mostDrafts))
			}
		}
		c.want = make([]kernels.Verdict, len(c.rounds))
		// The plain device fails only when it is asked to read device memory.
		_ = rules.NewVerifier("", new(rowop.Plain)).Verify(c.rounds, c.want)
		return c
	})
}

// The widths lie on and beside the sizes of vectors, mask words and tiles.
var (
	smallCorpus = newCorpus(source.round, 1, 90, 6, 1, 2, 3, 7, 16, 31, 32, 33, 64, 70, 129, 255, 256, 257, 1000, 1025, 2047)
	wideCorpus  = newCorpus(source.round, 2, 10, 3, 4095, 4096, 8193, 16_385, 32_100, 50_257, 151_936, 262_147)
	chainCorpus = newCorpus(source.chain, 4, 120, 4, 300, 2048, 9001)
)

// inCallsOf returns a check that verifies a corpus once in calls of each size.
func inCallsOf(c func() corpus, sizes ...int) func(bench) error {
	return func(b bench) error {
		for _, size := range sizes {
			if err := b.agree(c(), size); err != nil {
				return err
			}
		}
		return nil
	}
}

// batchMakeup mixes small rounds with wide ones, in calls of every size.
func batchMakeup(b bench) error {
	small, wide := smallCorpus(), wideCorpus()
	rounds, want := slices.Concat(small.rounds, wide.rounds[:50]), slices.Concat(small.want, wide.want[:50])
	order := newSource(3).Perm(len(rounds))
	for _, size := range []int{1, 2, 3, 8, 17, 700} {
		var c corpus
		for _, i := range order[:min(700, 20*size)] {
			c.rounds, c.want = append(c.rounds, rounds[i]), append(c.want, want[i])
		}
		if err := b.agree(c, size); err != nil {
			return err
		}
		order = order[len(c.rounds):]
	}
	return nil
}

// agree verifies a corpus in calls of a given size, and checks that the inputs are left as they were.
func (b bench) agree(c corpus, size int) error {
	for start := 0; start < len(c.rounds); start += size {
		rounds := c.rounds[start:min(start+size, len(c.rounds))]
		before := fingerprint(rounds)
		verdicts, err := b.verify(rounds...)
		if err != nil {
			return fmt.Errorf("rounds from %d in calls of %d: %w", start, size, err)
		}
		for i := range verdicts {
			if got, want := describe(&verdicts[i]), describe(&c.want[start+i]); got != want {
				return fmt.Errorf("round %d in calls of %d (%s) gave %s, expected %s", start+i, size, outline(&rounds[i]), got, want)
			}
		}
		if fingerprint(rounds) != before {
			return fmt.Errorf("rounds from %d: the device wrote to its input", start)
		}
	}
	return nil
}

// describe spells out all of a verdict, to the last bit.
func describe(v *kernels.Verdict) string {
	return fmt.Sprintf("tokens %v path %v finish %q lossy %v logprobs %v %v generator %v error %v",
		v.Tokens, v.Path, v.Finish, v.Lossy, v.Logprobs, v.TopLogprobs, v.Generator, v.Err)
}

func outline(r *kernels.Round) string {
	s, row := &r.Request.Settings, r.Logits[0]
	return fmt.Sprintf("%v × %d, sparse %v, masked %v, drafts %v, parents %v, %d rows of probs, %d of draft logits, %s, T %v, top_k %d, top_p %v, min_p %v, penalty %v, %d biases, %d allowed, logprobs %d %s",
		row.Type(), row.Len(), row.IsSparse(), len(r.Mask) > 0, r.Drafts, r.Parents, len(r.DraftProbs), len(r.DraftLogits),
		s.Rule, s.Temperature, s.TopK, s.TopP, s.MinP, s.HasPenalty(), len(s.LogitBias), len(s.AllowedTokens), s.Logprobs, s.LogprobsMode)
}

func fingerprint(rounds []kernels.Round) (sum uint32) {
	for _, r := range rounds {
		for _, row := range slices.Concat(r.Logits, r.Mask, r.DraftProbs, r.DraftLogits) {
			sum = crc32.Update(sum, crc32.IEEETable, row.Bytes())
		}
	}
	return sum
}

// frozenDigest is the hash of the tokens of the small corpus. Seeded tokens are
// a promise to users: a change that moves it breaks that promise.
const frozenDigest = 0x359c8c9877711c1f

func frozenTokens(b bench) error {
	verdicts, err := b.verify(smallCorpus().rounds...)
	if err != nil {
		return err
	}
	hash := fnv.New64a()
	for _, v := range verdicts {
		_, _ = fmt.Fprintln(hash, v.Tokens, v.Path, v.Finish)
	}
	if hash.Sum64() != frozenDigest {
		return fmt.Errorf("the tokens of %d seeded rounds hash to %#x, expected %#x", len(verdicts), hash.Sum64(), uint64(frozenDigest))
	}
	return nil
}
