"""A model and its cache, which together give the logits after any text, and read only what is new in it."""

import inspect
import math
import sys
from typing import Any, NamedTuple

import numpy as np
import torch

from ._cache import RollbackCache
from ._request import Request

# This stands where a row of the batch has no token. Nothing that is used depends on it.
FILLER = 0


class _Cached(NamedTuple):
    """A row of the cache holds the first `settled` tokens of its request's text, and then the drafts."""

    row: int
    settled: int
    drafts: list[int]


_NOTHING = _Cached(0, 0, [])


class CachedModel:
    """A drafter is given its `target`, and its logits then have the same width and device as the target's."""

    def __init__(self, model: Any, target: "CachedModel | None" = None) -> None:
        config = model.config.get_text_config(decoder=True)
        self._own_vocab_size: int = config.vocab_size
        self.vocab_size: int = self._own_vocab_size if target is None else target.vocab_size
        self.max_positions: int = getattr(config, "max_position_embeddings", None) or sys.maxsize
        self._model = model
        self._device: torch.device = model.device
        sampling_device = self._device if self._device.type == "cuda" else torch.device("cpu")
        self.logits_device: torch.device = sampling_device if target is None else target.logits_device
        self._parameters = forward_parameters(model)
        self._cache = RollbackCache()
        self._cached: dict[int, _Cached] = {}
        # This is how many tokens of each sequence the last call of the model read.
        self.last_width = 0

    def unread(self, requests: list[Request]) -> int:
        """Return the most tokens of any request's text that the cache lacks."""
        return max(len(request.text) - self._reusable(request, []) for request in requests)

    def logits(self, requests: list[Request], drafts: list[list[int]], count: int) -> torch.Tensor:
        """Return (requests, count, vocabulary) logits, after the last `count` tokens of each text with its drafts.

        Requests may leave between calls, and keep their order. All rows read equally many tokens, so one that needs
        fewer reads some again, which costs what padding would.
        """
        pairs = list(zip(requests, drafts, strict=True))
        lengths = [len(request.text) + len(own) for request, own in pairs]
        unread = [length - self._reusable(*pair) for length, pair in zip(lengths, pairs, strict=True)]
        width = max(count, *unread)
        # A start is negative where a text is shorter than the width, and so begins with padding.
        starts = [length - width for length in lengths]
        self._roll_back(requests, starts)
        tokens = [_last_tokens(request.text, own, width) for request, own in pairs]
        logits = self._forward(tokens, starts, count)
        for row, (request, own) in enumerate(pairs):
            self._cached[request.slot] = _Cached(row, len(request.text), list(own))
        self.last_width = width
        return logits

    def _reusable(self, request: Request, drafts: list[int]) -> int:
        """Return how many tokens at the start of the text with its drafts are in the cache."""
        cached = self._cached.get(request.slot, _NOTHING)
        length = cached.settled
        for old, new in zip(cached.drafts, request.text[length:] + drafts, strict=False):
            if old != new:
                break
            length += 1
        return length

    def _roll_back(self, requests: list[Request], lengths: list[int]) -> None:
        entries = [self._cached.get(request.slot, _NOTHING) for request in requests]
        removed = [entry.settled + len(entry.drafts) - length for entry, length in zip(entries, lengths, strict=True)]
        self._cache.realign([entry.row for entry in entries], removed, max(lengths))

    def _forward(self, tokens: list[list[int]], starts: list[int], count: int) -> torch.Tensor:
        width = len(tokens[0])
        columns = max(starts)
        first_positions = np.array(starts)[:, None]
        inputs = {"input_ids": np.array(tokens, dtype=np.int64)}
        if self._own_vocab_size < self.vocab_size:
            inputs["input_ids"][inputs["input_ids"] >= self._own_vocab_size] = FILLER
        if "position_ids" in self._parameters:
            inputs["position_ids"] = np.maximum(first_positions + np.arange(width), 0)
        if min(starts) < columns:
            inputs["attention_mask"] = (first_positions + np.arange(-columns, width) >= 0).astype(np.int64)
        arguments: dict[str, Any] = {name: torch.from_numpy(array).to(self._device) for name, array in inputs.items()}
        if "logits_to_keep" in self._parameters:
            arguments["logits_to_keep"] = count
        logits: torch.Tensor = self._model(**arguments, cache=self._cache, use_cache=True, return_dict=True).logits
        logits = logits[:, -count:].to(self.logits_device)
        if self._own_vocab_size != self.vocab_size:
            # Negative padding cuts columns off.
            logits = torch.nn.functional.pad(logits, (0, self.vocab_size - self._own_vocab_size), value=-math.inf)
        return logits.contiguous()


def _last_tokens(text: list[int], drafts: list[int], count: int) -> list[int]:
    tokens = (text[-count:] + drafts)[-count:]
    return [FILLER] * (count - len(tokens)) + tokens


def forward_parameters(model: Any) -> set[str]:
    # A wrapper, such as PEFT's or torch.compile's, takes **kwargs, and passes them on to the inner model.
    inner = model.get_base_model() if hasattr(model, "get_base_model") else getattr(model, "_orig_mod", model)
    return set(inspect.signature(inner.forward).parameters)
