"""The client that an engine calls once a step."""

import math
import os
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ._flight import LOST, Access
from ._guard import Guard
from ._ledger import Ledger
from ._matrix import Array
from ._process import LocalStage
from ._route import Route
from ._sender import send_step
from ._settings import SettingsArgument
from ._shared import Block, SharedBlock
from ._step import Flags, RequestId, Step, each_flag, id_text, make_step
from ._transport import Transport
from ._verdicts import RoundError, Verdicts

_RETRY_SECONDS = 0.2
_DEFAULT_PATIENCE_SECONDS = 30


class Client:
    """A connection to a stage, from `connect` or `start`. It counts each request's rounds.

    It serves one thread at a time, in the process that made it.
    """

    def __init__(self, route: Route, resume: bool, patience: float, stage: LocalStage | None = None) -> None:
        self._route = route
        self._resume = resume
        self._patience = patience
        self._stage = stage
        self._guard = Guard("client")
        self._ledger = Ledger(keeps_states=resume)
        # The shared memory that `empty` has given out.
        self._blocks: list[Block] = []
        self._transport: Transport | None = None
        # False from when a call takes the connection until it is done with it. One that was abandoned half way may
        # owe an answer or have lost track of a region, so it is never used again.
        self._transport_is_usable = False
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
        has_q: Flags = True,
        mask: Array | None = None,
        draft_parents: Array | None = None,
        logit_ids: Array | None = None,
        draft_ids: Array | None = None,
        settings: SettingsArgument = None,
        last: Flags = False,
        state: Sequence[bytes | None] | None = None,
        return_state: Flags = False,
        check: bool = True,
    ) -> Verdicts:
        """Verify the next round of each request, given as NumPy arrays or torch tensors.

        With T drafts in all, and R requests:

        - `draft_token_ids` has T entries, request after request, and `num_draft_tokens` says how many each has.
        - `logits` has T + R rows: for each request, one before each draft and one after the last.
        - `draft_probs` or `draft_logits` is what the drafts were sampled from: T rows or, for trees, T + R.
        - `has_q` is false for a request whose drafts were not sampled. Its rows of those are not read.
        - `mask` has a row of XGrammar's int32 bits for each row of `logits`.
        - `draft_parents` makes trees: each draft's parent within its request, or -1.
        - `logit_ids` and `draft_ids` make rows sparse, and have the shape of their values.
          A `draft_ids` of one dimension is shared by all the rows, as the setting `draft_id_map` is.
        - `settings` is one mapping for all the requests, or one for each.
        - `state` has, for each request, None or a state to go on from. `return_state` puts one in its verdict.

        A failed round raises RoundError, which holds every verdict, unless `check` is false. After any other
        exception the step's rounds may be in doubt: the next step gets its own tokens, or fails as `in_doubt`.
        """
        step = make_step(
            request_ids,
            draft_token_ids,
            num_draft_tokens,
            logits,
            draft_probs=draft_probs,
            draft_logits=draft_logits,
            has_q=has_q,
            mask=mask,
            draft_parents=draft_parents,
            logit_ids=logit_ids,
            draft_ids=draft_ids,
            settings=settings,
            last=last,
        )
        states = _each_state(state, len(step.ids))
        wants_state = each_flag("return_state", self._resume or return_state, len(step.ids))
        try:
            self._guard.enter()
            verdicts = self._run(step, states, wants_state)
            error = RoundError(verdicts) if check and any(verdicts.error_code) else None
        except BaseException:
            self._guard.leave()
            raise
        # The step counts as delivered only if the caller gets it. Python runs signal handlers at calls and loops,
        # and debuggers stop between lines, so each way out is a single line that has neither.
        # fmt: off
        if error is not None:
            self._ledger.unsettled = (); self._guard.turn = {}; raise error  # noqa: E702
        self._ledger.unsettled = (); self._guard.turn = {}; return verdicts  # noqa: E702
        # fmt: on

    def _run(self, step: Step, states: Sequence[bytes | None], return_state: Sequence[bool]) -> Verdicts:
        self._ledger.recover()
        rounds = self._ledger.plan(step, states)
        deadline = math.inf
        while True:
            try:
                transport = self._take_transport()
                self._ledger.unsettled = rounds
                verdicts = send_step(transport, step, rounds, return_state)
                break
            except LOST:
                deadline = min(deadline, time.monotonic() + self._patience)
                if not self._resume or time.monotonic() >= deadline:
                    raise
            time.sleep(_RETRY_SECONDS)
            if self._stage is not None:
                self._stage.revive()
        self._transport_is_usable = True
        self._ledger.settle(rounds, verdicts, transport.link.stage.instance)
        return verdicts

    def cancel(self, request_id: RequestId) -> bool:
        """Free a request, so that its id can start again. Return whether the stage had it."""
        name = id_text(request_id)
        with self._guard:
            self._ledger.recover()
            self._ledger.abandon(name)
            was_held = self._take_transport().link.cancel(name)
            self._transport_is_usable = True
            self._ledger.forget(name)
        return was_held

    def empty(self, shape: Sequence[int], dtype: Any = np.float32) -> Array:
        """Return an array in shared memory, which a stage on this machine reads in place.

        It is a torch tensor if `dtype` is torch's, and otherwise a NumPy array.
        """
        is_torch = type(dtype).__module__ == "torch"
        item_bytes = dtype.itemsize if is_torch else np.dtype(dtype).itemsize
        size = math.prod(shape) * item_bytes
        shared = SharedBlock(size)
        with self._guard:
            self._blocks.append(shared.block)
        if not is_torch:
            return shared.bytes[:size].view(dtype).reshape(shape)
        import torch

        return torch.from_numpy(shared.bytes[:size]).view(dtype).reshape(tuple(shape))

    @property
    def address(self) -> str:
        """The Flight URI of the stage that the rounds go to."""
        return self._connect()

    def _connect(self) -> str:
        with self._guard:
            uri = self._take_transport().link.uri
            self._transport_is_usable = True
        return uri

    def _take_transport(self) -> Transport:
        """Return a connection in good order. The caller sets `_transport_is_usable` again once it is done with it."""
        if self._closed:
            raise ValueError("the client is closed")
        if self._transport is not None and self._transport_is_usable:
            self._transport_is_usable = False
            return self._transport
        if self._transport is not None:
            self._transport.close()
        self._transport = Transport(self._route.connect(), self._blocks)
        return self._transport

    def close(self) -> None:
        """Free this client's requests and session, and stop a stage that `start` began.

        In a forked child it does nothing, because all of those are the parent's.
        """
        if self._guard.is_inherited:
            return
        with self._guard:
            if self._stage is None and not self._closed:
                with suppress(*LOST):  # A stage that has gone holds nothing.
                    self._free_requests()
            self._closed = True
            try:
                if self._transport is not None:
                    self._transport.close()
            finally:
                if self._stage is not None:
                    self._stage.close()
            self._transport = None

    def _free_requests(self) -> None:
        if self._transport is None or self._transport.link.is_lost:
            return
        self._ledger.recover()
        link = self._take_transport().link
        for name in self._ledger.held_ids():
            link.cancel(name)
        if self._route.is_fleet:
            link.action("close_session", session=self._route.session)


def _each_state(states: Sequence[bytes | None] | None, requests: int) -> list[bytes | None]:
    if states is None:
        return [None] * requests
    if isinstance(states, bytes) or len(states) != requests:
        raise ValueError(f"state is not a list of {requests} entries, expected bytes or None for each request")
    return [None if state is None else memoryview(state).tobytes() for state in states]


def connect(
    address: str | Sequence[str] = "127.0.0.1:8815",
    *,
    token: str | None = None,
    tls_root_certs: bytes | None = None,
    session: str | None = None,
    resume: bool | None = None,
    patience: float = _DEFAULT_PATIENCE_SECONDS,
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
    Unless a device is named, the stage opens one CUDA card at most: torch's current one, or else the first.
    """
    options = []
    if device:
        options.append(f"--device={device}")
    if record:
        options.append(f"--record={os.fspath(record)}")
    stage = LocalStage(binary, [*options, *flags])
    return Client(Route(stage.address, "", Access()), resume, _DEFAULT_PATIENCE_SECONDS, stage)
