"""The results of Sampler.verify."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ._library import ABSENT, FLOAT32, INT32, INT64, VERIFY_RESULTS, View
from ._places import FLOATS, INTEGERS, Array, Place

# These are in the order of draftgate_verify_call.
_NAMES = (
    "tokens",
    "counts",
    "errors",
    "path",
    "finish",
    "logprobs",
    "token_ranks",
    "top_tokens",
    "top_logprobs",
    "chosen_logprobs",
)
_VECTORS = ("counts", "errors", "finish")
_FLOATS = ("logprobs", "top_logprobs", "chosen_logprobs")
# These have a row for each token, where the others have one for each round.
_BY_TOKEN = ("top_tokens", "top_logprobs", "chosen_logprobs")
_TYPE_NAMES = {INT32: "int32", INT64: "int64", FLOAT32: "float32"}


class _Result:
    """An attribute of a Step. Making a view of a tensor takes microseconds, so only those that are read are made."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, step: "Step | None", owner: type | None = None) -> Array:
        if step is None:
            return self
        if self._name not in step._arrays:
            step._arrays[self._name] = step._make_array(self._name)
        return step._arrays[self._name]

    def __set__(self, step: "Step", value: Array) -> None:
        raise AttributeError(f"{self._name} cannot be replaced: make a new Step")


class Step:
    """The results of R rounds, where the logits lie. Nothing here waits for the device but `tolist` and `raise_errors`.

    - `tokens` (R, K + 1) holds the accepted drafts and the token after them, and `counts` (R) how many there are.
    - `errors` (R) is 0, or the index in `ERROR_CODES` of why the round failed. Such a round has no tokens.
    - `path` (R, K + 1) holds each accepted draft's index, and `finish` (R) an index in `FINISH_REASONS`.
    - `logprobs` and `token_ranks` (R, K + 1), `top_tokens` and `top_logprobs` (R, K + 1, N), and `chosen_logprobs`
      (R, K + 1, C) are None unless they were asked for.

    The padding is -1, or -inf in floats. To have results written to arrays of your own, make a Step of them, and
    pass it as `out`. They must not be resized afterwards. While a slot asks for log-probabilities, an `out` without
    `logprobs` is refused, unless `skip_logprobs` says that the engine reports them some other way.
    """

    ERROR_CODES = (None, "bad_shape", "bad_value", "no_token_allowed", "unknown_request", "too_large", "out_of_order")
    FINISH_REASONS = (None, "stop", "length")

    tokens = _Result()
    counts = _Result()
    errors = _Result()
    path = _Result()
    finish = _Result()
    logprobs = _Result()
    token_ranks = _Result()
    top_tokens = _Result()
    top_logprobs = _Result()
    chosen_logprobs = _Result()

    _arrays: dict[str, Array]
    _make_array: Callable[[str], Array]
    # This is set in a Step that has no room for log-probabilities, and was not told to skip them.
    _lacks_logprobs = False
    # The rest is set once the arrays have been checked for a place.
    _place: Place | None = None
    _views: list[View]
    _packed: bytes
    # This holds the views of the first so many rounds.
    _heads: "dict[int, Step]"

    def __init__(
        self,
        tokens: Array,
        counts: Array,
        errors: Array,
        *,
        path: Array = None,
        finish: Array = None,
        logprobs: Array = None,
        token_ranks: Array = None,
        top_tokens: Array = None,
        top_logprobs: Array = None,
        chosen_logprobs: Array = None,
        skip_logprobs: bool = False,
    ) -> None:
        given = (tokens, counts, errors, path, finish, logprobs, token_ranks, top_tokens, top_logprobs, chosen_logprobs)
        self._arrays = dict(zip(_NAMES, given, strict=True))
        self._lacks_logprobs = logprobs is None and not skip_logprobs

    def raise_errors(self) -> None:
        """Wait for the results, and raise RuntimeError if any round failed."""
        failed = [f"round {r} with {self.ERROR_CODES[code]}" for r, code in enumerate(self.errors.tolist()) if code]
        if failed:
            raise RuntimeError(f"{len(failed)} of {len(self.errors)} rounds failed: {', '.join(failed[:10])}")

    def tolist(self) -> list[list[int]]:
        """Wait for the results, and return each round's tokens without the padding. A failed round raises."""
        self.raise_errors()
        return [tokens[:count] for tokens, count in zip(self.tokens.tolist(), self.counts.tolist(), strict=True)]

    def __repr__(self) -> str:
        return f"Step(tokens={self.tokens!r}, counts={self.counts!r}, errors={self.errors!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy takes the arrays alone, and not the addresses that they had here."""
        return _step_of, ({name: getattr(self, name) for name in _NAMES},)


def _step_of(arrays: dict[str, Array]) -> Step:
    return Step(**arrays)


def _checked_step(place: Place, views: list[View], make_array: Callable[[str], Array]) -> Step:
    step = Step.__new__(Step)
    step._arrays = {}
    step._make_array = make_array
    _set_views(step, place, views)
    return step


