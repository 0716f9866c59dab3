"""Drafting and verifying inside the engine's own process. docs/sampler.md is the guide."""

import weakref
from typing import Any, Literal

import numpy as np

from . import _library
from ._library import ABSENT, BY_DRAFT, BY_ROW, BY_SLOT, INT32, INT64, View, checked_integer, raise_failure
from ._places import FLOATS, INTEGERS, MASK_WORDS, Array, Place, open_place
from ._results import Step, fitted, new_step
from ._settings import Settings
from ._start import Generator, make_request

_MAX_CHAIN_DRAFTS = 64
# The room for log-probabilities is a number of alternatives, or -1 for none at all, and a number of chosen ids.
_NO_ROOM = (-1, 0)


class Sampler:
    """Numbered slots, one for each live request, on the device that holds the logits. It gives a stage's tokens.

    On an accelerator, every method but `generator` and `close` only enqueues its work on the current stream.
    A sampler takes one call at a time. `max_drafts` bounds the drafts of a round, and `threads` the CPU's cores.
    """

    def __init__(
        self, slots: int, vocab_size: int, device: Any = "cpu", *, max_drafts: int = 64, threads: int = 0
    ) -> None:
        if slots < 1:
            raise ValueError(f"slots is {slots}, expected 1 or more")
        self._library = _library.load()
        self._place = open_place(device)
        self._handle = _library.open_sampler(self._place.name, threads, slots, vocab_size, max_drafts)
        self._finalizer = weakref.finalize(self, self._library.draftgate_close, self._handle)
        # At exit the device's runtime may have gone first, and the process frees everything anyway.
        self._finalizer.atexit = False
        self._max_drafts = max_drafts
        self._rooms: dict[int, tuple[int, int]] = {}
        self._room = _NO_ROOM

    def start(
        self,
        slot: int,
        settings: Settings | None = None,
        *,
        resumed: bool = False,
        generator: Generator | None = None,
        state: bytes | None = None,
    ) -> None:
        """Start a request in a slot, in place of what it held. Bad settings raise ValueError, and change nothing.

        A request that was preempted comes back with its output so far as `append_tokens`, and one of these:

        - `resumed=True` moves its generator past every draw that it can have used, so nobody has to wait.
        - `generator`, from the method of that name, makes it go on with the very same tokens.

        `state`, from a stage's verdict, holds a whole request, which the settings may then change.
        """
        slot = checked_integer("slot", slot)
        request = make_request(settings, state, generator, resumed)
        self._place.refuse_capture("start")
        room = _library.Room()
        status = self._library.draftgate_start(self._handle, slot, request, room, self._place.stream())
        if status:
            raise_failure(status)
        self._note_room(slot, (room.alternatives, room.chosen))

    def _note_room(self, slot: int, room: tuple[int, int]) -> None:
        if room == self._rooms.get(slot, _NO_ROOM):
            return
        self._rooms[slot] = room
        alternatives, chosen = zip(*self._rooms.values(), strict=True)
        self._room = (max(alternatives), max(chosen))

    def draft(
        self,
        slots: Array,
        draft_logits: Array,
        earlier_drafts: Array = None,
        *,
        num_earlier: Array = None,
        draft_parents: Array = None,
        out: Array = None,
        errors: Array = None,
    ) -> Array:
        """Return the next draft of each of R rounds, or -1 where none can be made. No slot changes.

        - `draft_logits` has the drafter's row for each round. Pass the same rows to `verify`.
        - `earlier_drafts` (R, E) holds each round's drafts so far, and `num_earlier` (R) how many count, if not all.
        - `draft_parents` (R, E + 1) makes trees: each earlier draft's parent, and then the new one's.
        - `out` (R) takes the drafts, and may be a column of the matrix that `earlier_drafts` views.
        - `errors` (R), of int32, takes each round's error code, as in `Step`.
        """
        place = self._place
        held: list[Array] = []
        slot_view = place.vector("slots", slots, held)
        if isinstance(earlier_drafts, list | tuple) and not earlier_drafts:
            earlier_drafts = None
        if out is None:
            out, address = place.allocate(slot_view[1], draft_logits)
            out_view = (address, slot_view[1], 1, 1, INT32)
        else:
            out_view = place.written("out", out, INTEGERS, True)
        call = _library.DRAFT_CALL.pack(
            *slot_view,
            *place.matrix("draft_logits", draft_logits, FLOATS, held),
            *place.matrix("earlier_drafts", earlier_drafts, INTEGERS, held),
            *place.vector("num_earlier", num_earlier, held),
            *place.matrix("draft_parents", draft_parents, INTEGERS, held),
            *out_view,
            *place.written("errors", errors, INTEGERS, True),
        )
        status = self._library.draftgate_draft(self._handle, call, place.stream())
        if status:
            raise_failure(status)
        return out

    def verify(
        self,
        slots: Array,
        draft_token_ids: Array,
        num_draft_tokens: Array,
        logits: Array,
        *,
        draft_logits: Array = None,
        draft_probs: Array = None,
        mask: Array = None,
        draft_parents: Array = None,
        cu_num_logits: Array = None,
        by_slot: bool = False,
        has_q: Array = True,
        commit: Array = True,
        out: Step | None = None,
    ) -> Step:
        """Verify the next round of each slot, and commit its tokens. A bad round fails alone, in `Step.errors`.

        With R rounds and T drafts in all:

        - `logits` has T + R rows: for each round, one before each draft and one after the last.
        - `draft_token_ids` has T entries, or as in vLLM T + R, of which each round's first is not read.
        - `num_draft_tokens` (R) says how many drafts each round has. It may be one number for all, or None if they
          have equally many. Or else `cu_num_logits` (R + 1) gives each round's first row, and the end of the last.
        - `draft_logits` or `draft_probs` is what the drafts were sampled from: T or T + R rows, or with `by_slot`
          (slots, K, width). `has_q` (R) is false for a round whose drafts were not sampled.
        - `mask` has a row of XGrammar's int32 bits for each row of `logits`.
        - `draft_parents`, laid out as the drafts are, makes trees: each draft's parent within its round, or -1.
        - `commit` (R) is false for a round whose result is thrown away, and must not change its slot.
        - `out` takes the results. It may have room for more rounds.

        A slot of -1 pads the batch, and a draft of -1 was not made.
        """
        place = self._place
        held: list[Array] = []
        slot_view = place.vector("slots", slots, held)
        logit_view = place.matrix("logits", logits, FLOATS, held)
        rounds = slot_view[1]
        rows = logit_view[1]
        draft_view = place.vector("draft_token_ids", draft_token_ids, held)
        counts, starts, most_drafts, uneven = _view_counts(place, num_draft_tokens, cu_num_logits, rounds, rows, held)
        if uneven:
            _refuse_padded("draft_token_ids", draft_token_ids, 2, rounds)
            if not by_slot:
                _refuse_padded("draft_logits", draft_logits, 3, rounds)
                _refuse_padded("draft_probs", draft_probs, 3, rounds)
        q_view, q_layout, rows_per_slot = _view_q(place, draft_logits, draft_probs, by_slot, rounds, rows, held)
        inputs = _library.VERIFY_INPUTS.pack(
            *slot_view,
            *counts,
            *starts,
            *draft_view,
            *place.vector("draft_parents", draft_parents, held),
            *logit_view,
            *place.matrix("mask", mask, MASK_WORDS, held),
            *q_view,
            *place.flags("has_q", has_q, rounds, held),
            *place.flags("commit", commit, rounds, held),
            _layout_of("draft_token_ids", draft_view[1], rounds, rows),
            q_layout,
            rows_per_slot,
            draft_probs is not None,
        )
        if out is None:
            limit = self._max_drafts if draft_parents is not None else min(self._max_drafts, _MAX_CHAIN_DRAFTS)
            step = new_step(place, logits, rounds, min(most_drafts, limit) + 1, self._room)
        else:
            step = fitted(out, place, rounds)
            if out._lacks_logprobs and self._room != _NO_ROOM:
                raise ValueError(
                    "a slot asks for log-probabilities and out has no room for them, expected one that has room, "
                    "or that skips them: outputs(..., logprobs=None) or Step(..., skip_logprobs=True)"
                )
        status = self._library.draftgate_verify(self._handle, inputs + step._packed, place.stream())
        if status:
            raise_failure(status)
        return step

    def outputs(
        self,
        rounds: int,
        drafts: int,
        *,
        logprobs: int | Literal["started"] | None = "started",
        chosen: int = 0,
        token_type: Literal["int32", "int64"] = "int32",
        like: Array = None,
    ) -> Step:
        """Return results for `verify` to write to, as its `out`, with room for so many rounds of so many drafts.

        `logprobs` is the most alternatives that a request asks for, and `chosen` the most `logprob_token_ids`.
        By default there is room for what the slots that have been started ask for. With `logprobs=None` and nothing
        chosen, a step computes no log-probabilities, whatever its slots ask for.
        On the CPU the results are NumPy's unless `like` is a tensor.
        """
        if min(rounds, drafts, chosen) < 0 or token_type not in ("int32", "int64"):
            raise ValueError("a size is below 0 or token_type is unknown, expected counts, and int32 or int64")
        room = self._room_for(logprobs, chosen)
        step = new_step(self._place, like, rounds, drafts + 1, room, INT64 if token_type == "int64" else INT32)
        if logprobs is None:
            step._lacks_logprobs = False
        return step

    def _room_for(self, logprobs: int | Literal["started"] | None, chosen: int) -> tuple[int, int]:
        if logprobs == "started":
            alternatives = self._room[0]
            chosen = max(chosen, self._room[1])
        elif logprobs is None:
            alternatives = -1
        elif logprobs < 0:
            raise ValueError(f"logprobs is {logprobs}, expected a count, or None")
        else:
            alternatives = logprobs
        # Chosen ids come only beside the tokens' own log-probabilities.
        return (max(alternatives, 0), chosen) if chosen else (alternatives, 0)

    def generator(self, slot: int) -> Generator:
        """Wait for the stream, and return where a slot's draws stand, for `start`."""
        slot = checked_integer("slot", slot)
        self._place.refuse_capture("generator")
        fields = _library.GeneratorFields()
        status = self._library.draftgate_get_generator(self._handle, slot, fields, self._place.stream())
        if status:
            raise_failure(status)
        return Generator(fields.seed, fields.draft_rounds, fields.plain_rounds)

    def close(self) -> None:
        """Wait for the work that was enqueued, and free the slots. Closing twice does nothing."""
        if not self._finalizer.alive:
            return
        status = self._library.draftgate_close(self._handle)
        if status != _library.MISUSE:
            self._finalizer.detach()
        if status:
            raise_failure(status)

    def __enter__(self) -> "Sampler":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _view_counts(
    place: Place, num_draft_tokens: Array, cu_num_logits: Array, rounds: int, rows: int, held: list[Array]
) -> tuple[View, View, int, bool]:
    """Return the views of the counts of drafts and of the rows' starts, and two things that follow from them.

    These are the most drafts that a round can have, and whether the rounds are known to differ in that.
    """
    if cu_num_logits is not None:
        if num_draft_tokens is not None:
            raise ValueError("both num_draft_tokens and cu_num_logits are given, expected one of them")
        view = place.vector("cu_num_logits", cu_num_logits, held)
        starts = place.on_host(cu_num_logits)
        if starts is None:
            return ABSENT, view, max(rows - rounds, 0), False
        most = int(np.diff(starts.ravel()).max(initial=1)) - 1
        return ABSENT, view, most, rounds * (most + 1) != rows
    if num_draft_tokens is None or isinstance(num_draft_tokens, int | np.integer):
        count = max(rows // max(rounds, 1) - 1, 0) if num_draft_tokens is None else int(num_draft_tokens)
        if count < 0 or rounds * (count + 1) != rows:
            raise ValueError(
                f"logits has {rows} rows, expected one more than the drafts of each of the {rounds} rounds"
            )
        return place.same_count(count, rounds), ABSENT, count, False
    view = place.vector("num_draft_tokens", num_draft_tokens, held)
    counts = place.on_host(num_draft_tokens)
    if counts is None:
        return view, ABSENT, max(rows - rounds, 0), False
    # Counts on the host can be added up without waiting. A wrong sum would pair drafts with the rows of others.
    listed = [max(count, 0) for count in counts.ravel().tolist()]
    if sum(listed) + len(listed) != rows:
        raise ValueError(
            f"logits has {rows} rows, expected {sum(listed) + len(listed)}: one more than each round's drafts"
        )
    return view, ABSENT, max(listed, default=0), len(set(listed)) > 1


def _refuse_padded(name: str, array: Array, dimensions: int, rounds: int) -> None:
    """Refuse an array with equally many entries for each round. By its size alone it may pass for T + R packed ones."""
    shape = () if array is None else _shape_of(array)
    if len(shape) == dimensions and shape[0] == rounds and shape[1] > 1:
        raise ValueError(
            f"{name} has {shape[1]} entries for each round, and the rounds' counts of drafts differ: "
            "expected the entries packed round after round, or equal counts and drafts of -1 as padding"
        )


def _shape_of(array: Array) -> tuple[int, ...]:
    return tuple(array.shape) if hasattr(array, "shape") else np.shape(array)


def _view_q(
    place: Place, logits: Array, probs: Array, by_slot: bool, rounds: int, rows: int, held: list[Array]
) -> tuple[View, int, int]:
    """Return the view of the draft rows, their layout, and how many each slot has."""
    if probs is None:
        name, q = "draft_logits", logits
    elif logits is None:
        name, q = "draft_probs", probs
    else:
        raise ValueError("both draft_logits and draft_probs are given, expected at most one of them")
    if q is None:
        return ABSENT, BY_DRAFT, 0
    view = place.matrix(name, q, FLOATS, held)
    if not by_slot:
        return view, _layout_of(name, view[1], rounds, rows), 0
    shape = _shape_of(q)
    if len(shape) != 3:
        raise ValueError(f"{name} has the shape {shape}, expected (slots, drafts, width) for by_slot")
    return view, BY_SLOT, shape[1]


def _layout_of(name: str, entries: int, rounds: int, rows: int) -> int:
    if entries == rows - rounds:
        return BY_DRAFT
    if entries == rows:
        return BY_ROW
    raise ValueError(
        f"{name} has {entries} entries, expected one for each of the {rows} rows of logits, "
        f"or one fewer for each of the {rounds} rounds"
    )
