// Package analysis answers two questions from a recording: [Audit] whether an engine emitted what the
// target model would have, and [Report] which draft length, rule and way of drafting to run. Both
// stream, and give equal results for equal recordings. docs/audit.md explains the statistics.
//
// An audit takes these steps:
//
//	scan.go, requests.go   follow each request's text, and hand the rounds to threads
//	probe.go               opens a round, and cuts each row to its head: the best tokens and the mass of the others
//	law.go                 applies the filters to a head, as bounds that hold for every honest engine
//	judge.go               finds the hard faults, and makes an observation of each sampled token
//	scores.go, bets.go     score each observation against its law, and bet on the scores
//	causes.go, suspects.go explain a failed audit, by trying it again as other engines
//	coverage.go            says what the recording could have revealed, and what not
package analysis