def _set_views(step: Step, place: Place, views: list[View]) -> None:
    step._views = views
    step._packed = VERIFY_RESULTS.pack(*[field for view in views for field in view])
    step._heads = {}
    step._place = place


def fitted(out: Step, place: Place, rounds: int) -> Step:
    """Return the Step of the first so many rounds of another. Only its first use looks at the arrays."""
    if not isinstance(out, Step):
        raise ValueError(f"out is a {type(out).__name__}, expected a Step")
    if out._place is not place:
        _set_views(out, place, [_view_of(out, name, place) for name in _NAMES])
    _, room, width, _, _ = out._views[0]
    if rounds == room:
        return out
    if rounds not in out._heads:
        out._heads[rounds] = _head(out, place, rounds, room, width)
    return out._heads[rounds]


def _view_of(step: Step, name: str, place: Place) -> View:
    return place.written(name, getattr(step, name), FLOATS if name in _FLOATS else INTEGERS, name in _VECTORS)


def _head(out: Step, place: Place, rounds: int, room: int, width: int) -> Step:
    if rounds > room:
        raise ValueError(f"out has room for {room} rounds, expected at least the {rounds} of the step")
    views = []
    for name, view in zip(_NAMES, out._views, strict=True):
        rows_per_round = width if name in _BY_TOKEN else 1
        # An array with too few rows keeps that number, for the library to refuse.
        views.append((view[0], min(view[1], rounds * rows_per_round), *view[2:]))
    # The head holds the arrays and not the Step, since a cycle would keep a device's memory until a collection.
    arrays = {name: getattr(out, name) for name in _NAMES}

    def first_rounds(name: str) -> Array:
        array = arrays[name]
        if array is None:
            return None
        is_flat = name in _BY_TOKEN and array.ndim == 2
        return array[: rounds * width if is_flat else rounds]

    head = _checked_step(place, views, first_rounds)
    head._lacks_logprobs = out._lacks_logprobs
    return head


class _Part(NamedTuple):
    """Where one result lies in its block, in elements of its own type."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    type_name: str


class _Block(NamedTuple):
    """How all the results lie in one allocation of int32 words."""

    words: int
    parts: dict[str, _Part]
    # The fields of the views, with offsets in place of addresses, and where those are.
    fields: list[int]
    addresses: list[int]


@functools.lru_cache(maxsize=4096)
def _plan_block(rounds: int, width: int, alternatives: int, chosen: int, token_type: int) -> _Block:
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_VECTORS, (rounds,))
    shapes |= dict.fromkeys(("tokens", "path"), (rounds, width))
    if alternatives >= 0:
        shapes |= dict.fromkeys(("logprobs", "token_ranks"), (rounds, width))
        shapes |= dict.fromkeys(("top_tokens", "top_logprobs"), (rounds, width, alternatives))
    if chosen > 0:
        shapes["chosen_logprobs"] = (rounds, width, chosen)
    words = 0
    parts = {}
    fields: list[int] = []
    addresses = []
    for name in _NAMES:
        shape = shapes.get(name)
        if shape is None:
            fields += ABSENT
            continue
        # The tokens come first, so as int64 they are aligned, and their offset is 0 in either unit.
        code = token_type if name == "tokens" else FLOAT32 if name in _FLOATS else INT32
        strides = tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))
        parts[name] = _Part(words, shape, strides, _TYPE_NAMES[code])
        row_width = shape[-1] if len(shape) > 1 else 1
        addresses.append(len(fields))
        fields += (4 * words, rounds * width if name in _BY_TOKEN else rounds, row_width, row_width, code)
        words += math.prod(shape) * (2 if code == INT64 else 1)
    # Only an even number of words can be viewed as int64.
    return _Block(words + words % 2, parts, fields, addresses)


def new_step(
    place: Place, like: Array, rounds: int, width: int, room: tuple[int, int], token_type: int = INT32
) -> Step:
    """Allocate results of the same kind as an array. The room is the alternatives, or -1, and the chosen ids."""
    block = _plan_block(rounds, width, *room, token_type)
    memory, address = place.allocate(block.words, like)
    fields = block.fields.copy()
    for index in block.addresses:
        fields[index] += address
    # It has no place, so if it comes back as `out`, its arrays are viewed as a caller's are.
    step = Step.__new__(Step)
    step._arrays = {}
    step._make_array = functools.partial(_part_of, memory, block)
    step._packed = VERIFY_RESULTS.pack(*fields)
    step._lacks_logprobs = "logprobs" not in block.parts
    return step


def _part_of(memory: Array, block: _Block, name: str) -> Array:
    if name not in block.parts:
        return None
    offset, shape, strides, type_name = block.parts[name]
    if not hasattr(memory, "data_ptr"):
        return memory.view(type_name)[offset : offset + math.prod(shape)].reshape(shape)
    if type_name != "int32":
        memory = memory.view(getattr(sys.modules["torch"], type_name))
    return memory.as_strided(shape, strides, offset)
