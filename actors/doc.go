// Package actors carries rounds from the streams of a stage to their verdicts.
// Embedders use it through package pipeline, and docs/requests.md says what
// they can rely on. This comment is for those who change the package.
//
// # The way of a round
//
//		Session.Put ─▶ room ─▶ joiner ─▶ request actor ─▶ device queue ─▶ device actor
//		                                       ▲ │                             │
//		                                       └─│─────────── verdict ─────────┘
//		Session.Next ◀─ room ◀─ (recorder) ◀─────┘
//
//	 1. The session's room admits a batch once its stream's byte budget allows.
//	    This is the only place where a producer waits.
//	 2. The session's joiner gives each round its rows of targets and masks, if
//	    those come in streams of their own.
//	 3. Each round goes to the actor of its request id at once, joined or not,
//	    because that fixes its place in the request's order. The actor takes one
//	    round at a time, and decides whether it is the next one, a repeat of the
//	    latest one, or neither.
//	 4. The round waits in the queue of a device. The device's actor verifies
//	    whatever is waiting in one launch, and hands the rounds back.
//	 5. The request actor accepts the verdict, and goes on to its next round.
//	 6. When all the rounds of a batch have verdicts, the batch is released, and
//	    the room keeps its answer until Next takes it.
//
// # Who owns a round
//
// A round is one value from Put to Next. It points into the batch for its rows,
// and the device writes its tokens where the caller will read them.
//
//   - Until joined is set, the joiner owns the fields that name its parts.
//   - The request actor owns the rest, except in the phase running. The round
//     then belongs to a device queue, and to whoever launches from that queue.
//   - From the phase answered on, it belongs to the recorder, if there is one,
//     and then to its batch.
//
// A launch that hangs may read its rounds and write their verdicts at any later
// time. So its batches stay unreleased until it returns, and the rounds go on
// with copies of their requests and with new verdicts.
//
// # Why not a goroutine for each actor
//
// Verifying a small round takes a few microseconds, which is about what waking
// one goroutine costs. The plain design wakes four for each round, and launches
// the first round of a batch before the second has arrived. So:
//
//   - A request actor has no goroutine. It runs on that of whoever sends to it,
//     and it never blocks.
//   - The messages that one event causes, such as the rows of a batch, form a
//     delivery. The actors leave their results in it, and the sender passes those
//     on together once all are handled. Rounds that became ready together
//     therefore share a launch, with no timer.
//   - A device actor has one long-lived goroutine. A caller who would only wait
//     for its verdicts may run one launch on an idle CPU itself: see
//     deviceQueue.launchOnCaller.
//
// # Panics
//
// An actor that panics is restarted with its state and its message, and handles
// that message again from the top. So every method of requestActor, progress
// and deviceActor must be safe to abandon between any two statements, and to run
// again. Each step works out its result first and changes the round's phase last.
// Whatever cannot be repeated, such as adding to a counter, is one call to one of
// the shared types below, which remembers that it has been done. The tests
// compile a panic in before every statement of those methods.
//
// # Locks
//
// Six types have a lock, which guards that type's own fields: System, directory,
// deviceQueue, delivery, room and joiner. Their order is as simple as can be: no
// lock is held while another is taken, a message is sent, a device is run or the
// embedder is called back. The actors' own state needs no lock.
package actors
