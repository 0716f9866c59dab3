// Package arrowio is the stage's border with Apache Arrow. A [Reader] or a
// [MessageReader] turns bytes into records without copying them, a [Decoder]
// turns a record into one [Entry] for each round, and [EncodeVerdicts] turns
// verdicts into a record, which a [FileWriter] can save.
//
// Input is never trusted. A damaged file or record is an error of the call that
// reads it; a fault in one row is that row's [Entry.Err] and touches no other.
// A list is measured against its limit before it is copied or decompressed.
// docs/formats.md describes every column.
package arrowio
