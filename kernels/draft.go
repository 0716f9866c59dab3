package kernels

// DraftInput asks for the next draft of a request's coming round. Drafting only reads it.
type DraftInput struct {
	// Request supplies the settings, the generator and the history, as it will to the round.
	Request *Request
	// Logits is the drafter's row after the text that the new draft follows. A
	// drafter that has a grammar mask applies it to these logits first.
	Logits Row
	// Earlier holds the round's drafts so far. The new one takes the next index.
	Earlier []int32
	// Parents makes the drafts a tree, as in [Round]. It has an entry for each
	// earlier draft, and a last one for the new draft. Empty means a chain.
	Parents []int32
	// Temperature is the round's [Round.DraftTemperature].
	Temperature *float64
}

// Draft is the outcome of a [DraftInput].
type Draft struct {
	// Token is the new draft. It is [Padding] if there is none to make: the draft
	// before it was padding, or its earlier siblings and the settings leave no token.
	Token int32
	// Err is set if the input was bad. Token is then [Padding].
	Err *Error
}
