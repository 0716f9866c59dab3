"""Turns vLLM's `SamplingParams` into draftgate's settings."""

from collections.abc import Sequence
from typing import Any

_MAX_LOGPROBS = 20
_MAX_BAD_WORD_TOKENS = 64


def split_tokens(request: Any) -> tuple[Sequence[int], Sequence[int]]:
    """Return a new request's prompt, and the output that it already has if it is back from preemption."""
    tokens = request.prefill_token_ids
    return tokens[: request.prompt_len], tokens[request.prompt_len :]


def sampling_settings(params: Any, seed: int, rule: str, output: Sequence[int]) -> dict[str, Any]:
    """What every request needs. vLLM's scheduler ends the output itself, so its limits are left out."""
    # vLLM's top_k of 1 draws among the tokens that tie for the best, as min_p 1 does. Ours would take the first.
    only_best = params.top_k == 1
    return {
        "seed": seed,
        "rule": rule,
        "temperature": params.temperature,
        "top_k": 0 if only_best else params.top_k,
        "top_p": params.top_p,
        "min_p": 1 if only_best else params.min_p,
        "append_tokens": output,
    }


def edit_settings(params: Any, prompt: Sequence[int], output: Sequence[int]) -> dict[str, Any]:
    """The bias, bans and penalties."""
    settings = {
        "logit_bias": params.logit_bias,
        "allowed_tokens": params.allowed_token_ids,
        "bad_words": params.bad_words_token_ids,
        "frequency_penalty": params.frequency_penalty,
        "presence_penalty": params.presence_penalty,
    }
    if params.repetition_penalty != 1:
        settings["repetition_penalty"] = params.repetition_penalty
        settings["prompt_tokens"] = prompt
    if len(output) < params.min_tokens:
        settings["min_tokens"] = params.min_tokens
        settings["stop_tokens"] = sorted(params.all_stop_token_ids)
    return {name: value for name, value in settings.items() if value is not None}


def needs_stock_edits(params: Any) -> bool:
    """Whether vLLM's own code must edit this request's logits, because draftgate's settings cannot say the same."""
    if params.thinking_token_budget is not None:
        return True
    if any(len(word) > _MAX_BAD_WORD_TOKENS for word in params.bad_words_token_ids or ()):
        return True
    if params.min_tokens == 0:
        return False
    # Under ignore_eos a token is banned at first, and later ends nothing. And a grammar wins over min_tokens
    # only where draftgate sees its mask, which vLLM has already written into the logits.
    bans_without_stopping = params.ignore_eos and params.min_tokens != params.max_tokens
    return bool(bans_without_stopping or params.structured_outputs is not None)


def logprob_settings(params: Any, mode: str) -> dict[str, Any] | None:
    """The settings that give vLLM's log-probabilities, or None if only its own code can."""
    count = params.logprobs
    if params.logprob_token_ids:
        return None
    if count is None:
        return {}
    # vLLM lists tokens of probability 0 to fill up the count, and draftgate does not.
    may_run_short = params.structured_outputs is not None or mode != "raw_logprobs"
    if not 0 <= count <= _MAX_LOGPROBS or (count > 0 and may_run_short):
        return None
    if mode == "raw_logprobs":
        return {"logprobs": count}
    if mode != "processed_logprobs":
        return None
    if params.temperature == 0:
        # vLLM reports a greedy request's law at temperature 1.
        return {"logprobs": 0, "logprobs_mode": "tempered", "temperature": 1, "top_k": 1}
    return {"logprobs": 0, "logprobs_mode": "processed"}
