"""The short way for a step that is laid out as the one before it, as most steps of a decode loop are.

Such a step differs only in its drafts, its round numbers and where its rows lie, so those are written into the message
that was last sent. The caches are cold by then, so what counts is how little code runs before it is sent again.
"""

import copy
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ._answer import Answer
from ._direct import DirectStream
from ._matrix import Array, Matrix, glance, integers, matrix
from ._step import Rows, Step
from ._transport import Transport, await_gpu

# It returns the values of a column, as they lie within the message.
Within = Callable[[pa.Array, type[np.generic]], NDArray[Any]]


class _Reference:
    """A *_ref column within a message."""

    def __init__(self, name: str, rows: Rows, column: pa.StructArray, within: Within) -> None:
        self._name = name
        regions, offsets = column.field("region"), column.field("offset")
        self._regions, self._offsets = within(regions, np.uint8).data, within(offsets, np.int64)
        self._region, self._offset, self._stride = regions[0].as_py(), offsets[0].as_py(), column[0]["stride"].as_py()
        self._starts = np.fromiter(accumulate(rows.counts[:-1], initial=0), np.int64) * self._stride
        self._shape = rows.matrix.rows, rows.matrix.width, rows.matrix.dtype
        self._form: tuple[Any, ...] | None = None
        self._span, self.gpu = rows.matrix.span, rows.matrix.gpu

    def move(self, array: Array, transport: Transport, kept: list[Matrix]) -> bool:
        """Point the column at other rows, if they are laid out alike. A copy that had to be made is added to `kept`."""
        address, form = glance(array)
        if form is None or form != self._form or (place := transport.in_place(address, self._span, self.gpu)) is None:
            kept.append(viewed := matrix(self._name, array))
            if (viewed.rows, viewed.width, viewed.dtype) != self._shape:
                return False
            if (found := transport.place(self._name, viewed)) is None or found[2] != self._stride:
                return False
            place, self._span, self.gpu = found[:2], viewed.span, viewed.gpu
            self._form = form if viewed.source is array and viewed.stride == self._stride else None
        region, offset = place
        if region != self._region:
            if len(region) != len(self._region):
                return False
            self._regions[:], self._region = region.encode() * len(self._starts), region
        if offset != self._offset:
            np.add(self._starts, offset, self._offsets)
            self._offset = offset
        return True


class Repeat:
    """The message of a step that had all its rows by reference, and the stream that it went on."""

    def __init__(self, step: Step, settings: Any, batch: pa.RecordBatch, stream: DirectStream) -> None:
        self.ids, self._settings, self._stream = step.ids, copy.deepcopy(settings), stream
        # How many more rounds each request has had since that step.
        self.steps = 0
        self._message = bytearray(batch.serialize())
        whole = pa.py_buffer(self._message)
        columns = pa.ipc.read_record_batch(whole, batch.schema)

        def within(column: pa.Array, dtype: type[np.generic]) -> NDArray[Any]:
            if len(column) == 0:
                return np.empty(0, dtype)
            values = column.buffers()[-1]
            count = len(column) * (len(column[0].as_py()) if pa.types.is_string(column.type) else 1)
            return np.frombuffer(self._message, dtype, count, values.address - whole.address)

        self._drafts = within(columns["draft_tokens"].values, np.int64)
        self._rounds = within(columns["round"], np.int64)
        self._rounds += 1
        self._references = {
            name: _Reference(name, rows, columns[name + "_ref"], within) for name, rows in step.rows.items()
        }

    def send(
        self, settings: Any, drafts: Array, matrices: dict[str, Array | None], transport: Transport
    ) -> Answer | None:
        """Send a new step of the same requests and numbers of drafts. Return None if it differs in more.

        Once it has returned None or raised, it is not to be used again.
        """
        try:
            if settings != self._settings:
                return None
        except (ValueError, RuntimeError):  # Settings that hold arrays cannot be compared.
            return None
        if type(drafts) is not np.ndarray or drafts.dtype.kind != "i":
            drafts = integers("draft_token_ids", drafts)
        if drafts.size != self._drafts.size:
            return None
        self._drafts[:] = drafts.ravel()

        kept: list[Matrix] = []
        gpus = set()
        for name, array in matrices.items():
            if (reference := self._references.get(name)) is None or array is None:
                if reference is not array:
                    return None
            elif not reference.move(array, transport, kept):
                return None
            elif reference.gpu is not None:
                gpus.add(reference.gpu)
        for gpu in gpus:
            await_gpu(gpu)

        try:
            self._stream.send(self._message)
            self._rounds += 1
            return self._stream.receive()
        except BaseException as error:
            self._stream.close()
            if isinstance(error, OSError):
                return None
            raise
