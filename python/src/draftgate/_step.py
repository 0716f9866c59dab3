"""The arguments of one decode step, checked against each other. A step has one round of each of its requests."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._matrix import Array, Matrix, integers, matrix
from ._settings import Normalized, SettingsArgument, each_request

RequestId = str | int
Flags = bool | Sequence[bool]

# The token that fills a place where nothing was drafted or emitted.
PADDING = -1


class Rows(NamedTuple):
    """A matrix, and the part of it that each request uses. A request that uses no rows has none of this kind."""

    matrix: Matrix
    starts: tuple[int, ...]
    counts: tuple[int, ...]
    # For sparse rows, the token of each value.
    token_ids: NDArray[np.int64] | None = None


class Step(NamedTuple):
    ids: tuple[str, ...]
    draft_counts: tuple[int, ...]
    # These two hold the drafts of all the requests, one request after another.
    drafts: NDArray[np.int64]
    parents: NDArray[np.int64] | None
    # The matrices that were given, by the name of their column.
    rows: dict[str, Rows]
    # The target's token for each column of a narrow drafter's rows.
    draft_id_map: NDArray[np.int64] | None
    settings: list[Normalized]
    last: list[bool]

    def has_q(self, request: int) -> bool:
        return any(name.startswith("draft_") and rows.counts[request] > 0 for name, rows in self.rows.items())


class IdMapCache:
    """Gives the same tuple for as long as a drafter's map is unchanged, so that `is` tells who has been sent it."""

    def __init__(self) -> None:
        self._latest: tuple[NDArray[np.int64], tuple[int, ...]] = (np.empty(0, np.int64), ())

    def setting(self, id_map: NDArray[np.int64] | None) -> tuple[int, ...] | None:
        if id_map is None:
            return None
        if not np.array_equal(id_map, self._latest[0]):
            self._latest = (id_map.copy(), tuple(id_map.tolist()))
        return self._latest[1]


def id_text(request_id: RequestId) -> str:
    """The stage takes the integer 7 and the text "7" for the same id."""
    return request_id if isinstance(request_id, str) else str(int(request_id))


def make_step(
    request_ids: Sequence[RequestId],
    draft_token_ids: Array,
    num_draft_tokens: Array,
    logits: Array,
    *,
    draft_probs: Array | None,
    draft_logits: Array | None,
    has_q: Flags,
    mask: Array | None,
    draft_parents: Array | None,
    logit_ids: Array | None,
    draft_ids: Array | None,
    settings: SettingsArgument,
    last: Flags,
) -> Step:
    """Check the arguments that `Client.verify` and `Recorder.record` share."""
    ids = tuple(map(id_text, request_ids))
    if len(set(ids)) != len(ids):
        raise ValueError("request_ids holds an id twice, expected one round of each request")
    counts = draft_counts(num_draft_tokens, len(ids))
    drafts = _drafts(draft_token_ids, counts)
    parents = None if draft_parents is None else _one_for_each_draft("draft_parents", draft_parents, counts)

    rows = {"logits": _rows("logits", logits, counts)}
    if mask is not None:
        rows["mask"] = _rows("mask", mask, counts)
    if logit_ids is not None:
        rows["logits"] = _sparse("logit_ids", integers("logit_ids", logit_ids), rows["logits"])

    q_flags = each_flag("has_q", has_q, len(ids))
    q_ids = None if draft_ids is None else integers("draft_ids", draft_ids)
    if q_ids is not None and draft_probs is None and draft_logits is None:
        raise ValueError("draft_ids is given alone, expected it beside draft_probs or draft_logits")
    for name, array in (("draft_probs", draft_probs), ("draft_logits", draft_logits)):
        if array is not None:
            rows[name] = _draft_rows(name, array, counts, q_flags, q_ids)

    each_settings = each_request(settings, len(ids))
    id_map = q_ids if q_ids is not None and q_ids.ndim == 1 else None
    if id_map is not None and any("draft_id_map" in given for given in each_settings):
        raise ValueError("draft_ids has one dimension and settings has a draft_id_map, expected one of them")
    return Step(ids, counts, drafts, parents, rows, id_map, each_settings, each_flag("last", last, len(ids)))


