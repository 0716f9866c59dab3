"""A model and its cache, which together give the logits after any text, and read only what is new in it."""

import inspect
import sys
from typing import Any, NamedTuple

import numpy as np
import torch

from ._cache import RollbackCache, foreign_layers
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
    def __init__(self, model: Any, logits_device: torch.device | None = None) -> None:
        config = model.config.get_text_config(decoder=True)
        self.vocab_size: int = config.vocab_size
        self.max_positions: int = getattr(config, "max_position_embeddings", None) or sys.maxsize
        self._model = model
        self._device: torch.device = model.device
        self.logits_device = logits_device or (self._device if self._device.type == "cuda" else torch.device("cpu"))
        self._parameters = _forward_parameters(model)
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
        if "position_ids" in self._parameters:
            inputs["position_ids"] = np.maximum(first_positions + np.arange(width), 0)
        if min(starts) < columns:
            inputs["attention_mask"] = (first_positions + np.arange(-columns, width) >= 0).astype(np.int64)
        arguments: dict[str, Any] = {name: torch.from_numpy(array).to(self._device) for name, array in inputs.items()}
        if "logits_to_keep" in self._parameters:
            arguments["logits_to_keep"] = count
        logits: torch.Tensor = self._model(**arguments, cache=self._cache, use_cache=True, return_dict=True).logits
        return logits[:, -count:].to(self.logits_device).contiguous()


def _last_tokens(text: list[int], drafts: list[int], count: int) -> list[int]:
    tokens = (text[-count:] + drafts)[-count:]
    return [FILLER] * (count - len(tokens)) + tokens


def _forward_parameters(model: Any) -> set[str]:
    # A wrapper, such as PEFT's or torch.compile's, takes **kwargs. The generate that it lends is the inner model's.
    inner = model.get_base_model() if hasattr(model, "get_base_model") else getattr(model, "_orig_mod", model)
    return set(inspect.signature(inner.forward).parameters)


def refuse_model(name: str, model: Any, drafts_for: Any = None) -> None:
    """Raise ValueError unless a model is a decoder whose cache can be rolled back."""
    if model.config.is_encoder_decoder:
        raise ValueError(f"{name} is an encoder-decoder, expected a decoder-only model")
    config = model.config.get_text_config(decoder=True)
    kinds = foreign_layers(config)
    has_own_cache = "cache" not in _forward_parameters(model) or not model._supports_default_dynamic_cache()
    if kinds or has_own_cache:
        described = ", ".join(sorted(kinds)) or f"that of {type(model).__name__}"
        raise ValueError(f"the cache of {name} ({described}) cannot be rolled back, expected keys and values alone")
    if drafts_for is None:
        return
    expected = drafts_for.config.get_text_config(decoder=True).vocab_size
    if config.vocab_size != expected:
        raise ValueError(f"{name} has {config.vocab_size} tokens, expected the model's vocabulary of {expected}")


def refuse_prompts(name: str, model: Any, requests: list[Request], max_length: int) -> None:
    """Raise ValueError if a model would give these prompts the wrong positions."""
    is_batch = len(requests) > 1 or len(requests[0].text) < len(requests[0].padded_prompt)
    if is_batch and "position_ids" not in _forward_parameters(model):
        raise ValueError(f"{name} takes no position_ids, expected one prompt without padding for such a model")
    rope = getattr(model.config.get_text_config(decoder=True), "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return
    switch = rope["original_max_position_embeddings"]
    if min(len(request.text) for request in requests) <= switch < max_length - 1:
        raise ValueError(
            f"max_new_tokens takes {name} past {switch} tokens, where its longrope makes the cache wrong, "
            "expected a text that stays on one side of that length"
        )
