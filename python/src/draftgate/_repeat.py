"""The short way for a step that is laid out as the one before it, as most steps of a decode loop are.

Such a step differs only in its drafts and round numbers, so those are written into the message that was last sent.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ._matrix import Array, integers, listed


def _layout(array: Array | None) -> object:
    if isinstance(array, np.ndarray):
        return array.ctypes.data, array.shape, array.strides, array.dtype
    if array is not None and hasattr(array, "data_ptr"):
        return array.data_ptr(), array.shape, array.stride(), array.dtype
    return None if array is None else object()


def outline(request_ids: Sequence[Any], num_draft_tokens: Array, matrices: dict[str, Array | None]) -> list[Any]:
    """Return what two steps must share, besides their settings."""
    return [listed(request_ids), listed(num_draft_tokens), *map(_layout, matrices.values())]


class Repeat:
    def __init__(self, shape: list[Any], settings: Any, ids: tuple[str, ...], batch: pa.RecordBatch) -> None:
        self._shape, self._settings, self.ids = shape, copy.deepcopy(settings), ids
        self.message = bytearray(batch.serialize())
        whole = pa.py_buffer(self.message)
        within = pa.ipc.read_record_batch(whole, batch.schema)

        def view(column: pa.Array) -> NDArray[np.int64]:
            offset = column.buffers()[1].address - whole.address if len(column) else 0
            return np.frombuffer(self.message, np.int64, len(column), offset)

        self._drafts, self._rounds = view(within["draft_tokens"].values), view(within["round"])

    def fill(self, shape: list[Any], settings: Any, draft_token_ids: Array, rounds: dict[str, int]) -> bool:
        """Make the message that of a new step, if it is laid out alike."""
        try:
            if shape != self._shape or settings != self._settings:
                return False
        except (ValueError, RuntimeError):  # Settings that hold arrays cannot be compared.
            return False
        drafts = integers("draft_token_ids", draft_token_ids)
        if drafts.size != self._drafts.size:
            return False
        self._drafts[:], self._rounds[:] = drafts.reshape(-1), [rounds.get(name, 0) for name in self.ids]
        return True
