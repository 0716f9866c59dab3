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

const (
	drafts           = 3
	roundsPerRequest = 8
)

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
	random := rand.New(rand.NewPCG(uint64(after), 1))
	mask = []int32{0}
	for token := range int32(len(words)) {
		logit := random.NormFloat64()
		if classOf(token) == (classOf(after)+1)%len(classes) {
			logit += 5
			mask[0] |= 1 << token
		}
		target = append(target, float32(logit))
		drafter = append(drafter, float32(0.8*logit+0.7*random.NormFloat64()))
	}
	return target, drafter, mask
}

type request struct {
	id          string
	temperature float64
	masked      bool
}

// line is one round as JSON.
type line struct {
	Request     string      `json:"request_id"`
	Round       int         `json:"round"`
	Seed        uint64      `json:"seed"`
	Temperature float64     `json:"temperature"`
	Last        bool        `json:"last"`
	Drafts      []int32     `json:"draft_tokens"`
	DraftLogits [][]float32 `json:"draft_logits"`
	Logits      [][]float32 `json:"logits"`
	Mask        [][]int32   `json:"mask"`
	Emitted     []int32     `json:"emitted"`
}

func (l *line) round(request *kernels.Request) kernels.Round {
	round := kernels.Round{Request: request, Drafts: l.Drafts}
	for _, row := range l.Logits {
		round.Logits = append(round.Logits, kernels.Float32Row(row))
	}
	for _, row := range l.DraftLogits {
		round.DraftLogits = append(round.DraftLogits, kernels.Float32Row(row))
	}
	for _, row := range l.Mask {
		round.Mask = append(round.Mask, kernels.MaskRow(row))
	}
	return round
}

// verify commits a round, and returns its tokens.
func verify(d *device.Device, round kernels.Round) ([]int32, error) {
	verdicts := make([]kernels.Verdict, 1)
	if err := d.Verify([]kernels.Round{round}, verdicts); err != nil {
		return nil, err
	}
	round.Request.Commit(&verdicts[0])
	return verdicts[0].Tokens, verdicts[0].Err.AsError()
}

// propose adds to a line the drafts that follow a token, and both models' rows.
func (r request) propose(d *device.Device, drafter *kernels.Request, after int32, l *line) error {
	for {
		target, guess, mask := rows(after)
		l.Logits = append(l.Logits, target)
		if r.masked {
			l.Mask = append(l.Mask, mask)
		}
		if len(l.Drafts) == drafts {
			return nil
		}
		// A round without drafts is a plain draw from its one row.
		drawn, err := verify(d, kernels.Round{Request: drafter, Logits: []kernels.Row{kernels.Float32Row(guess)}})
		if err != nil {
			return err
		}
		after = drawn[0]
		l.Drafts = append(l.Drafts, after)
		l.DraftLogits = append(l.DraftLogits, guess)
	}
}

// decode writes a request's rounds as JSON Lines, each with the tokens that the device emitted for it.
func (r request) decode(d *device.Device, seed uint64, out *json.Encoder) error {
	verifier := kernels.NewRequest(seed)
	verifier.Settings.Temperature = r.temperature
	drafter := kernels.NewRequest(^seed)
	drafter.Settings.Temperature = r.temperature
	latest := int32(len(words) - 1) // The text starts as if after a full stop.
	for number := range roundsPerRequest {
		l := line{Request: r.id, Round: number, Seed: seed, Temperature: r.temperature, Last: number == roundsPerRequest-1}
		if err := r.propose(d, drafter, latest, &l); err != nil {
			return err
		}
		emitted, err := verify(d, l.round(verifier))
		if err != nil {
			return err
		}
		l.Emitted = emitted
		latest = emitted[len(emitted)-1]
		if err := out.Encode(l); err != nil {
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

// convert records JSON Lines.
func convert(lines io.Reader, recorder *arrowio.Recorder) error {
	reader, err := arrowio.NewReader(lines, arrowio.Limits{})
	if err != nil {
		return err
	}
	decoder, err := arrowio.NewDecoder(reader.Schema(), arrowio.AllStreams, arrowio.DecodeOptions{})
	if err != nil {
		return err
	}
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		batch, err := decoder.Decode(record)
		record.Release()
		if err != nil {
			return err
		}
		err = recorder.Write(batch.Entries, nil)
		batch.Release()
		if err != nil {
			return err
		}
	}
}
