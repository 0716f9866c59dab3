"""Reduces a round's rows to what an audit needs, on the device that holds them. docs/formats.md has the format.

A reduced row lists its best tokens, the round's own tokens, and every token that a setting may change. So the settings
need not be applied here: the audit applies them to what is listed, and they leave the rest as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._matrix import Array, is_tensor
from ._settings import FOR_ONE_ROUND, Normalized

Tokens = NDArray[np.int64]


@dataclass(frozen=True)
class Context:
    """What is known of a request before a round: its settings, and the tokens that its output has held."""

    settings: Normalized = field(default_factory=dict)
    output: frozenset[int] = frozenset()

    def given(self, settings: Normalized) -> "Context":
        """Return the context of a round that carries these settings."""
        lasting = {name: value for name, value in self.settings.items() if name not in FOR_ONE_ROUND}
        return Context(lasting | settings, self.output.union(settings.get("append_tokens", ())))

    def after(self, emitted: Sequence[int]) -> "Context":
        return Context(self.settings, self.output.union(emitted))

    def edited_tokens(self) -> set[int]:
        """Return the tokens whose logits a bias, a ban or a penalty may change. The round's drafts are left out."""
        settings = self.settings
        tokens = set(settings.get("logit_bias", ()))
        tokens.update(word[-1] for word in settings.get("bad_words", ()) if word)
        if settings.get("min_tokens", 0) > 0:
            tokens.update(settings.get("stop_tokens", ()))
        penalises_prompt = settings.get("repetition_penalty", 1) != 1
        if penalises_prompt:
            tokens.update(settings.get("prompt_tokens", ()))
        if penalises_prompt or settings.get("frequency_penalty") or settings.get("presence_penalty"):
            tokens.update(self.output)
        return tokens


class Reduced(NamedTuple):
    """One row: the tokens that it lists, their values as they came, and its entry in logits_rest or draft_rest."""

    ids: NDArray[np.int32]
    values: NDArray[np.float32]
    rest: NDArray[np.float32]


class RoundReducer:
    """Reduces the rows of one round. They are float32, in NumPy or in torch, and are not changed."""

    def __init__(self, context: Context, vocab: int, own_tokens: Sequence[int], top: int) -> None:
        self._settings = context.settings
        self._vocab = vocab
        self._top = min(top, vocab)
        self._edited = self._in_vocabulary(context.edited_tokens())
        self._pinned = np.union1d(self._edited, self._in_vocabulary(set(own_tokens)))

    def _in_vocabulary(self, tokens: set[int]) -> Tokens:
        return np.array([token for token in tokens if 0 <= token < self._vocab], np.int64)

    def targets(self, logits: Array, mask: Array | None) -> tuple[list[Reduced], list[NDArray[np.int32]] | None]:
        """Return the target's rows and, if there is a mask, the words that have a bit for each listed token."""
        logits = logits[:, : self._vocab]
        rest = self._allowed_copy(logits)
        allows = None if mask is None else _unpacked(_beside(logits, mask), self._vocab)
        if allows is not None:
            rest[~allows] = -np.inf
        # The round's own tokens take no part in choosing the best, so the floor says nothing of what was emitted.
        rest[:, self._edited] = -np.inf
        best, floors = _take_best(rest, self._top)
        rest[:, self._pinned] = -np.inf

        gaps = rest - _beside(rest, np.where(np.isfinite(floors), floors, np.float32(0)))[:, None]
        temperature = self._settings.get("temperature", 1) or 1
        summaries = np.stack([floors, _mass(gaps / temperature), _mass(gaps)], axis=1)
        rows = self._listed(logits, best, summaries, absent=-np.inf)
        if allows is None:
            return rows, None
        return rows, [_packed(_on_host(allows[index, row.ids.astype(np.int64)])) for index, row in enumerate(rows)]

    def drafts(self, values: Array, ids: Tokens | None, targets: list[Reduced], are_probs: bool) -> list[Reduced]:
        """Return the drafter's rows, which list the target's tokens too. `ids` has the token of each column."""
        absent = 0 if are_probs else -np.inf
        values = self._spread(values, ids, absent)
        is_edited = self._settings.get("filter_drafts") and not are_probs
        ranked = self._allowed_copy(values) if is_edited else values + 0
        ranked[:, self._edited] = -np.inf
        own_best, _ = _take_best(ranked, self._top)
        best = [np.concatenate([own, target.ids]) for own, target in zip(own_best, targets, strict=False)]
        rows = self._listed(values, best, np.zeros((len(best), 2), np.float32), absent)

        weights = values
        if not are_probs:
            temperature = self._settings.get("draft_temperature", self._settings.get("temperature", 1)) or 1
            with np.errstate(invalid="ignore"):
                weights = _exp((values - _largest(values)) / temperature)
        totals = _on_host(weights.sum(-1))
        for index, row in enumerate(rows):
            listed = float(weights[index, row.ids.astype(np.int64)].sum())
            row.rest[:] = max(0, 1 - listed / totals[index]) if totals[index] > 0 else 0, self._top
        return rows

    def _allowed_copy(self, rows: Array) -> Array:
        allowed = self._settings.get("allowed_tokens")
        if not allowed:
            return rows + 0
        kept = self._in_vocabulary(set(allowed))
        copy = _filled(rows, self._vocab, -np.inf)
        copy[:, kept] = rows[:, kept]
        return copy

    def _spread(self, values: Array, ids: Tokens | None, absent: float) -> Array:
        """Return draft rows with a column for each of the target's tokens."""
        if ids is None and values.shape[1] >= self._vocab:
            return values[:, : self._vocab]
        tokens = np.broadcast_to(np.arange(values.shape[1]) if ids is None else ids, tuple(values.shape))
        rows, columns = np.nonzero((tokens >= 0) & (tokens < self._vocab))
        spread = _filled(values, self._vocab, absent)
        spread[rows, tokens[rows, columns]] = values[rows, columns]
        return spread

    def _listed(
        self, rows: Array, best: Sequence[Tokens], summaries: NDArray[np.float32], absent: float
    ) -> list[Reduced]:
        reduced = []
        for index, tokens in enumerate(best):
            ids = np.union1d(tokens, self._pinned)
            values = _on_host(rows[index, ids])
            present = values != absent
            reduced.append(Reduced(ids[present].astype(np.int32), values[present], summaries[index]))
        return reduced


