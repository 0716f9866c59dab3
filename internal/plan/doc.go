// Package plan is the one place where settings become a device's numbers, and
// where a device's answer becomes a verdict.
//
//	kernels.Request ─▶ Settings.Compile ─▶ numbers, sorted lists, and the Features that they need
//	kernels.Round   ─▶ Round.Open       ─▶ the same, with checked shapes, the tree of drafts and the Method
//	                                          │
//	               a device that has all those features runs it whole; else package rules does
//	                                          │
//	kernels.Verdict ◀─ Round.Conclude   ◀─ the last row kept, and the token after it
//
// Open has two halves, Begin and Complete, so that a device can start on a round between them.
//
// A device declares the features that it has, and never lists what it lacks. So
// it cannot ignore a setting that was added after it was written. A field of
// kernels.Settings that this package has not been taught is refused by name.
package plan
