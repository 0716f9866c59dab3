"""Saves an engine's steps for `pipeline run`, `audit` and `report`. It needs no stage."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
from numpy.typing import NDArray

from ._columns import SETTING_TYPES, TOKENS, Columns, inline, setting_columns, step_columns
from ._guard import Guard
from ._matrix import Array, Matrix, as_float32, integers
from ._reduce import Context
from ._reduced_columns import ROW_TYPES, reduced_columns
from ._settings import Normalized, SettingsArgument, oversized
from ._slots import rows_by_draft, without_undrafted
from ._step import PADDING, Flags, IdMapCache, RequestId, Step, draft_counts, id_text, make_step

_LOGIT_TYPES = {"float32": pa.float32(), "float16": pa.float16(), "bfloat16": pa.uint16()}


class _Request(NamedTuple):
    next_round: int = 0
    # The draft_id_map that the file has for it.
    id_map: tuple[int, ...] | None = None
    # Only a recorder that reduces rows keeps this up to date.
    context: Context = Context()


class Recorder:
    """Writes one Arrow file, which is whole once the recorder is closed. `--salvage` reads one that never was.

    The path is that of a new file or of a named pipe. An open binary file, such as the standard input of
    `pipeline audit -`, will do too, and is closed with the recorder.

    With `top`, each row is reduced to that many of its best tokens, the tokens that the round and its settings
    involve, and the mass of the rest. Such a recording is small, and serves `audit` and `report` but not `run`.

    It serves one thread at a time, in the process that made it.
    """

    def __init__(self, path: str | os.PathLike[str] | BinaryIO, *, top: int | None = None) -> None:
        if top is not None and top < 2:
            raise ValueError(f"top is {top}, expected 2 or more, or None for whole rows")
        self._top = top
        self._file = _open(path)
        self._guard = Guard("recorder")
        self._writer: pa.RecordBatchFileWriter | None = None
        # The first step decides these two.
        self._logits_type = "float32"
        self._schema = pa.schema([])
        self._requests: dict[str, _Request] = {}
        # The ids that `end` has freed, which a replay learns from their next round.
        self._ended: set[str] = set()
        self._id_maps = IdMapCache()
        # True while the file and the counts may disagree. It stays so if a write fails or is interrupted.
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
        num_emitted: Array | None = None,
        draft_probs: Array | None = None,
        draft_logits: Array | None = None,
        slots: Array | None = None,
        has_q: Flags = True,
        mask: Array | None = None,
        draft_parents: Array | None = None,
        logit_ids: Array | None = None,
        draft_ids: Array | None = None,
        settings: SettingsArgument = None,
        last: Flags = False,
    ) -> None:
        """Save one step, given as for `Client.verify`, with the logits as the model gave them, before any setting.

        `emitted` is what the engine output for each request: lists of tokens, or a matrix. The matrix is padded
        with -1, or `num_emitted` says how much of each row counts.

        With `slots`, which has each request's slot, the draft rows have the shape (slots, drafts, vocabulary),
        and a draft of -1 is a place that was never drafted. That is how vLLM 0.35 keeps them.
        """
        if slots is not None:
            counts = draft_counts(num_draft_tokens, len(request_ids))
            draft_probs = rows_by_draft("draft_probs", draft_probs, slots, counts)
            draft_logits = rows_by_draft("draft_logits", draft_logits, slots, counts)
        step = make_step(
            request_ids,
            draft_token_ids,
            num_draft_tokens,
            logits,
            draft_probs=draft_probs,
            draft_logits=draft_logits,
            has_q=has_q,
            mask=mask,
            draft_parents=draft_parents,
            logit_ids=logit_ids,
            draft_ids=draft_ids,
            settings=settings,
            last=last,
        )
        if slots is not None:
            step = without_undrafted(step)
        columns = step_columns(step)
        if emitted is not None:
            columns["emitted"] = _emitted(emitted, num_emitted, len(step.ids))
        elif num_emitted is not None:
            raise ValueError("num_emitted is given alone, expected it beside emitted")
        elif self._top is not None:
            raise ValueError("emitted is missing, expected it in every step of a recorder that has top")
        with self._guard:
            self._append(step, columns)

    def _append(self, step: Step, columns: Columns) -> None:
        if self._broken:
            raise OSError(f"{getattr(self._file, 'name', 'the recording')} missed a step, so it takes no more")
        requests = [self._requests.get(name, _Request()) for name in step.ids]
        settings = self._settings(step, requests)
        writer = self._writer or self._begin(step.rows["logits"].matrix.dtype)
        columns |= setting_columns(settings)
        columns["round"] = pa.array([request.next_round for request in requests], pa.int64())
        columns["recorded_reset"] = pa.array([name in self._ended for name in step.ids], pa.bool_())
        contexts = [request.context for request in requests]
        if self._top is None:
            for name, rows in step.rows.items():
                columns[name] = inline(self._stored(name, rows.matrix), rows)
        else:
            emitted = columns["emitted"].to_pylist()
            contexts = [context.given(given) for context, given in zip(contexts, step.settings, strict=True)]
            columns |= reduced_columns(step, contexts, emitted, self._top)
            contexts = [context.after(tokens) for context, tokens in zip(contexts, emitted, strict=True)]
        arrays = [columns.get(field.name, pa.nulls(len(step.ids), field.type)) for field in self._schema]
        batch = pa.RecordBatch.from_arrays(arrays, schema=self._schema)

        self._broken = True
        writer.write_batch(batch)
        self._file.flush()
        self._ended.difference_update(step.ids)
        for index, name in enumerate(step.ids):
            if step.last[index]:
                self._requests.pop(name, None)
            else:
                id_map = settings[index].get("draft_id_map", requests[index].id_map)
                self._requests[name] = _Request(requests[index].next_round + 1, id_map, contexts[index])
        self._broken = False

    def _settings(self, step: Step, requests: list[_Request]) -> list[Normalized]:
        """Return the step's settings, with its shared draft_ids for each request that does not have them yet."""
        # Reduced rows have the target's ids already.
        id_map = self._id_maps.setting(step.draft_id_map if self._top is None else None)
        each = []
        for index, settings in enumerate(step.settings):
            message = oversized(settings)
            if message is not None:
                raise ValueError(f"request {step.ids[index]!r}: {message}")
            needs_map = id_map is not None and id_map is not requests[index].id_map and step.has_q(index)
            each.append(settings | {"draft_id_map": id_map} if needs_map else settings)
        return each

    def end(self, request_id: RequestId) -> None:
        """Say that a request is over, if its last step did not. Its id can then be used again."""
        name = id_text(request_id)
        with self._guard:
            if name in self._requests:
                self._ended.add(name)
                del self._requests[name]

    def _stored(self, name: str, matrix: Matrix) -> NDArray[Any]:
        """Return rows in the type that the file has for their column."""
        if name == "mask" or (name == "logits" and matrix.dtype == self._logits_type):
            return matrix.on_host()
        if name == "logits" and self._logits_type != "float32":
            raise ValueError(f"logits are {matrix.dtype}, expected the {self._logits_type} of the first step")
        return as_float32(matrix)

    def _begin(self, logits_type: str) -> pa.RecordBatchFileWriter:
        self._logits_type = logits_type
        self._schema = _file_schema(logits_type, is_reduced=self._top is not None)
        self._broken = True
        self._writer = pa.ipc.new_file(self._file, self._schema)
        self._broken = False
        return self._writer

    def close(self) -> None:
        """Finish the file. In a forked child it does nothing, because the file is the parent's."""
        if self._guard.is_inherited or self._file.closed:
            return
        with self._guard, self._file:
            if not self._broken:
                writer = self._writer or self._begin("float32")
                writer.close()


