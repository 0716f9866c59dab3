"""A speculative decode on a Sampler, with each of the ways of drafting that the comparisons use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import draftgate

# Gives the logits after a text and after each draft of a tree.
Rows = Callable[[Sequence[int], Sequence[int], Sequence[int]], NDArray[np.float32]]

# A tree of 16 nodes and depth 4, level by level.
TREE = (-1, -1, -1, -1, 0, 0, 0, 1, 1, 2, 3, 4, 4, 5, 7, 11)
SEEDS_A_ROW = 64
_LONGEST_NGRAM = 3


def chain(drafts: int) -> tuple[int, ...]:
    return tuple(range(-1, drafts - 1))


@dataclass(frozen=True)
class Drafting:
    """The shape of each round, and where its drafts come from."""

    parents: tuple[int, ...] = ()
    source: Literal["model", "n-grams"] = "model"


def seeded_slots(slots: int, vocab: int, settings: Any, first_seed: int) -> draftgate.Sampler:
    sampler = draftgate.Sampler(slots, vocab, threads=1)
    for slot in range(slots):
        sampler.start(slot, settings | {"seed": first_seed + slot})
    return sampler


def first_tokens(logits: NDArray[np.float32], rule: str, first_seed: int) -> NDArray[np.int32]:
    """Return the token that each of many seeds draws from one row."""
    with seeded_slots(SEEDS_A_ROW, len(logits), {"rule": rule}, first_seed) as sampler:
        step = sampler.verify(np.arange(SEEDS_A_ROW), [], 0, np.tile(logits, (SEEDS_A_ROW, 1)))
        return np.array(step.tolist())[:, 0]


class SideBySide:
    """The next rounds of several slots, which follow one text and have one shape. A model scores them as one tree."""

    def __init__(self, sampler: draftgate.Sampler, slots: int, text: Sequence[int], parents: Sequence[int]) -> None:
        self._sampler = sampler
        self._slots = np.arange(slots)
        self._text = text
        self._parents = np.tile(np.array(parents, dtype=np.int32), (slots, 1))
        self.drafts = np.zeros_like(self._parents)
        self._draft_logits: NDArray[np.float32] | None = None

    def _score(self, model: Rows, made: int) -> NDArray[np.float32]:
        """Return each slot's row after the text and after each of its first drafts, as (slots, made + 1, V)."""
        place_in_tree = np.arange(len(self._slots) * made).reshape(len(self._slots), made)
        rows_of_slots = np.pad(place_in_tree + 1, ((0, 0), (1, 0)))
        parents = np.take_along_axis(rows_of_slots, self._parents[:, :made] + 1, axis=1) - 1
        # A draft of -1 was not made. A model still needs a token in its place, and the row after it is not read.
        tokens = self.drafts[:, :made].clip(min=0)
        return model(self._text, tokens.ravel().tolist(), parents.ravel().tolist())[rows_of_slots]

    def sample(self, drafter: Rows) -> None:
        """Make the drafts. The drafter runs once for each level."""
        rows = self._score(drafter, 0)
        for index, parent in enumerate(self._parents[0]):
            if parent + 1 >= rows.shape[1]:
                rows = self._score(drafter, index)
            self.drafts[:, index] = self._sampler.draft(
                self._slots, rows[:, parent + 1], self.drafts[:, :index], draft_parents=self._parents[:, : index + 1]
            )
        # Nothing is drafted from a leaf, so its row is never read.
        leaves = self.drafts.shape[1] + 1 - rows.shape[1]
        self._draft_logits = np.pad(rows, ((0, 0), (0, leaves), (0, 0)))

    def verify(self, target: Rows) -> list[list[int]]:
        logits = self._score(target, self.drafts.shape[1])
        step = self._sampler.verify(
            self._slots, self.drafts, None, logits, draft_logits=self._draft_logits, draft_parents=self._parents
        )
        return step.tolist()


def look_up_drafts(text: Sequence[int], most: int) -> list[int]:
    """Return what followed the latest earlier occurrence of the text's last few tokens."""
    for length in range(_LONGEST_NGRAM, 0, -1):
        for end in range(len(text) - 1, length - 1, -1):
            if text[end - length : end] == text[-length:]:
                return list(text[end : end + most])
    return []


def decode(
    target: Rows, drafter: Rows, vocab: int, text: Sequence[int], settings: Any, drafting: Drafting, tokens: int
) -> list[list[int]]:
    """Go on from a text until there are at least so many new tokens, and return those of each round."""
    text = list(text)
    rounds: list[list[int]] = []
    with draftgate.Sampler(1, vocab, threads=1) as sampler:
        sampler.start(0, settings)
        while sum(map(len, rounds)) < tokens:
            if drafting.source == "n-grams":
                drafts = look_up_drafts(text, len(drafting.parents))
                next_round = SideBySide(sampler, 1, text, chain(len(drafts)))
                next_round.drafts[0] = drafts
            else:
                next_round = SideBySide(sampler, 1, text, drafting.parents)
                if drafting.parents:
                    next_round.sample(drafter)
            rounds += next_round.verify(target)
            text += rounds[-1]
    return rounds
