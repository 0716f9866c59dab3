"""A step as the columns of a reduced recording."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ._columns import TOKENS, Columns
from ._matrix import Array, as_float32, is_tensor
from ._reduce import Context, Reduced, RoundReducer
from ._step import PADDING, Rows, Step, starts_of

_FLOAT_ROWS = pa.list_(pa.list_(pa.float32()))
_INTEGER_ROWS = pa.list_(pa.list_(pa.int32()))
ROW_TYPES = {
    "logits": _FLOAT_ROWS,
    "logit_ids": _INTEGER_ROWS,
    "logits_rest": _FLOAT_ROWS,
    "mask": _INTEGER_ROWS,
    "draft_probs": _FLOAT_ROWS,
    "draft_logits": _FLOAT_ROWS,
    "draft_ids": _INTEGER_ROWS,
    "draft_rest": _FLOAT_ROWS,
}

_Cells = dict[str, Sequence[NDArray[Any]] | None]


class _Round(NamedTuple):
    # The request's place in the step.
    request: int
    context: Context
    vocab: int
    # Its drafts and its emitted tokens.
    tokens: list[int]


def reduced_columns(step: Step, contexts: list[Context], emitted: list[list[int]], top: int) -> Columns:
    """Return the columns that hold a step's rows, and those that reducing them changes."""
    if step.rows["logits"].token_ids is not None:
        raise ValueError("logit_ids is given to a recorder that has top, expected whole rows: sparse ones need no top")
    width = step.rows["logits"].matrix.width
    vocabs = [_vocab(context, width) for context in contexts]
    all_drafts = []
    cells = []
    for request, start in enumerate(starts_of(step.draft_counts)):
        drafts = step.drafts[start : start + step.draft_counts[request]].tolist()
        # A draft in the rows' padding counts as never made. A reduced row has no width that would tell so.
        drafts = [PADDING if vocabs[request] <= draft < width else draft for draft in drafts]
        all_drafts.append(drafts)
        cells.append(_cells(step, _Round(request, contexts[request], vocabs[request], drafts + emitted[request]), top))
    columns = {name: pa.array([each.get(name) for each in cells], kind) for name, kind in ROW_TYPES.items()}
    return columns | {"draft_tokens": pa.array(all_drafts, TOKENS), "vocab_size": pa.array(vocabs, pa.int64())}


def _vocab(context: Context, width: int) -> int:
    vocab: int = context.settings.get("vocab_size", -1)
    if vocab == -1:
        return width
    if not 0 < vocab <= width:
        raise ValueError(f"vocab_size is {vocab}, expected 1 to the width of logits, {width}")
    return vocab


def _cells(step: Step, round_: _Round, top: int) -> _Cells:
    request = round_.request
    reducer = RoundReducer(round_.context, round_.vocab, round_.tokens, top)
    mask = _own_rows(step.rows["mask"], request) if "mask" in step.rows else None
    targets, words = reducer.targets(_own_rows(step.rows["logits"], request), mask)
    cells = _by_column(targets, "logit_ids", "logits", "logits_rest") | {"mask": words}
    for name in ("draft_probs", "draft_logits"):
        rows = step.rows.get(name)
        if rows is not None and rows.counts[request] > 0:
            ids = _draft_ids(step, rows, round_)
            drafts = reducer.drafts(_own_rows(rows, request), ids, targets, are_probs=name == "draft_probs")
            cells |= _by_column(drafts, "draft_ids", name, "draft_rest")
    return cells


def _by_column(rows: list[Reduced], ids: str, values: str, rest: str) -> _Cells:
    return {ids: [row.ids for row in rows], values: [row.values for row in rows], rest: [row.rest for row in rows]}


def _span(rows: Rows, request: int) -> slice:
    return slice(rows.starts[request], rows.starts[request] + rows.counts[request])


def _own_rows(rows: Rows, request: int) -> Array:
    """Return a request's rows where they lie: a mask as int32, and any others as float32."""
    matrix = rows.matrix._replace(source=rows.matrix.source[_span(rows, request)])
    if not is_tensor(matrix.source):
        return matrix.on_host() if matrix.dtype == "int32" else as_float32(matrix)
    return matrix.source.int() if matrix.dtype == "int32" else matrix.source.detach().float()


def _draft_ids(step: Step, rows: Rows, round_: _Round) -> NDArray[np.int64] | None:
    """Return the token of each value of a request's draft rows, unless that is its column."""
    if rows.token_ids is not None:
        return rows.token_ids[_span(rows, round_.request)]
    if step.draft_id_map is not None:
        return step.draft_id_map
    id_map = round_.context.settings.get("draft_id_map")
    return np.array(id_map, np.int64) if id_map else None
