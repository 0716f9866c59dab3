"""How many drafts a round gets, and from whom: whatever promises the most tokens a second.

The choice rests on the settled text and earlier rounds alone, before anything is sampled, so it cannot bend the law.
"""

from itertools import accumulate, takewhile
from typing import NamedTuple

from ._arguments import MAX_DRAFTS, DraftLimits
from ._costs import Costs
from ._guesses import ASSISTANT, FORCED, MATCHES, Draft

# The chance that a draft stands if those before it did, until a call has evidence of its own.
_PRIORS = {ASSISTANT: 0.7, FORCED: 0.8, **dict(zip(MATCHES, (0.25, 0.45, 0.65, 0.8), strict=True))}
_PRIOR_DRAFTS = 4
# Evidence fades with each round. So the choice follows the text, and a drafter that was given up is tried again.
_FADE = 0.98
# Drafts must promise this much more than plain decoding, since the promise is only an estimate.
_MARGIN = 1.05
# An output may stop long before its limit. It is expected to go on for as long as it has, or for this many tokens.
_EXPECTED_TOKENS = 64


class Choice(NamedTuple):
    drafts: int
    uses_assistant: bool = False


class Outlook(NamedTuple):
    """What is known before a round."""

    guesses: list[list[Draft]]
    produced: int
    remaining: int
    # These are the most drafts that fit in the output and the models' positions.
    room: int
    assistant_room: int
    # This is how many tokens the assistant must read before its first draft.
    unread: int


class DraftLength:
    def __init__(self, limits: DraftLimits, costs: Costs) -> None:
        self._limits = limits
        self._costs = costs
        self._tried = dict.fromkeys(_PRIORS, 0.0)
        self._kept = dict.fromkeys(_PRIORS, 0.0)

    def record(self, chains: list[list[Draft]], accepted: list[int]) -> None:
        """Learn from a round. The drafts after the first that fell were never judged."""
        for source in _PRIORS:
            self._tried[source] *= _FADE
            self._kept[source] *= _FADE
        # Under one grammar, all the sequences may meet the same drafts at once. That is one piece of evidence.
        outcomes = {(tuple(chain), count) for chain, count in zip(chains, accepted, strict=True)}
        for chain, count in outcomes:
            for index, draft in enumerate(chain[: count + 1]):
                self._tried[draft.source] += 1
                self._kept[draft.source] += index < count

    def _acceptance(self, source: str) -> float:
        return (self._kept[source] + _PRIORS[source] * _PRIOR_DRAFTS) / (self._tried[source] + _PRIOR_DRAFTS)

    def choose(self, outlook: Outlook) -> Choice:
        rows = len(outlook.guesses)
        most_guesses = min(max(map(len, outlook.guesses)), outlook.room, MAX_DRAFTS)
        most_assisted = min(self._limits.assistant_tokens, outlook.room, outlook.assistant_room)
        if self._limits.is_constant:
            return Choice(most_assisted, True) if most_assisted > 0 else Choice(most_guesses)
        # Drafts are judged against a plain round, so that is timed first.
        if max(most_guesses, most_assisted) <= 0 or self._costs.target.lacks_plain_timing(rows):
            return Choice(0)

        best = Choice(0)
        best_seconds = self._costs.verifying(rows, 0) / _MARGIN
        sources = [[draft.source for draft in guesses[:most_guesses]] for guesses in outlook.guesses]
        for drafts, tokens in enumerate(self._expected_tokens(sources, most_guesses), start=1):
            seconds = self._costs.verifying(rows, drafts) / tokens
            if seconds < best_seconds:
                best = Choice(drafts)
                best_seconds = seconds
        for drafts, seconds in enumerate(self._assisted_seconds(outlook, most_assisted), start=1):
            if seconds < best_seconds:
                best = Choice(drafts, True)
                best_seconds = seconds
        return best

    def _assisted_seconds(self, outlook: Outlook, most: int) -> list[float]:
        """Return the seconds a token with 1, 2, ... drafts, of which the assistant makes those that are not forced."""
        if most <= 0:
            return []
        rows = len(outlook.guesses)
        forced = [len(list(takewhile(lambda draft: draft.source == FORCED, own))) for own in outlook.guesses]
        sources = [([FORCED] * count + [ASSISTANT] * most)[:most] for count in forced]
        one_draft = self._costs.drafting(rows)
        # Reading the prompt, or what was written while it rested, must pay back over the tokens still to come.
        catching_up = max(self._costs.drafting(rows, outlook.unread) - one_draft, 0)
        horizon = min(outlook.remaining, max(outlook.produced, _EXPECTED_TOKENS))
        seconds = []
        for drafts, tokens in enumerate(self._expected_tokens(sources, most), start=1):
            round_seconds = self._costs.verifying(rows, drafts) + max(drafts - min(forced), 0) * one_draft
            seconds.append(round_seconds / tokens + catching_up / horizon)
        return seconds

    def _expected_tokens(self, sources: list[list[str]], most: int) -> list[float]:
        """Return the mean tokens that a round gives a sequence, with at most 1, 2, ... of these drafts."""
        acceptance = {source: self._acceptance(source) for source in _PRIORS}
        gains = [0.0] * most
        for chain in sources:
            chance = 1.0
            for depth, source in enumerate(chain):
                chance *= acceptance[source]
                gains[depth] += chance / len(sources)
        return list(accumulate(gains, initial=1.0))[1:]
