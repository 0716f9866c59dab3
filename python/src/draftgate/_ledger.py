"""What a client knows of its requests, and what that means for their next rounds.

A step goes through `plan`, which changes nothing, and is then stored in `unsettled` until its verdicts are in the
caller's hands. Records never change in place, and each round keeps the record that it was planned from. So wherever an
exception lands, `recover` can put every request back to where it was before the step, with a note that the stage may
have run that round all the same. Such a round is *in doubt*.
"""

import re
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from ._settings import FOR_ONE_ROUND, Normalized, oversized
from ._state import next_round_of
from ._step import IdMapCache, Step
from ._verdicts import Failure, Verdicts

# How many finished ids are remembered, so that a step past the end is not taken for a new request.
_MOST_FINISHED = 65_536
# These say that the stage does not hold the request as the client believes, and use up no round number.
_MISPLACED = ("out_of_order", "unknown_request", "finished")


class Given(NamedTuple):
    """What a round changes about its request, other than through its tokens."""

    settings: Normalized
    state: bytes | None
    last: bool


class Request(NamedTuple):
    next_round: int = 0
    # The instance of the stage that holds the request. Any other must be sent `state`.
    holder: str | None = None
    state: bytes | None = None
    # The stage may hold something else under this id, which must be cancelled first.
    cancel_first: bool = False
    # A failed round changes nothing, so its settings wait here for the next.
    unapplied: Normalized = {}  # noqa: RUF012 - it is never changed in place
    # The draft_id_map that the stage has.
    id_map: tuple[int, ...] | None = None
    # What came with round `next_round`, if that is in doubt.
    doubt: Given | None = None


class Round(NamedTuple):
    id: str
    request: Request
    given: Given
    # Set if the client fails the round itself, and does not send it.
    failure: Failure | None = None


def in_doubt(round_: Round) -> Failure:
    return Failure(
        "in_doubt",
        f"round {round_.request.next_round} was interrupted, and this step cannot be shown to repeat it: "
        "cancel the request and start it anew with its settings, or give a state to go on from",
    )


class Ledger:
    def __init__(self, keeps_states: bool) -> None:
        self._keeps_states = keeps_states
        self._requests: dict[str, Request] = {}
        # The number after the last round of each request that ended with a `finish`, the oldest first.
        self._finished: OrderedDict[str, int] = OrderedDict()
        self._id_maps = IdMapCache()
        self.unsettled: Sequence[Round] = ()

    def recover(self) -> None:
        """Undo a step whose verdicts never reached the caller. This too may be interrupted, and run again."""
        for round_ in self.unsettled:
            if round_.failure is None:
                self._requests[round_.id] = round_.request._replace(doubt=round_.given)
        self.unsettled = ()

    def plan(self, step: Step, states: Sequence[bytes | None]) -> list[Round]:
        id_map = self._id_maps.setting(step.draft_id_map)
        rounds = []
        for index, name in enumerate(step.ids):
            given = Given(step.settings[index], states[index], step.last[index])
            uses_map = id_map is not None and step.has_q(index)
            rounds.append(self._plan_round(name, given, id_map if uses_map else None))
        return rounds

    def _plan_round(self, name: str, given: Given, id_map: tuple[int, ...] | None) -> Round:
        request, failure = self._find(name, given)
        settings = given.settings
        if request.unapplied:
            settings = request.unapplied | settings
        if id_map is not None and id_map is not request.id_map:
            settings = settings | {"draft_id_map": id_map}
        if settings is not given.settings:
            given = given._replace(settings=settings)

        if request.doubt is not None and request.state is not None:
            # Sending the state undoes whatever the stage did with the round in doubt.
            request = request._replace(holder=None)
        round_ = Round(name, request, given, failure)
        if failure is not None:
            return round_
        # With other settings it would be a guess which of the two the caller believes to be in force.
        if request.doubt is not None and request.doubt != given:
            return round_._replace(failure=in_doubt(round_))
        message = oversized(settings) if settings else None
        if message is not None:
            return round_._replace(failure=Failure("bad_value", message))
        return round_

    def _find(self, name: str, given: Given) -> tuple[Request, Failure | None]:
        """Return the request that a round belongs to, and why the round cannot run, if it cannot."""
        known = self._requests.get(name)
        if given.state is not None:
            number = next_round_of(given.state)
            if number is None:
                message = "state is damaged, expected the bytes of a verdict's state, whole and unchanged"
                return known or Request(), Failure("bad_value", message)
            # Going back to a round that the stage has answered would look like sending that round again.
            is_next = known is not None and known.next_round == number and known.doubt is None
            return Request(number, state=given.state, cancel_first=not is_next), None
        if known is not None:
            return known, None
        if name in self._finished and given.settings.keys() <= FOR_ONE_ROUND:
            message = "the request has finished, expected no more steps: to start a new one under its id, give settings"
            return Request(self._finished[name]), Failure("finished", message)
        return Request(), None

    def settle(self, rounds: Sequence[Round], verdicts: Verdicts, holder: str) -> None:
        """Move each request on by its verdict, which came from the stage `holder`."""
        for index, round_ in enumerate(rounds):
            code = verdicts.error_code[index]
            state = verdicts.state[index] if self._keeps_states else None
            number = round_.request.next_round + 1
            if code is not None:
                self._settle_failure(round_, verdicts, index, Request(number, holder, state))
            elif round_.given.last:
                self.forget(round_.id)
            elif verdicts.finish[index] is not None:
                self._finish(round_.id, number)
            else:
                id_map = round_.given.settings.get("draft_id_map", round_.request.id_map)
                self._requests[round_.id] = Request(number, holder, state, id_map=id_map)

    def _settle_failure(self, round_: Round, verdicts: Verdicts, index: int, advanced: Request) -> None:
        """`advanced` is the request as it stands if the failed round used up its number."""
        code = verdicts.error_code[index]
        request = round_.request
        if code == "finished":
            self._finish(round_.id, request.next_round)
            return
        if code not in _MISPLACED and verdicts.seed[index] is not None:
            request = advanced._replace(id_map=request.id_map)
        elif request.doubt is not None:
            return
        unapplied = _worth_sending_again(round_.given.settings, Failure(code or "", verdicts.error[index] or ""))
        self._requests[round_.id] = request._replace(unapplied=unapplied)

    def _finish(self, name: str, next_round: int) -> None:
        self._finished[name] = next_round
        self._finished.move_to_end(name)
        self._requests.pop(name, None)
        if len(self._finished) > _MOST_FINISHED:
            self._finished.popitem(last=False)

    def abandon(self, name: str) -> None:
        """Note that a request is over, although the stage may not have heard so."""
        self._requests[name] = Request(cancel_first=True)

    def forget(self, name: str) -> None:
        self._finished.pop(name, None)
        self._requests.pop(name, None)

    def held_ids(self) -> list[str]:
        """Return the ids that a stage may hold for this client. One that was never accepted may be another client's."""
        return [
            name
            for name, request in self._requests.items()
            if request.holder is not None or request.doubt is not None or request.cancel_first
        ]


def _worth_sending_again(settings: Normalized, failure: Failure) -> Normalized:
    """Return a failed round's settings without those that were themselves refused, and would fail every later round."""
    dropped = {"draft_temperature"}  # It describes the rows of the failed round.
    if failure.code in ("bad_value", "too_large"):
        # A message is one or more clauses like "top_p is 2, expected at most 1", each of which begins with its subject.
        for clause in failure.message.split("; "):
            subject = re.split(r",| is | has | holds ", clause)[0]
            dropped.update(re.findall(r"\w+", subject))
    return {name: value for name, value in settings.items() if name not in dropped}
