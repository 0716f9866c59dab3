"""The client that an engine calls once a step."""

import math
import os
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ._answer import Answer
from ._link import Access, Link
from ._matrix import Array, listed
from ._process import LocalStage
from ._repeat import Repeat
from ._route import LOST, Route
from ._settings import SettingsArgument
from ._shared import SharedBlock
from ._step import RequestId, Step, flat, make_step, spelled
from ._transport import Block, Transport, describe
from ._verdicts import RoundError, Verdicts

_RETRY_SECONDS = 0.2
# These say that the stage does not hold the request as the client believes, and use up no round number.
_UNPLACED = ("out_of_order", "unknown_request", "finished")


def _all_go_on(answer: Answer) -> bool:
    return not answer.has_any("error_code") and not answer.has_any("finish")


class Client:
    """A connection to a stage, from `connect` or `start`. It counts each request's rounds. It is for one thread."""

    def __init__(self, route: Route, resume: bool, patience: float, stage: LocalStage | None = None) -> None:
        self._route, self._resume, self._patience, self._stage = route, resume, patience, stage
        self._connection: tuple[Link, Transport] | None = None
        self._blocks: list[Block] = []
        # Each request's next round, but for the steps that `_repeat` has counted.
        self._rounds: dict[str, int] = {}
        self._states: dict[str, bytes] = {}
        # The requests that the present stage may never have heard of.
        self._moved: set[str] = set()
        self._shape: list[Any] | None = None
        self._repeat: Repeat | None = None
        self._closed = False

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def verify(
        self,
        request_ids: Sequence[RequestId],
        draft_token_ids: Array,
        num_draft_tokens: Array,
        logits: Array,
        *,
        draft_probs: Array | None = None,
        draft_logits: Array | None = None,
        mask: Array | None = None,
        draft_parents: Array | None = None,
        logit_ids: Array | None = None,
        draft_ids: Array | None = None,
        settings: SettingsArgument = None,
        last: bool | Sequence[bool] = False,
        check: bool = True,
    ) -> Verdicts:
        """Verify the next round of each request, given as NumPy arrays or torch tensors in vLLM's flat layout.

        With T drafts in all, and R requests:

        - `draft_token_ids` has T entries, request after request, and `num_draft_tokens` says how many each has.
        - `logits` has T + R rows: for each request, one before each draft and one after the last.
        - `draft_probs` or `draft_logits` is what the drafts were sampled from: T rows or, for trees, T + R.
        - `mask` has a row of XGrammar's int32 bits for each row of `logits`.
        - `draft_parents` makes trees: each draft's parent within its request, or -1.
        - `logit_ids` and `draft_ids` make rows sparse, and have the shape of their values.
        - `settings` is one mapping for all the requests, or one for each.

        A failed round raises RoundError, which holds every verdict, unless `check` is false.
        """
        matrices = {"logits": logits, "draft_probs": draft_probs, "draft_logits": draft_logits, "mask": mask}
        plain = last is False and draft_parents is None and logit_ids is None and draft_ids is None
        shape = [listed(request_ids), listed(num_draft_tokens)] if plain else None
        alike, self._shape = shape is not None and shape == self._shape, shape
        if alike and self._repeat is not None:
            verdicts = self._send_again(self._repeat, settings, draft_token_ids, matrices, check)
            if verdicts is not None:
                return verdicts
        self._end_repeat()
        ids = {"logit_ids": logit_ids, "draft_ids": draft_ids}
        step = make_step(request_ids, draft_token_ids, num_draft_tokens, matrices, ids, draft_parents, settings, last)
        answer = self._deliver(step)
        # A message is kept only once its shape has come twice, so that steps which all differ pay nothing for it.
        sent = self._connect()[0].latest
        if alike and sent and self._moved.isdisjoint(step.ids) and _all_go_on(answer):
            batch, stream = sent
            if step.rows.keys().isdisjoint(batch.schema.names):  # No rows went inline.
                self._repeat = Repeat(step, settings, batch, stream)
        return self._conclude(step.ids, answer, step.last, check)

    def _send_again(
        self, repeat: Repeat, settings: SettingsArgument, drafts: Array, matrices: dict[str, Array | None], check: bool
    ) -> Verdicts | None:
        try:
            answer = repeat.send(settings, drafts, matrices, self._connect()[1])
        except BaseException as error:
            self._end_repeat()
            if isinstance(error, LOST):
                return None
            raise
        if answer is None:
            return None
        if not _all_go_on(answer):
            self._end_repeat()
            return self._conclude(repeat.ids, answer, (), check)
        repeat.steps += 1
        verdicts = Verdicts(answer)
        if self._resume:
            self._states.update(zip(repeat.ids, answer.batch()["state"].to_pylist(), strict=True))
        return verdicts

    def _end_repeat(self) -> None:
        repeat, self._repeat = self._repeat, None
        if repeat is not None:
            for name in repeat.ids:
                self._rounds[name] += repeat.steps

    def _deliver(self, step: Step) -> Answer:
        deadline = math.inf
        while True:
            try:
                return self._send(step)
            except LOST:
                self._disconnect()
                deadline = min(deadline, time.monotonic() + self._patience)
                if not self._resume or time.monotonic() >= deadline:
                    raise
            self._moved = set(self._states)
            time.sleep(_RETRY_SECONDS)
            if self._stage is not None:
                self._stage.revive()

    def _send(self, step: Step) -> Answer:
        link, transport = self._connect()
        rows, kinds = transport.columns(step.rows)
        rounds = np.array([self._rounds.get(name, 0) for name in step.ids], np.int64)
        columns = {**step.columns, **rows, "round": flat(rounds, pa.int64())}
        if self._resume:
            columns["return_state"] = flat(np.ones(len(rounds), np.int8), pa.int8())
            if not self._moved.isdisjoint(step.ids):
                states = [self._states[name] if name in self._moved else None for name in step.ids]
                columns["state"] = pa.array(states, pa.binary())
        return link.exchange(columns, kinds)

    def _conclude(self, ids: tuple[str, ...], answer: Answer, last: Sequence[bool], check: bool) -> Verdicts:
        verdicts, rounds = Verdicts(answer), self._rounds
        if self._resume or any(last) or not _all_go_on(answer):
            self._advance_each(ids, verdicts, last)
        else:
            for name in ids:
                rounds[name] = rounds.get(name, 0) + 1
        if check and answer.has_any("error_code"):
            raise RoundError(verdicts)
        return verdicts

    def _advance_each(self, ids: tuple[str, ...], verdicts: Verdicts, last: Sequence[bool]) -> None:
        rounds = self._rounds
        for i, name in enumerate(ids):
            code = verdicts.error_code[i]
            if code in _UNPLACED or verdicts.seed[i] is None:
                continue
            rounds[name] = rounds.get(name, 0) + 1
            self._moved.discard(name)
            if code is None and ((last and last[i]) or verdicts.finish[i] is not None):
                self._forget(name)
            elif (state := verdicts.state[i]) is not None:
                self._states[name] = state

    def _forget(self, name: str) -> None:
        self._rounds.pop(name, None)
        self._states.pop(name, None)
        self._moved.discard(name)

    def cancel(self, request_id: RequestId) -> bool:
        """Free a request, so that its id can start again. Return whether the stage had it."""
        self._end_repeat()
        self._forget(spelled(request_id))
        return bool(self._connect()[0].action("cancel", request_id=spelled(request_id))["cancelled"])

    def empty(self, shape: Sequence[int], dtype: Any = np.float32) -> Array:
        """Return an array in shared memory, which a stage on this machine reads in place.

        It is a torch tensor if `dtype` is torch's, and otherwise a NumPy array.
        """
        is_torch = type(dtype).__module__ == "torch"
        size = math.prod(shape) * (dtype.itemsize if is_torch else np.dtype(dtype).itemsize)
        block = SharedBlock(size)
        self._blocks.append(describe(block))
        if not is_torch:
            return block.bytes[:size].view(dtype).reshape(shape)
        import torch

        return torch.from_numpy(block.bytes[:size]).view(dtype).reshape(tuple(shape))

    @property
    def address(self) -> str:
        """The Flight URI of the stage that the rounds go to."""
        return self._connect()[0].uri

    def _connect(self) -> tuple[Link, Transport]:
        if self._closed:
            raise ValueError("the client is closed")
        if self._connection is None:
            link = self._route.connect()
            try:
                self._connection = link, Transport(link, self._blocks)
            except BaseException:
                link.close()
                raise
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            link, self._connection = self._connection[0], None
            link.close()

    def close(self) -> None:
        """Free this client's requests and session, and stop a stage that `start` began."""
        if self._closed:
            return
        if self._connection is not None and self._stage is None:
            with suppress(*LOST):  # A stage that has gone holds nothing.
                for name in list(self._rounds):
                    self.cancel(name)
                if self._route.is_fleet:
                    self._connection[0].action("close_session", session=self._route.session)
        self._closed, self._repeat = True, None
        self._disconnect()
        if self._stage is not None:
            self._stage.close()


