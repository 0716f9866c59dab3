"""A request's settings, as the C library takes them."""

import array
import ctypes
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ._library import GeneratorFields, Request
from ._settings import normalize

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class Generator(NamedTuple):
    """The whole random state of a request."""

    seed: int
    draft_rounds: int
    plain_rounds: int


def make_request(
    settings: Mapping[str, Any] | None, state: bytes | None, generator: Generator | None, resumed: bool
) -> Request:
    """The structure keeps alive all that it points to."""
    given = dict(settings or {})
    # These two may be as long as a model's context, so they go as arrays and not as JSON.
    prompt = _token_bytes("prompt_tokens", given.get("prompt_tokens"))
    if prompt:  # An empty one stays in the JSON, where it clears a state's prompt. An empty array would not.
        del given["prompt_tokens"]
    appended = _token_bytes("append_tokens", given.pop("append_tokens", None))
    request = Request(_to_json(normalize(given)), prompt, len(prompt) // 4, appended, len(appended) // 4)
    request.resumed = bool(resumed)
    if state is not None:
        state = memoryview(state).tobytes()
        if not state:
            raise ValueError("bad_value: state is empty, expected the state of a verdict")
        request.state = state
        request.state_bytes = len(state)
    if generator is not None:
        if not all(0 <= number < 2**64 for number in generator):
            raise ValueError(f"generator is {generator}, expected three unsigned numbers of 64 bits")
        request.generator = ctypes.pointer(GeneratorFields(*Generator(*generator)))
    return request


def _to_json(settings: dict[str, Any]) -> bytes:
    try:
        return _encode(settings).encode()
    except ValueError:
        return _encode(_spell_infinities(settings)).encode()


def _spell_infinities(value: Any) -> Any:
    """JSON has no infinity or NaN, so the library takes them as text."""
    if isinstance(value, dict):
        return {key: _spell_infinities(entry) for key, entry in value.items()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _token_bytes(name: str, tokens: Any) -> bytes:
    """Return tokens as int32."""
    if tokens is None:
        return b""
    if isinstance(tokens, np.ndarray) and tokens.ndim == 1 and tokens.dtype.kind in "iu":
        narrow = tokens.astype(np.int32)
        if np.array_equal(narrow, tokens):
            return narrow.tobytes()
    try:
        return array.array("i", normalize({name: tokens})[name]).tobytes()
    except OverflowError:
        raise ValueError(f"bad_value: {name} holds a number beyond 32 bits, expected token ids") from None
