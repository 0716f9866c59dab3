package analysis

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/draftgate/draftgate/kernels"
	"github.com/draftgate/draftgate/kernels/rowop"
)

// references is how many honest draws from p stand beside each emitted token.
const references = 4

// evidence is what one round says about the engine.
type evidence struct {
	faults  []Fault
	samples []sample
	// accepted counts the drafts of a sampled chain that the engine kept, and reach what the best lossless rule keeps on average.
	isChain         bool
	accepted, reach float64
	// replaced is set if the first draft was rejected, and misplaced if a token with p ≤ q then replaced it.
	replaced, misplaced bool
}

func (e *evidence) reset() { *e = evidence{faults: e.faults[:0], samples: e.samples[:0]} }

// sample is a token that must follow p whatever the lossless rule, then its references. For an honest engine all are alike.
type sample struct {
	// plain is set for a row without drafts, which engines sample on a path of its own.
	plain       bool
	temperature float64
	// logOdds is ln(p / the best token's p), and favoured is 1 where the drafter leans to the token.
	logOdds, favoured [1 + references]float64
}

// judge walks along the emitted tokens.
func (p *probe) judge(st *step) *kernels.Error {
	emitted, in := st.entry.Emitted, p.exact
	random := rand.NewPCG(st.index, 0x6175646974)
	accepted := 0
	for i, row := 0, 0; i < len(emitted); i++ {
		fault := Fault{Request: st.entry.Request, Round: st.entry.Round, Position: i, Token: emitted[i]}
		if sound, err := p.checkToken(st, row, &fault); err != nil {
			return err
		} else if !sound {
			st.audit.faults = append(st.audit.faults, fault)
			return nil
		}
		if err := p.collect(st, row, emitted[i], random); err != nil {
			return err
		}
		child, isLast := in.Child(row, emitted[i]), i == len(emitted)-1
		if child == 0 && !isLast {
			fault.Kind, fault.Margin = OffDraft, float64(len(emitted)-1-i)
			fault.Detail = fmt.Sprintf("it is no draft there, and %v more followed it", fault.Margin)
			st.audit.faults = append(st.audit.faults, fault)
			return nil
		}
		if child != 0 && (!isLast || in.Finish(child) != "") {
			accepted++
		}
		row = child
	}
	if len(emitted) > 0 && in.IsChain() && in.FirstChild(0) != 0 && !st.round.Request.Settings.IsGreedy() {
		p.weighAcceptance(st, accepted)
	}
	return nil
}

// checkToken fills in the fault, unless the target model could have emitted the token at this row.
func (p *probe) checkToken(st *step, row int, f *Fault) (sound bool, err *kernels.Error) {
	in, settings, left := p.exact, &st.round.Request.Settings, float64(len(st.entry.Emitted)-f.Position)
	if finish := in.Finish(row); finish != "" {
		f.Kind, f.Margin, f.Detail = PastEnd, left, fmt.Sprintf("the output had ended (%s), and %v more came", finish, left)
		return false, nil
	}
	if len(st.round.Logits) == 0 {
		f.Kind, f.Margin, f.Detail = OffDraft, left, "the round has no logits to emit it from"
		return false, nil
	}
	if err := in.Load(row); err != nil && err.Code == kernels.NoTokenAllowed {
		f.Kind, f.Detail = Forbidden, "its row allows no token"
		return false, nil
	} else if err != nil {
		return false, err
	}
	switch s := in.Look(row, f.Token); {
	case s.Logit == rowop.Absent:
		p.explainForbidden(st, row, s.Best, f)
	case settings.IsGreedy() && float64(s.Best-s.Logit) > greedySlack(settings, s.Best):
		f.Kind, f.Margin = NotArgmax, float64(s.Best-s.Logit)
		f.Detail = fmt.Sprintf("its logit is %.3g below the best", f.Margin)
	case !settings.IsGreedy() && s.Logit < s.Cutoff && p.filteredForSure(st, row, f.Token):
		f.Kind, f.Margin, f.isDraft = Filtered, float64(s.Cutoff-s.Logit), in.Child(row, f.Token) != 0
		f.Detail = fmt.Sprintf("its logit is %.3g below the cut-off of %s", f.Margin, filters(settings))
	default:
		return true, nil
	}
	return false, nil
}