def _take_best(rows: Array, count: int) -> tuple[list[Tokens], NDArray[np.float32]]:
    """Return the tokens of each row's largest values, and the least of those values. They become -inf in the rows."""
    if is_tensor(rows):
        found = rows.topk(count, sorted=False)
        rows.scatter_(1, found.indices, -np.inf)
        ids = _on_host(found.indices)
        values = _on_host(found.values)
    else:
        ids = np.argpartition(rows, -count)[:, -count:]
        values = np.take_along_axis(rows, ids, 1)
        np.put_along_axis(rows, ids, -np.inf, 1)
    return [tokens[row != -np.inf] for tokens, row in zip(ids, values, strict=True)], values.min(axis=1)


def _unpacked(mask: Array, vocab: int) -> Array:
    """Return whether a mask allows each token. Those beyond its words are forbidden."""
    bits = (mask[:, :, None] >> _beside(mask, np.arange(32, dtype=np.int32))) & 1
    bits = bits.reshape(len(mask), 32 * mask.shape[1])[:, :vocab]
    allows = _filled(bits, vocab, 0)
    allows[:, : bits.shape[1]] = bits
    return allows != 0


def _packed(allows: NDArray[np.bool_]) -> NDArray[np.int32]:
    whole_words = np.pad(allows, (0, -len(allows) % 32))
    return np.packbits(whole_words, bitorder="little").view(np.int32)


def _mass(exponents: Array) -> NDArray[np.float32]:
    return _on_host(_exp(exponents).sum(-1))


# The rest of this file is where NumPy and torch differ.


def _exp(rows: Array) -> Array:
    return rows.exp() if is_tensor(rows) else np.exp(rows)


def _largest(rows: Array) -> Array:
    return rows.amax(-1, keepdim=True) if is_tensor(rows) else rows.max(-1, keepdims=True)


def _filled(rows: Array, width: int, value: float) -> Array:
    shape = (len(rows), width)
    return rows.new_full(shape, value) if is_tensor(rows) else np.full(shape, value, rows.dtype)


def _on_host(array: Array) -> NDArray[Any]:
    return np.asarray(array.cpu() if is_tensor(array) else array)


def _beside(rows: Array, array: Array) -> Array:
    """Return an array as the same kind as the rows, on their device."""
    if not is_tensor(rows):
        return _on_host(array)
    import torch

    return torch.as_tensor(array, device=rows.device)
