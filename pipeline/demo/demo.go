// Package demo writes a small recording of a toy model, to try the commands on.
package demo

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/draftgate/draftgate/arrowio"
	"github.com/draftgate/draftgate/device"
	"github.com/draftgate/draftgate/kernels"
)

const drafts, roundsPerRequest = 3, 8

// classes are the kinds of word in the order of a sentence. The toy target nearly always keeps that order.
var classes = [][]string{
	{" the", " a", " every"}, {" small", " quiet", " clever", " hungry"}, {" cat", " robot", " sailor", " goose"},
	{" finds", " follows", " paints", " greets"}, {" some", " two", " no"}, {" boats", " apples", " stars", " maps"}, {"."},
}

var words = slices.Concat(classes...)

func classOf(token int32) int {
	return slices.IndexFunc(classes, func(class []string) bool { return slices.Contains(class, words[token]) })
}

// rows returns the target's logits after a token, the drafter's rougher ones, and a mask that allows only the next kind of word.
func rows(after int32) (target, drafter []float32, mask []int32) {
	random, mask := rand.New(rand.NewPCG(uint64(after), 1)), []int32{0}
	for token := range int32(len(words)) {
		logit := random.NormFloat64()
		if classOf(token) == (classOf(after)+1)%len(classes) {
			logit, mask[0] = logit+5, mask[0]|1<<token
		}
		target, drafter = append(target, float32(logit)), append(drafter, float32(0.8*logit+0.7*random.NormFloat64()))
	}
	return target, drafter, mask
}

type request struct {
	id          string
	temperature float64
	masked      bool
}

// decode writes a request's rounds as JSON Lines, each with the tokens that the device emitted for it.
func (r request) decode(d *device.Device, seed uint64, out *json.Encoder) error {
	verifier, drafter := kernels.NewRequest(seed), kernels.NewRequest(^seed)
	verifier.Settings.Temperature, drafter.Settings.Temperature = r.temperature, r.temperature
	verdict := make([]kernels.Verdict, 1)
	run := func(round kernels.Round) (int32, error) {
		if err := d.Verify([]kernels.Round{round}, verdict); err != nil {
			return 0, err
		}
		round.Request.Commit(&verdict[0])
		return verdict[0].Tokens[len(verdict[0].Tokens)-1], nil
	}
	for number, last := 0, int32(len(words)-1); number < roundsPerRequest; number++ {
		round, columns := kernels.Round{Request: verifier}, map[string][]any{}
		var err error
		for len(round.Logits) <= drafts && err == nil {
			target, guess, mask := rows(last)
			round.Logits, columns["logits"] = append(round.Logits, kernels.Float32Row(target)), append(columns["logits"], target)
			if r.masked {
				round.Mask, columns["mask"] = append(round.Mask, kernels.MaskRow(mask)), append(columns["mask"], mask)
			}
			if len(round.Drafts) < drafts {
				round.DraftLogits, columns["draft_logits"] = append(round.DraftLogits, kernels.Float32Row(guess)), append(columns["draft_logits"], guess)
				last, err = run(kernels.Round{Request: drafter, Logits: round.DraftLogits[len(round.Drafts):]})
				round.Drafts = append(round.Drafts, last)
			}
		}
		if err == nil {
			last, err = run(round)
		}
		if err = errors.Join(err, out.Encode(map[string]any{
			"request_id": r.id, "round": number, "seed": seed, "temperature": r.temperature, "last": number == roundsPerRequest-1,
			"draft_tokens": round.Drafts, "draft_logits": columns["draft_logits"], "logits": columns["logits"], "mask": columns["mask"],
			"emitted": verdict[0].Tokens,
		})); err != nil {
			return err
		}
	}
	return nil
}

// Write makes a folder that run, audit and report read. It overwrites no recording.
func Write(folder string) error {
	d, err := device.Open("cpu", device.Options{Threads: 1})
	if err != nil {
		return err
	}
	defer d.Close()
	var lines bytes.Buffer
	for seed, r := range []request{{"greedy", 0, false}, {"sampled", 1, false}, {"with-grammar", 1.5, true}} {
		if err := r.decode(d, uint64(seed), json.NewEncoder(&lines)); err != nil {
			return err
		}
	}
	recorder, err := arrowio.NewRecorder(folder)
	if err != nil {
		return err
	}
	if err := errors.Join(convert(&lines, recorder), recorder.Close()); err != nil {
		return err
	}
	texts := map[int]string{}
	for token, word := range words {
		texts[token] = word
	}
	text, _ := json.Marshal(texts) // Strings always marshal.
	return os.WriteFile(filepath.Join(folder, "tokens.json"), text, 0o666)
}

func convert(lines io.Reader, recorder *arrowio.Recorder) error {
	reader, err := arrowio.NewReader(lines, arrowio.Limits{})
	if err != nil {
		return err
	}
	decoder, err := arrowio.NewDecoder(reader.Schema(), arrowio.AllStreams, arrowio.DecodeOptions{})
	for err == nil {
		record, readErr := reader.Next()
		if errors.Is(readErr, io.EOF) {
			return nil
		} else if readErr != nil {
			return readErr
		}
		var batch *arrowio.Batch
		if batch, err = decoder.Decode(record); err == nil {
			err = recorder.Write(batch.Entries, nil)
			batch.Release()
		}
		record.Release()
	}
	return err
}