// greedySlack allows for another order of rounding, where the engine had arithmetic to do.
func greedySlack(s *kernels.Settings, best float32) float64 {
	if s.HasPenalty() || len(s.LogitBias) > 0 {
		return 1e-6 * max(1, math.Abs(float64(best)))
	}
	return 0
}

// filteredForSure reports whether the filters still drop a token when widened by more than an engine's float32 sums can err.
func (p *probe) filteredForSure(st *step, row int, token int32) bool {
	request, round := *st.round.Request, st.round
	request.Settings.TopP, request.Settings.MinP = min(1, request.Settings.TopP+1e-3), request.Settings.MinP*(1-1e-3)
	if round.Request = &request; p.lenient.Open(&round) != nil || p.lenient.Load(row) != nil {
		return true
	}
	s := p.lenient.Look(row, token)
	return s.Logit < s.Cutoff
}

func filters(s *kernels.Settings) string {
	var on []string
	if s.MinP > 0 {
		on = append(on, fmt.Sprintf("min_p %.4g", s.MinP))
	}
	if s.TopK > 0 {
		on = append(on, fmt.Sprintf("top_k %d", s.TopK))
	}
	if s.TopP < 1 {
		on = append(on, fmt.Sprintf("top_p %.4g", s.TopP))
	}
	return strings.Join(on, " and ")
}

func (p *probe) explainForbidden(st *step, row int, best float32, f *Fault) {
	f.Kind, f.Detail = Forbidden, "its row gives it no finite logit"
	raw := float64(p.exact.Raw(row, f.Token))
	if math.IsInf(raw, 0) || math.IsNaN(raw) {
		return
	}
	by, masks := "a setting", st.round.Mask
	if len(masks) > 0 && !rowop.Allows(masks[row], f.Token) {
		// A row at the edge has no neighbour to speak against a shift.
		by, f.fitsMask = "the mask", [2]bool{row == 0 || rowop.Allows(masks[row-1], f.Token), row+1 == len(masks) || rowop.Allows(masks[row+1], f.Token)}
		f.inner = row > 0 && row+1 < len(masks)
	}
	f.Margin = raw - float64(best)
	f.Detail = fmt.Sprintf("%s forbids it; its logit is %+.3g from the best allowed", by, f.Margin)
}

// collect samples a token if it must follow p. Under block, one that comes after
// an accepted draft, and is weighed against q, does not: only the text as a whole does.
func (p *probe) collect(st *step, row int, token int32, random *rand.PCG) (err *kernels.Error) {
	in, settings := p.exact, &st.round.Request.Settings
	if settings.IsGreedy() || row > 0 && in.Look(row, token).HasQ {
		return nil
	}
	found := sample{plain: in.FirstChild(row) == 0, temperature: settings.Temperature}
	for i := range 1 + references {
		if i > 0 {
			if token, err = in.Draw(row, random.Uint64()); err != nil {
				return err
			}
		}
		s := in.Look(row, token)
		if found.logOdds[i] = float64(s.Logit-s.Best) / settings.Temperature; s.HasQ && s.Q > s.P || !s.HasQ && in.Child(row, token) != 0 {
			found.favoured[i] = 1
		}
	}
	st.audit.samples = append(st.audit.samples, found)
	return nil
}

// weighAcceptance sets the drafts kept against Σ w of block verification, which no lossless rule exceeds on average.
func (p *probe) weighAcceptance(st *step, accepted int) {
	in, e := p.exact, &st.audit
	if first := in.Look(0, st.entry.Emitted[0]); accepted == 0 && first.HasQ {
		e.replaced, e.misplaced = true, first.P <= first.Q
	}
	for row, w := 0, 1.0; w > 0 && in.FirstChild(row) != 0; row++ {
		if in.Load(row) != nil {
			break // The engine never came to this row, so it may hold rubbish.
		}
		w = min(1, w*ratio(in.Look(row, st.round.Drafts[row])))
		e.reach += w
	}
	e.isChain, e.accepted = true, float64(accepted)
}
