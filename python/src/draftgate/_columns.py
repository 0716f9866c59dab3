"""A step as the Arrow columns of docs/formats.md."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ._settings import KINDS, Kind, Normalized
from ._step import Rows, Step, indices_of

Columns = dict[str, pa.Array]

TOKENS = pa.list_(pa.int64())
_KIND_TYPES: dict[Kind, pa.DataType] = {
    "seed": pa.uint64(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "flag": pa.bool_(),
    "text": pa.string(),
    "tokens": TOKENS,
    "words": pa.list_(TOKENS),
    "bias": pa.map_(pa.int64(), pa.float64()),
}
SETTING_TYPES = {name: _KIND_TYPES[kind] for name, kind in KINDS.items()}


def step_columns(step: Step) -> Columns:
    """Return the columns of a step, but for its round numbers, its settings and the values of its rows."""
    columns = {
        "request_id": pa.array(step.ids, pa.string()),
        "draft_tokens": _token_lists(step.drafts, step.draft_counts),
    }
    if step.parents is not None:
        columns["draft_parents"] = _token_lists(step.parents, step.draft_counts)
    if any(step.last):
        columns["last"] = pa.array(step.last, pa.bool_())
    for name, rows in step.rows.items():
        if rows.token_ids is not None:
            columns["logit_ids" if name == "logits" else "draft_ids"] = inline(rows.token_ids, rows)
    return columns


def setting_columns(settings: Sequence[Normalized]) -> Columns:
    """Return a column for each setting that some request gives."""
    columns = {}
    for name in sorted({name for given in settings for name in given}):
        values = [given.get(name) for given in settings]
        if KINDS[name] == "bias":
            values = [None if bias is None else list(bias.items()) for bias in values]
        columns[name] = pa.array(values, SETTING_TYPES[name])
    return columns


def inline(values: NDArray[Any], rows: Rows) -> pa.Array:
    """Return each request's rows of `values`, or a null if it has none. Contiguous rows are not copied."""
    if sum(rows.counts) < len(values):
        values = values[indices_of(rows.starts, rows.counts)]
    height, width = values.shape
    each_row = pa.LargeListArray.from_arrays(np.arange(height + 1) * width, _flat(values))
    return pa.ListArray.from_arrays(_offsets(rows.counts), each_row, mask=_absent(rows.counts))


@lru_cache(maxsize=1024)
def reference(
    region: str, offset: int, width: int, stride: int, dtype: str, starts: tuple[int, ...], counts: tuple[int, ...]
) -> pa.Array:
    """Return a *_ref column. An engine's tensors come back to the same places, so most calls hit the cache."""
    requests = len(counts)
    fields = {
        "region": pa.array([region] * requests, pa.string()),
        "offset": _flat(offset + np.array(starts, np.int64) * stride),
        "rows": _flat(np.array(counts, np.int64)),
        "width": _flat(np.full(requests, width, np.int64)),
        "stride": _flat(np.full(requests, stride, np.int64)),
        "dtype": pa.array([dtype] * requests, pa.string()),
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=_absent(counts))


def _flat(values: NDArray[Any]) -> pa.Array:
    """Wrap the values, which is several times quicker than pyarrow's conversion."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [None, buffer])


@lru_cache(maxsize=256)
def _offsets(counts: tuple[int, ...]) -> pa.Array:
    return _flat(np.fromiter(accumulate(counts, initial=0), np.int32))


def _absent(counts: tuple[int, ...]) -> pa.Array | None:
    if 0 not in counts:
        return None
    return pa.array([count == 0 for count in counts], pa.bool_())


def _token_lists(tokens: NDArray[np.int64], counts: tuple[int, ...]) -> pa.Array:
    return pa.ListArray.from_arrays(_offsets(counts), _flat(tokens))
