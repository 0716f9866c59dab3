"""Records transformers' own assisted generation, for an audit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import torch
import transformers

from .._recorder import Recorder

# For each logits processor that is one setting: that setting, and the processor's attribute for it.
_SETTINGS = {
    transformers.TemperatureLogitsWarper: ("temperature", "temperature"),
    transformers.TopKLogitsWarper: ("top_k", "top_k"),
    transformers.TopPLogitsWarper: ("top_p", "top_p"),
    transformers.MinPLogitsWarper: ("min_p", "min_p"),
    transformers.RepetitionPenaltyLogitsProcessor: ("repetition_penalty", "penalty"),
}
# The first two are min_tokens, which the generation config gives, and the last changes no probability.
_IMPLIED = (
    transformers.MinLengthLogitsProcessor,
    transformers.MinNewTokensLengthLogitsProcessor,
    transformers.LogitNormalization,
)


@contextmanager
def record(model: Any, path: str | os.PathLike[str] | BinaryIO, *, top: int | None = 128) -> Iterator[None]:
    """Record each call of `model.generate` in the block that has an assistant model or prompt lookup.

    transformers drafts and verifies as it always does, and gives the same tokens. `path` and `top` are as for
    `draftgate.Recorder`. A call with a logits processor that a recording cannot describe raises ValueError.
    """
    if "_get_candidate_generator" in vars(model):
        raise ValueError("the model is being recorded already, expected one recording at a time")
    with Recorder(path, top=top) as recorder:
        tap = _Tap(recorder, model._get_candidate_generator)
        hook = model.register_forward_hook(tap.keep_logits)
        model._get_candidate_generator = tap.start_request
        try:
            yield
        finally:
            del model._get_candidate_generator
            hook.remove()


class _Tap:
    """Gathers a round from three places in `generate`: the drafts, the target's forward pass, and the new text."""

    def __init__(self, recorder: Recorder, make_drafter: Any) -> None:
        self._recorder = recorder
        self._make_drafter = make_drafter
        self._request = -1
        # The request's settings, until its first round has carried them.
        self._settings: dict[str, Any] = {}
        # The round in progress. Its drafts are None between rounds.
        self._length = 0
        self._drafts: torch.Tensor | None = None
        self._draft_logits: torch.Tensor | None = None
        self._logits: torch.Tensor | None = None

    def start_request(self, **arguments: Any) -> Any:
        """Return the drafter that `generate` asks for, with both of its calls in a round observed."""
        self._recorder.end(self._request)
        self._request += 1
        self._settings = _settings(
            arguments["generation_config"], arguments["logits_processor"], arguments["input_ids"]
        )
        drafter = self._make_drafter(**arguments)
        get_candidates = drafter.get_candidates
        update = drafter.update_candidate_strategy

        def get_and_keep(text: torch.Tensor, *others: Any, **named: Any) -> Any:
            self._drafts = None
            candidates, logits = get_candidates(text, *others, **named)
            self._length = text.shape[1]
            self._drafts = candidates[0, self._length :]
            self._draft_logits = None if logits is None else logits[0]
            return candidates, logits

        def record_and_update(text: torch.Tensor, *others: Any, **named: Any) -> Any:
            self._end_round(text[0, self._length :])
            return update(text, *others, **named)

        drafter.get_candidates = get_and_keep
        drafter.update_candidate_strategy = record_and_update
        return drafter

    def keep_logits(self, _model: Any, _inputs: Any, outputs: Any) -> None:
        if self._drafts is not None:
            # The settings are about to be applied to them in place.
            self._logits = outputs.logits[0, -len(self._drafts) - 1 :].clone()

    def _end_round(self, emitted: torch.Tensor) -> None:
        assert self._drafts is not None
        # The drafter's logits come with its temperature and filters applied already.
        settings: Any = self._settings | {"draft_temperature": 1}
        self._recorder.record(
            [self._request],
            self._drafts,
            [len(self._drafts)],
            self._logits,
            draft_logits=self._draft_logits,
            settings=settings,
            emitted=[emitted],
        )
        self._settings = {}
        self._drafts = None


def _settings(config: Any, processors: Any, prompt: torch.Tensor) -> dict[str, Any]:
    length = prompt.shape[1]
    settings: dict[str, Any] = {
        "rule": "token",
        "filter_order": "transformers",
        "max_tokens": config.max_length - length,
    }
    for processor in processors:
        name, attribute = _SETTINGS.get(type(processor), ("", ""))
        if name and name not in settings:
            settings[name] = getattr(processor, attribute)
        elif type(processor) not in _IMPLIED:
            raise ValueError(f"generate applies {type(processor).__name__}, which a recording cannot describe")
    if not config.do_sample:
        settings["temperature"] = 0
    if "repetition_penalty" in settings:
        settings["prompt_tokens"] = prompt[0].tolist()
    if config.eos_token_id is not None:
        settings["stop_tokens"] = torch.as_tensor(config.eos_token_id).reshape(-1).tolist()
        settings["min_tokens"] = min(max((config.min_length or 0) - length, 0), settings["max_tokens"])
    return settings
