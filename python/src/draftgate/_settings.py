"""The sampling settings, and their columns."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import pyarrow as pa


class Settings(TypedDict, total=False):
    """A request's settings. One that is left out keeps its previous value."""

    seed: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    rule: Literal["block", "token", "magicmtp"]
    vocab_size: int
    draft_temperature: float
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    prompt_tokens: Sequence[int]
    append_tokens: Sequence[int]
    logit_bias: Mapping[int, float]
    allowed_tokens: Sequence[int]
    bad_words: Sequence[Sequence[int]]
    stop_tokens: Sequence[int]
    min_tokens: int
    max_tokens: int
    logprobs: int
    logprobs_mode: Literal["raw", "processed"]
    threshold_single: float
    threshold_acc: float


TOKENS = pa.list_(pa.int64())
TYPES: dict[str, pa.DataType] = {
    "seed": pa.uint64(),
    "logit_bias": pa.map_(pa.int64(), pa.float64()),
    "bad_words": pa.list_(TOKENS),
    **dict.fromkeys(("rule", "logprobs_mode"), pa.string()),
    **dict.fromkeys(("top_k", "vocab_size", "min_tokens", "max_tokens", "logprobs"), pa.int64()),
    **dict.fromkeys(("prompt_tokens", "append_tokens", "allowed_tokens", "stop_tokens"), TOKENS),
    **dict.fromkeys(("temperature", "top_p", "min_p", "draft_temperature"), pa.float64()),
    **dict.fromkeys(("repetition_penalty", "frequency_penalty", "presence_penalty"), pa.float64()),
    **dict.fromkeys(("threshold_single", "threshold_acc"), pa.float64()),
}

SettingsArgument = Settings | Sequence[Settings | None] | None


def columns(settings: SettingsArgument, requests: int) -> dict[str, pa.Array]:
    """Return a column for each setting that some request gives."""
    if not settings:
        return {}
    each: Sequence[Mapping[str, Any]]
    if isinstance(settings, Mapping):
        each, names = [settings] * requests, set(settings)
    else:
        each = [given or {} for given in settings]
        names = {name for given in each for name in given}
    if len(each) != requests:
        raise ValueError(f"settings has {len(each)} entries, expected one for each of the {requests} requests")
    if unknown := names - TYPES.keys():
        raise ValueError(f"unknown settings {sorted(unknown)}, expected some of {sorted(TYPES)}")
    return {name: _column(name, [given.get(name) for given in each]) for name in sorted(names)}


def _column(name: str, values: list[Any]) -> pa.Array:
    try:
        if name == "seed":
            values = [seed + 2**64 if seed is not None and -(2**63) <= seed < 0 else seed for seed in values]
        elif name == "logit_bias":
            values = [None if bias is None else [(int(token), b) for token, b in bias.items()] for bias in values]
        if TYPES[name] in (pa.int64(), pa.uint64()) and any(isinstance(v, float) and v % 1 != 0 for v in values):
            raise ValueError("it has a fraction")
        return pa.array(values, TYPES[name])
    except (pa.ArrowException, ValueError, TypeError, OverflowError, AttributeError) as error:
        raise ValueError(f"a value of the setting {name} does not fit {TYPES[name]}: {error}") from error
