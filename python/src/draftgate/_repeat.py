"""The short way for a step that is laid out as the one before it, as most steps of a decode loop are.

Such a step differs only in its drafts, its round numbers and where its rows lie, so those are written into the message
that was last sent.
"""

import copy
import struct
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import pyarrow as pa

from ._matrix import Array, Matrix, integers, matrix
from ._step import Rows, Step
from ._transport import Place, Transport


class _Reference:
    """A *_ref column within a message."""

    def __init__(self, rows: Rows, column: pa.StructArray, start_of: Callable[[pa.Array], int]) -> None:
        self._form = rows.matrix.rows, rows.matrix.width, rows.matrix.dtype
        region, offset, stride = (column.field(name) for name in ("region", "offset", "stride"))
        self._place: Place = region[0].as_py(), offset[0].as_py(), stride[0].as_py()
        self._region_at, self._offset_at = start_of(region), start_of(offset)
        self._starts = [row * self._place[2] for row in accumulate(rows.counts[:-1], initial=0)]

    def move(self, message: bytearray, viewed: Matrix, place: Place | None) -> bool:
        """Point the column at other rows, if they are laid out alike."""
        if place is None or (viewed.rows, viewed.width, viewed.dtype) != self._form:
            return False
        if place == self._place:
            return True
        (region, offset, stride), (old_region, _, old_stride) = place, self._place
        if stride != old_stride or len(region) != len(old_region):
            return False
        regions = region.encode() * len(self._starts)
        message[self._region_at : self._region_at + len(regions)] = regions
        struct.pack_into(f"{len(self._starts)}q", message, self._offset_at, *[offset + at for at in self._starts])
        self._place = place
        return True


class Repeat:
    """The message of a step that had all its rows by reference."""

    def __init__(self, step: Step, settings: Any, batch: pa.RecordBatch) -> None:
        self.ids, self._settings = step.ids, copy.deepcopy(settings)
        self.message = bytearray(batch.serialize())
        whole = pa.py_buffer(self.message)
        within = pa.ipc.read_record_batch(whole, batch.schema)

        def start_of(column: pa.Array) -> int:
            return int(column.buffers()[-1].address - whole.address) if len(column) else 0

        drafts = within["draft_tokens"].values
        self._drafts = slice(start_of(drafts), start_of(drafts) + 8 * len(drafts))
        self._rounds, self._rounds_at = struct.Struct(f"{len(self.ids)}q"), start_of(within["round"])
        self._references = {name: _Reference(rows, within[name + "_ref"], start_of) for name, rows in step.rows.items()}

    def fill(self, settings: Any, draft_token_ids: Array, rounds: dict[str, int]) -> bool:
        """Write in a new step of the same requests and numbers of drafts. Return False if it differs in more."""
        try:
            if settings != self._settings:
                return False
        except (ValueError, RuntimeError):  # Settings that hold arrays cannot be compared.
            return False
        drafts = integers("draft_token_ids", draft_token_ids).tobytes()
        if len(drafts) != self._drafts.stop - self._drafts.start:
            return False
        self.message[self._drafts] = drafts
        self._rounds.pack_into(self.message, self._rounds_at, *[rounds.get(name, 0) for name in self.ids])
        return True

    def point_at(self, matrices: dict[str, Array | None], transport: Transport) -> list[Matrix] | None:
        """Write in where the rows lie, and return them to be kept until the answer. Return None if they differ."""
        kept = []
        for name, array in matrices.items():
            reference = self._references.get(name)
            if (array is None) != (reference is None):
                return None
            if reference is not None:
                kept.append(viewed := matrix(name, array))
                if not reference.move(self.message, viewed, transport.place(name, viewed)):
                    return None
        return kept
