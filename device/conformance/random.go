package conformance

import (
	"fmt"
	"hash/crc32"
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

type roundMaker func(s source, vocab, mostDrafts int) kernels.Round

// newCorpus defers the work, which all devices then share.
func newCorpus(round roundMaker, seed uint64, each, mostDrafts int, vocabs ...int) func() corpus {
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
	// The engine corpora have what the first release lacked. The race's groups are 2,048 wide.
	engineCorpus     = newCorpus(source.engineRound, 5, 70, 5, 1, 3, 33, 70, 257, 1000, 2049, 4200)
	wideEngineCorpus = newCorpus(source.engineRound, 6, 10, 3, 8193, 50_257, 151_936)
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
	rounds := slices.Concat(small.rounds, wide.rounds[:50])
	want := slices.Concat(small.want, wide.want[:50])
	order := newSource(3).Perm(len(rounds))
	for _, size := range []int{1, 2, 3, 8, 17, 700} {
		var c corpus
		for _, i := range order[:min(700, 20*size)] {
			c.rounds = append(c.rounds, rounds[i])
			c.want = append(c.want, want[i])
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
			got := describe(&verdicts[i])
			want := describe(&c.want[start+i])
			if got != want {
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
	return fmt.Sprintf("tokens %v path %v finish %q lossy %v logprobs %v best %v ranks %v chosen %v generator %v error %v",
		v.Tokens, v.Path, v.Finish, v.Lossy, v.Logprobs, v.TopLogprobs, v.Ranks, v.ChosenLogprobs, v.Generator, v.Err)
}

func outline(r *kernels.Round) string {
	return fmt.Sprintf("%s, masked %v, drafts %v, parents %v, %d rows of probs, %d of draft logits, %s",
		outlineRow(r.Logits[0]), len(r.Mask) > 0, r.Drafts, r.Parents, len(r.DraftProbs), len(r.DraftLogits),
		outlineSettings(&r.Request.Settings))
}

func outlineRow(row kernels.Row) string {
	return fmt.Sprintf("%v × %d, sparse %v", row.Type(), row.Len(), row.IsSparse())
}

func outlineSettings(s *kernels.Settings) string {
	filters := fmt.Sprintf("T %v, top_k %d, top_p %v, min_p %v, order %q", s.Temperature, s.TopK, s.TopP, s.MinP, s.FilterOrder)
	edits := fmt.Sprintf("penalty %v, %d biases, %d allowed, %d bad words, min_tokens %d",
		s.HasPenalty(), len(s.LogitBias), len(s.AllowedTokens), len(s.BadWords), s.MinTokens)
	return fmt.Sprintf("%s, %s, %s, filter_drafts %v, %d mapped ids, logprobs %d %s",
		s.Rule, filters, edits, s.FilterDrafts, len(s.DraftIDMap), s.Logprobs, s.LogprobsMode)
}

func fingerprint(rounds []kernels.Round) (sum uint32) {
	for _, r := range rounds {
		for _, row := range slices.Concat(r.Logits, r.Mask, r.DraftProbs, r.DraftLogits) {
			sum = crc32.Update(sum, crc32.IEEETable, row.Bytes())
		}
	}
	return sum
}
