"""Saves an engine's steps for `pipeline run`, `audit` and `report`. It needs no stage."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from . import _settings
from ._matrix import Array, Matrix, integers
from ._step import RequestId, inline, make_step, spelled

_PADDING = -1


def _rows_of(element: pa.DataType) -> pa.DataType:
    return pa.list_(pa.large_list(element))


def _widened(matrix: Matrix) -> NDArray[np.float32]:
    values = matrix.on_host()
    if matrix.dtype == "bfloat16":
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32, copy=False)


class Recorder:
    """Writes one Arrow file, which is whole once the recorder is closed. `--salvage` reads one that never was."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = open(path, "xb")  # noqa: SIM115 - close() closes it
        self._writer: pa.RecordBatchFileWriter | None = None
        self._schema = pa.schema([])
        self._logits_type = "float32"
        self._rounds: dict[str, int] = {}
        self._ended: set[str] = set()
        self._broken = False

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def record(
        self,
        request_ids: Sequence[RequestId],
        draft_token_ids: Array,
        num_draft_tokens: Array,
        logits: Array,
        *,
        emitted: Array | None = None,
        draft_probs: Array | None = None,
        draft_logits: Array | None = None,
        mask: Array | None = None,
        draft_parents: Array | None = None,
        logit_ids: Array | None = None,
        draft_ids: Array | None = None,
        settings: _settings.SettingsArgument = None,
        last: bool | Sequence[bool] = False,
    ) -> None:
        """Save one step, given as for `Client.verify`, with the logits as the model gave them, before any setting.

        `emitted` is what the engine output for each request: lists of tokens, or a matrix padded with -1.
        """
        matrices = {"logits": logits, "draft_probs": draft_probs, "draft_logits": draft_logits, "mask": mask}
        ids = {"logit_ids": logit_ids, "draft_ids": draft_ids}
        step = make_step(request_ids, draft_token_ids, num_draft_tokens, matrices, ids, draft_parents, settings, last)
        writer = self._writer or self._begin(step.rows["logits"].matrix.dtype)
        columns = dict(step.columns)
        columns["round"] = pa.array([self._rounds.get(name, 0) for name in step.ids], pa.int64())
        columns["recorded_reset"] = pa.array([name in self._ended for name in step.ids], pa.bool_())
        for name, (matrix, counts) in step.rows.items():
            columns[name] = inline(self._stored(name, matrix), counts)
        if emitted is not None:
            columns["emitted"] = _emitted(emitted, len(step.ids))
        arrays = [columns.get(field.name, pa.nulls(len(step.ids), field.type)) for field in self._schema]
        batch = pa.RecordBatch.from_arrays(arrays, schema=self._schema)
        if self._broken:
            raise OSError(f"{self._file.name} missed a step, so it takes no more")
        self._broken = True
        writer.write_batch(batch)
        self._file.flush()
        self._broken = False
        self._ended.difference_update(step.ids)
        for name, ends in zip(step.ids, step.last, strict=True):
            self._rounds[name] = self._rounds.get(name, 0) + 1
            if ends:
                del self._rounds[name]

    def end(self, request_id: RequestId) -> None:
        """Say that a request is over, if its last step did not. Its id can then be used again."""
        if self._rounds.pop(spelled(request_id), None) is not None:
            self._ended.add(spelled(request_id))

    def _stored(self, name: str, matrix: Matrix) -> NDArray[Any]:
        if name == "mask" or (name == "logits" and matrix.dtype == self._logits_type):
            return matrix.on_host()
        if name == "logits" and self._logits_type != "float32":
            raise ValueError(f"logits are {matrix.dtype}, expected the {self._logits_type} of the first step")
        return _widened(matrix)

    def _begin(self, logits_type: str) -> pa.RecordBatchFileWriter:
        element = {"float32": pa.float32(), "float16": pa.float16(), "bfloat16": pa.uint16()}[logits_type]
        types = {
            "request_id": pa.string(),
            "round": pa.int64(),
            **dict.fromkeys(("draft_tokens", "draft_parents", "emitted"), _settings.TOKENS),
            **dict.fromkeys(("last", "recorded_reset"), pa.bool_()),
            "logits": _rows_of(element),
            **dict.fromkeys(("draft_probs", "draft_logits"), _rows_of(pa.float32())),
            **dict.fromkeys(("logit_ids", "draft_ids"), _rows_of(pa.int64())),
            "mask": _rows_of(pa.int32()),
            **_settings.TYPES,
        }
        self._logits_type, self._schema = logits_type, pa.schema(types, {"draftgate.recording.version": "1"})
        self._writer = pa.ipc.new_file(self._file, self._schema)
        return self._writer

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file:
            if not self._broken:
                (self._writer or self._begin("float32")).close()


def _emitted(emitted: Array, requests: int) -> pa.Array:
    if len(emitted) != requests:
        raise ValueError(f"emitted has {len(emitted)} entries, expected one for each of the {requests} requests")
    rows = [integers("emitted", row).reshape(-1).tolist() for row in emitted]
    for row in rows:
        while row and row[-1] == _PADDING:
            row.pop()
    return pa.array(rows, _settings.TOKENS)
