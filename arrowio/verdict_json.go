package arrowio

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"strconv"

	"github.com/draftgate/draftgate/kernels"
)

// AppendJSON appends the verdict as one JSON object, without a line end. It has
// the columns of [VerdictSchema], less those that were not asked for. State is
// in base64, and a log-probability of -∞ is the string "-Infinity".
func (v *Verdict) AppendJSON(dst []byte, id IDType) []byte {
	dst = v.appendKeyJSON(dst, id)
	dst = appendList(appendName(dst, "tokens"), v.Tokens, appendInt)
	dst = appendInt(appendName(dst, "accepted"), int32(v.Accepted()))
	dst = appendList(appendName(dst, "path"), v.Path, appendInt)
	dst = appendText(appendName(dst, "finish"), string(v.Finish), v.Finish != "")
	dst = strconv.AppendBool(appendName(dst, "lossy"), v.Lossy)
	dst = appendName(dst, "seed")
	if v.NoSeed {
		dst = append(dst, "null"...)
	} else {
		dst = strconv.AppendUint(dst, v.Generator.Seed, 10)
	}
	var failure kernels.Error
	if v.Err != nil {
		failure = *v.Err
	}
	dst = appendText(appendName(dst, "error_code"), string(failure.Code), v.Err != nil)
	dst = appendText(appendName(dst, "error"), failure.Message, v.Err != nil)
	dst = v.appendOptionalJSON(dst)
	return append(dst, '}')
}

func (v *Verdict) appendOptionalJSON(dst []byte) []byte {
	if len(v.Logprobs) > 0 {
		dst = appendList(appendName(dst, "token_logprobs"), v.Logprobs, appendFloat)
	}
	if len(v.TopLogprobs) > 0 {
		dst = appendList(appendName(dst, "top_logprobs"), v.TopLogprobs, appendAlternatives)
	}
	if v.State != nil {
		dst = append(appendName(dst, "state"), '"')
		dst = base64.StdEncoding.AppendEncode(dst, v.State)
		dst = append(dst, '"')
	}
	if len(v.Ranks) > 0 {
		dst = appendList(appendName(dst, "token_ranks"), v.Ranks, appendInt)
	}
	if len(v.ChosenLogprobs) > 0 {
		dst = appendList(appendName(dst, "chosen_logprobs"), v.ChosenLogprobs, appendAlternatives)
	}
	return dst
}

// appendName starts a member of an object, other than its first.
func appendName(dst []byte, name string) []byte {
	dst = append(dst, `,"`...)
	dst = append(dst, name...)
	return append(dst, `":`...)
}

func (v *Verdict) appendKeyJSON(dst []byte, id IDType) []byte {
	if v.Unkeyed {
		return append(dst, `{"request_id":null,"round":null`...)
	}
	dst = append(dst, `{"request_id":`...)
	if id == TextID {
		dst = appendText(dst, v.Request, true)
	} else if bits, ok := v.idBits(id); !ok {
		dst = append(dst, "null"...)
	} else if id == Int64ID {
		dst = strconv.AppendInt(dst, int64(bits), 10)
	} else {
		dst = strconv.AppendUint(dst, bits, 10)
	}
	return strconv.AppendInt(appendName(dst, "round"), v.Round, 10)
}

func appendList[T any](dst []byte, list []T, element func([]byte, T) []byte) []byte {
	dst = append(dst, '[')
	for i, value := range list {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = element(dst, value)
	}
	return append(dst, ']')
}

func appendAlternatives(dst []byte, alternatives []kernels.TokenLogprob) []byte {
	return appendList(dst, alternatives, func(dst []byte, a kernels.TokenLogprob) []byte {
		dst = appendInt(append(dst, `{"token":`...), a.Token)
		dst = appendFloat(appendName(dst, "logprob"), a.Logprob)
		return append(dst, '}')
	})
}

func appendInt(dst []byte, n int32) []byte { return strconv.AppendInt(dst, int64(n), 10) }

// appendFloat quotes the values that JSON has no number for.
func appendFloat(dst []byte, value float32) []byte {
	switch x := float64(value); {
	case math.IsNaN(x):
		return append(dst, `"NaN"`...)
	case math.IsInf(x, -1):
		return append(dst, `"-Infinity"`...)
	case math.IsInf(x, 1):
		return append(dst, `"Infinity"`...)
	default:
		return strconv.AppendFloat(dst, x, 'g', -1, 32)
	}
}

func appendText(dst []byte, text string, valid bool) []byte {
	if !valid {
		return append(dst, "null"...)
	}
	quoted, _ := json.Marshal(text) // A string always marshals.
	return append(dst, quoted...)
}
