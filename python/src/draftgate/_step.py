"""One decode step in vLLM's flat layout, as Arrow columns."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from . import _settings
from ._matrix import Array, Matrix, integers, listed, matrix

RequestId = str | int


class Rows(NamedTuple):
    """A matrix, and how many of its rows each request has. A request with none gets a null."""

    matrix: Matrix
    counts: tuple[int, ...]


class Step(NamedTuple):
    ids: tuple[str, ...]
    columns: dict[str, pa.Array]
    rows: dict[str, Rows]
    last: Sequence[bool]


def spelled(request_id: RequestId) -> str:
    return request_id if isinstance(request_id, str) else str(int(request_id))


def make_step(
    request_ids: Sequence[RequestId],
    draft_token_ids: Array,
    num_draft_tokens: Array,
    matrices: dict[str, Array | None],
    ids: dict[str, Array | None],
    draft_parents: Array | None,
    settings: _settings.SettingsArgument,
    last: bool | Sequence[bool],
) -> Step:
    names = tuple(map(spelled, request_ids))
    drafts = tuple(listed(num_draft_tokens))
    if len(drafts) != len(names) or min(drafts, default=0) < 0:
        raise ValueError(f"num_draft_tokens is {list(drafts)}, expected a count for each of the {len(names)} requests")
    if len(set(names)) != len(names):
        raise ValueError("request_ids holds an id twice, expected one round of each request")
    columns = {"request_id": _text(names), "draft_tokens": token_lists("draft_token_ids", draft_token_ids, drafts)}
    if draft_parents is not None:
        columns["draft_parents"] = token_lists("draft_parents", draft_parents, drafts)
    rows = {name: _rows(name, array, drafts) for name, array in matrices.items() if array is not None}
    for name, array in ids.items():
        if array is not None:
            columns[name] = _sparse_ids(name, integers(name, array), rows)
    ends = [bool(last)] * len(names) if isinstance(last, bool | np.bool_) else [bool(end) for end in last]
    if len(ends) != len(names):
        raise ValueError(f"last has {len(ends)} entries, expected one for each of the {len(names)} requests")
    if any(ends):
        columns["last"] = pa.array(ends)
    return Step(names, columns | _settings.columns(settings, len(names)), rows, ends)


@lru_cache(maxsize=64)
def _text(names: tuple[str, ...]) -> pa.Array:
    return pa.array(names, pa.string())


@lru_cache(maxsize=256)
def _offsets(counts: tuple[int, ...]) -> pa.Buffer:
    return pa.py_buffer(np.fromiter(accumulate(counts, initial=0), np.int32))


@lru_cache(maxsize=256)
def _with_bonus(drafts: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(count + 1 for count in drafts)


def flat(values: NDArray[Any], kind: pa.DataType) -> pa.Array:
    """Wrap contiguous values, which is several times quicker than pyarrow's conversion."""
    return pa.Array.from_buffers(kind, values.size, [None, pa.py_buffer(values)])


def token_lists(name: str, values: Array, counts: tuple[int, ...]) -> pa.Array:
    tokens = integers(name, values)
    if tokens.size != sum(counts):
        raise ValueError(f"{name} has {tokens.size} entries, expected the {sum(counts)} of num_draft_tokens")
    children = [flat(tokens, pa.int64())]
    return pa.Array.from_buffers(_settings.TOKENS, len(counts), [None, _offsets(counts)], children=children)


def _rows(name: str, array: Array, drafts: tuple[int, ...]) -> Rows:
    viewed, total = matrix(name, array), sum(drafts)
    if viewed.rows == total + len(drafts):
        return Rows(viewed, _with_bonus(drafts))
    if name.startswith("draft_") and viewed.rows == total:
        return Rows(viewed, drafts)
    expected = f"{total} (one for each draft), or " if name.startswith("draft_") else ""
    raise ValueError(
        f"{name} has {viewed.rows} rows, expected {expected}{total + len(drafts)} "
        f"(one for each of the {total} drafts, and one more for each of the {len(drafts)} requests)"
    )


def _sparse_ids(name: str, ids: NDArray[np.int64], rows: dict[str, Rows]) -> pa.Array:
    values = rows["logits"] if name == "logit_ids" else rows.get("draft_probs") or rows.get("draft_logits")
    if values is None or ids.shape != (values.matrix.rows, values.matrix.width):
        raise ValueError(f"{name} has the shape {ids.shape}, expected that of the values whose tokens it names")
    return inline(ids, values.counts)


def inline(values: NDArray[Any], counts: tuple[int, ...]) -> pa.Array:
    """Return a list of rows for each request, without copying rows that are contiguous."""
    rows, width = values.shape
    elements = flat(np.ascontiguousarray(values), pa.from_numpy_dtype(values.dtype))
    each_row = pa.LargeListArray.from_arrays(np.arange(rows + 1) * width, elements)
    absent = pa.array([count == 0 for count in counts], pa.bool_()) if 0 in counts else None
    return pa.ListArray.from_arrays(np.frombuffer(_offsets(counts), np.int32), each_row, mask=absent)


@lru_cache(maxsize=1024)
def reference(region: str, offset: int, width: int, stride: int, dtype: str, counts: tuple[int, ...]) -> pa.Array:
    """Return a *_ref column. An engine's tensors come back to the same places, so most calls are repeats."""
    rows = np.array(counts, np.int64)
    fields = {
        "region": _text((region,) * len(counts)),
        "offset": flat(offset + (np.cumsum(rows) - rows) * stride, pa.int64()),
        "rows": flat(rows, pa.int64()),
        "width": flat(np.full(len(counts), width, np.int64), pa.int64()),
        "stride": flat(np.full(len(counts), stride, np.int64), pa.int64()),
        "dtype": _text((dtype,) * len(counts)),
    }
    absent = pa.array(rows == 0) if 0 in counts else None
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=absent)
