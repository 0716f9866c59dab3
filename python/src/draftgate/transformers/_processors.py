"""transformers' logits processors, as the Sampler's settings wherever they have one."""

import math
from collections import defaultdict
from typing import Any

import torch
import transformers

from .._settings import Settings
from ._request import Request

# The Sampler applies these in this order, which is also transformers'. Each is a setting and an attribute of one name.
_WARPERS: dict[type, str] = {
    transformers.TemperatureLogitsWarper: "temperature",
    transformers.TopKLogitsWarper: "top_k",
    transformers.TopPLogitsWarper: "top_p",
    transformers.MinPLogitsWarper: "min_p",
}


class Processors:
    """The Sampler takes over the longest run of processors at the end of the list that it has settings for.

    Those before it run first, in transformers' own code, so the order of the whole list holds. They keep no state,
    and can therefore be run on drafts.
    """

    def __init__(
        self,
        processors: list[Any],
        is_sampled: bool,
        prompt_length: int,
        vocab_size: int,
        stop_tokens: list[int],
        max_tokens: int,
    ) -> None:
        self._prompt_length = prompt_length
        self._vocabulary = range(vocab_size)
        self._settings: dict[str, Any] = {
            "temperature": 1.0 if is_sampled else 0.0,
            "filter_order": "transformers",
            "filter_drafts": True,
            "stop_tokens": stop_tokens,
            "max_tokens": max_tokens,
            "logit_bias": {},
        }
        self._rest = list(processors)
        while self._rest and self._take_over(self._rest[-1]):
            self._rest.pop()

    def _take_over(self, processor: Any) -> bool:
        kind = type(processor)
        if kind in _WARPERS:
            self._settings[_WARPERS[kind]] = getattr(processor, _WARPERS[kind])
        elif kind is transformers.RepetitionPenaltyLogitsProcessor:
            self._settings["repetition_penalty"] = processor.penalty
        elif kind is transformers.MinLengthLogitsProcessor:
            return self._take_minimum(processor.min_length - self._prompt_length, processor.eos_token_id.tolist())
        elif kind is transformers.MinNewTokensLengthLogitsProcessor:
            return self._take_minimum(processor.min_new_tokens, processor.eos_token_id.tolist())
        elif kind in (transformers.SequenceBiasLogitsProcessor, transformers.NoBadWordsLogitsProcessor):
            return self._take_biases(processor.sequence_bias)
        elif kind is transformers.SuppressTokensLogitsProcessor:
            return self._take_biases({(token,): -math.inf for token in processor.suppress_tokens.tolist()})
        else:
            # Normalizing comes last, and changes no probability.
            return kind is transformers.LogitNormalization
        return True

    def _take_minimum(self, count: int, forbidden: list[int]) -> bool:
        if set(forbidden) != set(self._settings["stop_tokens"]):
            return False
        self._settings["min_tokens"] = min(
            max(count, self._settings.get("min_tokens", 0)), self._settings["max_tokens"]
        )
        return True

    def _take_biases(self, biases: dict[tuple[int, ...], float]) -> bool:
        # transformers also matches a longer word that starts in the prompt, which the Sampler does not.
        # It has its own ways with an id outside the vocabulary, and with a bias of infinity.
        if any(len(word) > 1 or word[0] not in self._vocabulary or bias == math.inf for word, bias in biases.items()):
            return False
        total = self._settings["logit_bias"]
        for (token,), bias in biases.items():
            total[token] = total.get(token, 0.0) + bias
        return True

    def settings(self, request: Request) -> Settings:
        settings: Any = dict(self._settings)
        if "repetition_penalty" in settings:
            settings["prompt_tokens"] = request.padded_prompt[request.left_padding :]
        return settings  # type: ignore[no-any-return]

    @property
    def has_rest(self) -> bool:
        return bool(self._rest)

    def apply_rest(self, logits: torch.Tensor, paths: dict[int, tuple[Request, list[int]]]) -> torch.Tensor:
        """Run the processors that are not settings. `paths` gives a row's request, and the drafts before the row."""
        logits = logits.float()
        by_length = defaultdict(list)
        for row, (request, drafts) in paths.items():
            by_length[len(request.output) + len(drafts)].append(row)
        for rows in by_length.values():
            group = [paths[row] for row in rows]
            texts = [request.padded_prompt + request.output + drafts for request, drafts in group]
            input_ids = torch.tensor(texts, device=logits.device)
            scores = logits[rows]
            for processor in self._rest:
                scores = _for_requests(processor, [request for request, _ in group])(input_ids, scores)
            logits[rows] = scores
        return logits


def _for_requests(processor: Any, requests: list[Request]) -> Any:
    """The repetition penalty alone knows the rows of the batch that it was made for: it has each one's padding."""
    if not isinstance(processor, transformers.RepetitionPenaltyLogitsProcessor):
        return processor
    padding = torch.tensor([request.left_padding for request in requests])
    return transformers.RepetitionPenaltyLogitsProcessor(processor.penalty, padding)