def connect(
    address: str | Sequence[str] = "127.0.0.1:8815",
    *,
    token: str | None = None,
    tls_root_certs: bytes | None = None,
    session: str | None = None,
    resume: bool | None = None,
    patience: float = 30,
) -> Client:
    """Connect to HOST:PORT, unix:PATH or a Flight URI, or to a fleet through a list of some of its nodes.

    With `resume`, the default for a fleet, the client keeps each request's state. When its stage is lost, it tries
    for `patience` seconds to reach it or the session's next node, and goes on there with the same tokens.
    """
    route = Route(address, session or uuid.uuid4().hex, Access(token, tls_root_certs))
    client = Client(route, route.is_fleet if resume is None else resume, patience)
    client._connect()
    return client


def start(
    *,
    device: str | None = None,
    record: str | os.PathLike[str] | None = None,
    flags: Sequence[str] = (),
    binary: str | os.PathLike[str] | None = None,
    resume: bool = False,
) -> Client:
    """Start a stage of this process's own, and connect to it. With `resume` it is started again if it dies.

    The program is `binary`, or $DRAFTGATE_BINARY, or `pipeline` on the PATH. `flags` go to `pipeline serve`.
    """
    options = {"--device": device, "--record": record}
    stage = LocalStage(binary, [*(f"{flag}={os.fspath(value)}" for flag, value in options.items() if value), *flags])
    return Client(Route(stage.address, "", Access()), resume, 30, stage)
