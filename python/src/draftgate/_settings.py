"""The sampling settings, and the plain form that the rest of the package takes them in."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict


class Settings(TypedDict, total=False):
    """A request's settings. One that is left out keeps its previous value."""

    seed: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    filter_order: Literal["vllm", "sglang", "transformers", "llama.cpp"]
    rule: Literal["block", "token", "invariant", "magicmtp"]
    vocab_size: int
    draft_temperature: float
    filter_drafts: bool
    draft_id_map: Sequence[int]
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
    logprobs_mode: Literal["raw", "tempered", "processed"]
    logprob_token_ids: Sequence[int]
    threshold_single: float
    threshold_acc: float


SettingsArgument = Settings | Sequence[Settings | None] | None

# Settings that share no memory with the caller's, hold only Python's own types, and can be compared with ==.
Normalized = dict[str, Any]

Kind = Literal["seed", "integer", "number", "flag", "text", "tokens", "words", "bias"]

KINDS: dict[str, Kind] = {
    "seed": "seed",
    "temperature": "number",
    "top_k": "integer",
    "top_p": "number",
    "min_p": "number",
    "filter_order": "text",
    "rule": "text",
    "vocab_size": "integer",
    "draft_temperature": "number",
    "filter_drafts": "flag",
    "draft_id_map": "tokens",
    "repetition_penalty": "number",
    "frequency_penalty": "number",
    "presence_penalty": "number",
    "prompt_tokens": "tokens",
    "append_tokens": "tokens",
    "logit_bias": "bias",
    "allowed_tokens": "tokens",
    "bad_words": "words",
    "stop_tokens": "tokens",
    "min_tokens": "integer",
    "max_tokens": "integer",
    "logprobs": "integer",
    "logprobs_mode": "text",
    "logprob_token_ids": "tokens",
    "threshold_single": "number",
    "threshold_acc": "number",
}

# These apply to the round that carries them. All the others last until they are changed.
FOR_ONE_ROUND = frozenset({"draft_temperature", "append_tokens"})

# What vLLM, SGLang, transformers, llama.cpp and Ollama call the settings that have another name here.
_OTHER_NAMES = {
    "allowed_tokens": ("allowed_token_ids",),
    "bad_words": ("bad_words_ids", "bad_words_token_ids", "suppress_tokens"),
    "filter_order": ("samplers",),
    "frequency_penalty": ("penalty_freq",),
    "logit_bias": ("sequence_bias",),
    "logprob_token_ids": ("token_ids_logprob",),
    "logprobs": ("n_probs", "return_logprob", "top_logprobs", "top_logprobs_num", "top_n_tokens"),
    "max_tokens": ("max_completion_tokens", "max_length", "max_new_tokens", "n_predict", "num_predict"),
    "min_tokens": ("min_length", "min_new_tokens"),
    "presence_penalty": ("penalty_present",),
    "prompt_tokens": ("prompt_token_ids",),
    "repetition_penalty": ("penalty_repeat", "repeat_penalty"),
    "seed": ("sampling_seed",),
    "stop_tokens": ("eos_token_id", "stop", "stop_sequences", "stop_strings", "stop_token_ids"),
    "temperature": ("do_sample", "temp"),
}
_OUR_NAMES = {other: ours for ours, others in _OTHER_NAMES.items() for other in others}

_INT64 = range(-(2**63), 2**63)
_SEEDS = range(-(2**63), 2**64)


def each_request(settings: SettingsArgument, requests: int) -> list[Normalized]:
    """Return the settings of each request. Requests that were given one mapping share one result."""
    if not settings:
        return [{}] * requests
    if isinstance(settings, Mapping):
        return [normalize(settings)] * requests
    if len(settings) != requests:
        raise ValueError(f"settings has {len(settings)} entries, expected one for each of the {requests} requests")
    return [normalize(given) for given in settings]


