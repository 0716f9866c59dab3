package kernels

import "fmt"

// ErrorCode is the kind of a round's failure, as the error_code column spells it.
type ErrorCode string

// The ways in which a round fails.
const (
	// BadShape means that row counts or widths disagree, or a tree is malformed.
	BadShape ErrorCode = "bad_shape"
	// BadValue means that a setting, a token id, a logit or a probability is out of range.
	BadValue ErrorCode = "bad_value"
	// NoTokenAllowed means that a needed row has no legal token.
	NoTokenAllowed ErrorCode = "no_token_allowed"
	// Incomplete means that the input ended, or a deadline passed, with a part of the round missing.
	Incomplete ErrorCode = "incomplete"
	// OutOfOrder means that the round does not follow the request's last one.
	OutOfOrder ErrorCode = "out_of_order"
	// UnknownRequest means that the round continues a request that was never started, or was freed.
	UnknownRequest ErrorCode = "unknown_request"
	// Finished means that the round continues a request that has ended.
	Finished ErrorCode = "finished"
	// TooLarge means that the round is past a stated limit.
	TooLarge ErrorCode = "too_large"
	// DeviceFailed means that no device could run the round.
	DeviceFailed ErrorCode = "device_failed"
)

// Error is the failure of one round. It leaves other rounds untouched.
type Error struct {
	Code ErrorCode
	// Message names the column, the value and what was expected.
	Message string
}

// Errorf returns an Error with a formatted message.
func Errorf(code ErrorCode, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Error returns the code and the message. It is safe on nil, which a caller gets
// by assigning a successful check's result to a variable of type error.
func (e *Error) Error() string {
	if e == nil {
		return "<nil>"
	}
	return string(e.Code) + ": " + e.Message
}

// AsError returns e as an error that equals nil if e does. Use it on any *Error
// that goes into a variable or a result of type error: return verdict.Err.AsError().
func (e *Error) AsError() error {
	if e == nil {
		return nil
	}
	return e
}

// CheckTokens returns a [BadValue] error for the first of a column's tokens that is outside the vocabulary, or nil.
func CheckTokens(column string, vocab int, tokens ...int32) *Error {
	for _, token := range tokens {
		if token < 0 || int(token) >= vocab {
			return Errorf(BadValue, "%s holds %d, expected a token id from 0 to %d", column, token, vocab-1)
		}
	}
	return nil
}