def draft_counts(num_draft_tokens: Array, requests: int) -> tuple[int, ...]:
    counts = integers("num_draft_tokens", num_draft_tokens).ravel().tolist()
    if len(counts) != requests or min(counts, default=0) < 0:
        raise ValueError(f"num_draft_tokens is {counts}, expected a count for each of the {requests} requests")
    return tuple(counts)


def each_flag(name: str, flags: Flags, requests: int) -> list[bool]:
    if isinstance(flags, bool | np.bool_):
        return [bool(flags)] * requests
    if len(flags) != requests:
        raise ValueError(f"{name} has {len(flags)} entries, expected one for each of the {requests} requests")
    return [bool(flag) for flag in flags]


def starts_of(counts: Sequence[int]) -> tuple[int, ...]:
    """Return where each of several runs starts, when they follow each other."""
    return tuple(accumulate(counts, initial=0))[:-1]


def indices_of(starts: Sequence[int], counts: Sequence[int]) -> NDArray[np.int64]:
    """Return every index within the given runs."""
    runs = zip(starts, counts, strict=True)
    return np.array([index for start, count in runs for index in range(start, start + count)], np.int64)


def _with_bonus(counts: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(count + 1 for count in counts)


def _drafts(draft_token_ids: Array, counts: tuple[int, ...]) -> NDArray[np.int64]:
    tokens = integers("draft_token_ids", draft_token_ids)
    if counts and tokens.size == sum(counts) + len(counts):
        if tokens.ndim == 2 and len(tokens) == len(counts) and len(set(counts)) > 1:
            raise ValueError(
                f"draft_token_ids has the shape {tokens.shape} and num_draft_tokens is {list(counts)}, "
                "expected the drafts packed request after request"
            )
        # There is an id for each row of logits, so a request's first is the token that its drafts follow.
        return np.delete(tokens, starts_of(_with_bonus(counts)))
    return _one_for_each_draft("draft_token_ids", tokens, counts)


def _one_for_each_draft(name: str, values: Array, counts: tuple[int, ...]) -> NDArray[np.int64]:
    flat = integers(name, values).ravel()
    if flat.size != sum(counts):
        raise ValueError(f"{name} has {flat.size} entries, expected the {sum(counts)} of num_draft_tokens")
    return flat


def _rows(name: str, array: Array, counts: tuple[int, ...]) -> Rows:
    viewed = matrix(name, array)
    drafts = sum(counts)
    requests = len(counts)
    is_q = name.startswith("draft_")
    if viewed.rows == drafts + requests:
        row_counts = _with_bonus(counts)
    elif is_q and viewed.rows == drafts:
        row_counts = counts
    else:
        alternative = f"{drafts} (one for each draft), or " if is_q else ""
        raise ValueError(
            f"{name} has {viewed.rows} rows, expected {alternative}{drafts + requests} "
            f"(one for each of the {drafts} drafts, and one more for each of the {requests} requests)"
        )
    return Rows(viewed, starts_of(row_counts), row_counts)


def _draft_rows(
    name: str, array: Array, counts: tuple[int, ...], has_q: list[bool], token_ids: NDArray[np.int64] | None
) -> Rows:
    rows = _rows(name, array, counts)
    used = tuple(count if flag else 0 for count, flag in zip(rows.counts, has_q, strict=True))
    rows = rows._replace(counts=used)
    if token_ids is None:
        return rows
    if token_ids.ndim != 1:
        return _sparse("draft_ids", token_ids, rows)
    if token_ids.size != rows.matrix.width:
        raise ValueError(f"draft_ids has {token_ids.size} entries, expected the {rows.matrix.width} of a row of {name}")
    return rows


def _sparse(name: str, token_ids: NDArray[np.int64], rows: Rows) -> Rows:
    if token_ids.shape != (rows.matrix.rows, rows.matrix.width):
        raise ValueError(f"{name} has the shape {token_ids.shape}, expected that of the values whose tokens it names")
    return rows._replace(token_ids=token_ids)