def normalize(settings: Mapping[str, Any] | None) -> Normalized:
    """Copy settings into ints, floats, bools, text, tuples of tokens and a dict of biases. None means not given.

    An unknown name or a value of the wrong kind is a mistake in the program, and raises ValueError.
    A number that is too large may have come from one of the program's users, so that is left to `oversized`.
    """
    if not settings:
        return {}
    unknown = [name for name in settings if name not in KINDS]
    if unknown:
        raise ValueError(_explain_unknown(unknown))
    normalized = {}
    for name, value in settings.items():
        if value is None:
            continue
        try:
            normalized[name] = _CONVERTERS[KINDS[name]](value)
        except (ValueError, TypeError, OverflowError, AttributeError, RuntimeError) as error:
            raise ValueError(f"a value of the setting {name} is of the wrong kind: {error}") from error
    return normalized


def oversized(settings: Normalized) -> str | None:
    """Return a message that names each setting with an integer beyond 64 bits, or None if there is none."""
    names = [name for name, value in settings.items() if not _fits(KINDS[name], value)]
    return "; ".join(f"{name} is too large, expected at most 64 bits" for name in names) or None


def _fits(kind: Kind, value: Any) -> bool:
    if kind == "seed":
        return value in _SEEDS
    if kind == "integer":
        return value in _INT64
    if kind == "words":
        return all(_fits("tokens", word) for word in value)
    if kind in ("tokens", "bias") and value:
        return min(value) in _INT64 and max(value) in _INT64
    return True


def _explain_unknown(names: list[str]) -> str:
    renamed = [f"{name} is called {_OUR_NAMES[name]} here" for name in names if name in _OUR_NAMES]
    if len(renamed) == len(names):
        return f"unknown settings {names}: {', and '.join(renamed)}"
    return "; ".join([f"unknown settings {names}, expected some of {sorted(KINDS)}", *renamed])


def _number(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise TypeError(f"{value!r} is text, expected a number")
    return float(value)


def _integer(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError(f"{value} is a boolean, expected a whole number")
    try:
        return operator.index(value)
    except TypeError:
        number = _number(value)
    if not number.is_integer():
        raise ValueError(f"{value} is not a whole number")
    return int(number)


def _seed(value: Any) -> int:
    """Return the 64 bits of a seed as an unsigned number, whether they were given signed or not."""
    seed = _integer(value)
    return seed % 2**64 if seed in _SEEDS else seed


def _flag(value: Any) -> bool:
    number = _number(value)
    if number not in (0, 1):
        raise ValueError(f"{value} is neither true nor false")
    return bool(number)


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if not isinstance(value, str):
        raise TypeError(f"{value!r} is not text")
    return value


def _tokens(values: Iterable[Any]) -> tuple[int, ...]:
    if isinstance(values, str | bytes):
        raise TypeError(f"{values!r:.40} is text, expected token ids")
    listed = values.tolist() if hasattr(values, "tolist") else list(values)
    if listed and isinstance(listed[0], bool):
        raise TypeError("it holds booleans, expected token ids and not a flag for each token")
    try:
        return tuple(map(operator.index, listed))  # A list may hold a whole vocabulary, and this runs no Python for it.
    except TypeError:
        return tuple(map(_integer, listed))


def _words(words: Iterable[Any]) -> tuple[tuple[int, ...], ...]:
    return tuple(map(_tokens, words))


def _bias(biases: Mapping[Any, Any]) -> dict[int, float]:
    """The keys may be text, as those of a JSON object are."""
    converted = {}
    for key, bias in biases.items():
        token = int(key) if isinstance(key, str) else _integer(key)
        if token in converted:
            raise ValueError(f"token {token} is listed twice")
        converted[token] = _number(bias)
    return converted


_CONVERTERS: dict[Kind, Callable[[Any], Any]] = {
    "seed": _seed,
    "integer": _integer,
    "number": _number,
    "flag": _flag,
    "text": _text,
    "tokens": _tokens,
    "words": _words,
    "bias": _bias,
}