def _open(path: str | os.PathLike[str] | BinaryIO) -> BinaryIO:
    """Opening a named pipe waits for its reader."""
    if not isinstance(path, str | bytes | int | os.PathLike):
        return path
    is_pipe = not isinstance(path, int) and Path(os.fsdecode(path)).is_fifo()
    return open(path, "wb") if is_pipe else open(path, "xb")


def _file_schema(logits_type: str, is_reduced: bool) -> pa.Schema:
    """A file has one schema, so it has every column that a later step may need."""

    def rows_of(element: pa.DataType) -> pa.DataType:
        return pa.list_(pa.large_list(element))

    types = {
        "request_id": pa.string(),
        "round": pa.int64(),
        "draft_tokens": TOKENS,
        "draft_parents": TOKENS,
        "emitted": TOKENS,
        "last": pa.bool_(),
        "recorded_reset": pa.bool_(),
        "logits": rows_of(_LOGIT_TYPES[logits_type]),
        "draft_probs": rows_of(pa.float32()),
        "draft_logits": rows_of(pa.float32()),
        "logit_ids": rows_of(pa.int64()),
        "draft_ids": rows_of(pa.int64()),
        "mask": rows_of(pa.int32()),
        **SETTING_TYPES,
    }
    if is_reduced:
        types |= ROW_TYPES
    return pa.schema(types, {"draftgate.recording.version": "2"})


def _emitted(emitted: Array, num_emitted: Array | None, requests: int) -> pa.Array:
    if len(emitted) != requests:
        raise ValueError(f"emitted has {len(emitted)} entries, expected one for each of the {requests} requests")
    rows = [integers("emitted", row).ravel().tolist() for row in emitted]
    if num_emitted is not None:
        counts = integers("num_emitted", num_emitted).ravel().tolist()
        if len(counts) != requests or any(not 0 <= count <= len(row) for count, row in zip(counts, rows, strict=True)):
            raise ValueError(f"num_emitted is {counts}, expected how much counts of each of the {requests} rows")
        rows = [row[:count] for count, row in zip(counts, rows, strict=True)]
    for row in rows:
        while row and row[-1] == PADDING:
            row.pop()
    return pa.array(rows, TOKENS)
