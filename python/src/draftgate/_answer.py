"""Reads the columns that every step needs straight from a batch's IPC message.

Making pyarrow's objects for a batch takes longer than a small step does, so that is left until one is asked for.
"""

from collections.abc import Iterator

import pyarrow as pa

_PREFIX_BYTES = 8
# These are field numbers in Arrow's Message.fbs: of Message, and then of RecordBatch.
_HEADER, _NODES, _BUFFERS = 2, 1, 2


def _arrays(kind: pa.DataType) -> Iterator[pa.DataType]:
    yield kind
    for i in range(kind.num_fields):
        yield from _arrays(kind.field(i).type)


class Layout:
    """The number of each column's first array and first buffer."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self.places: dict[str, tuple[int, int]] = {}
        arrays = buffers = 0
        for field in schema:
            self.places[field.name] = arrays, buffers
            for kind in _arrays(field.type):
                arrays, buffers = arrays + 1, buffers + kind.num_buffers


class Answer:
    """One uncompressed message of verdicts."""

    def __init__(self, message: bytes, layout: Layout) -> None:
        self._message, self._layout = message, layout
        view = memoryview(message)
        words, halves = view.cast("i"), view.cast("H")

        def follow(table: int, field: int) -> int:
            at = table + halves[(table - words[table // 4]) // 2 + 2 + field]
            return at + words[at // 4]

        def numbers(vector: int) -> list[int]:
            return view[vector + 4 : vector + 4 + 16 * words[vector // 4]].cast("q").tolist()

        header = follow(_PREFIX_BYTES + words[_PREFIX_BYTES // 4], _HEADER)
        # Each array has a length and a count of nulls, and each buffer an offset and a length.
        self._arrays, self._buffers = numbers(follow(header, _NODES)), numbers(follow(header, _BUFFERS))
        self._body = _PREFIX_BYTES + words[1]
        self.rows = self._arrays[0]

    def batch(self) -> pa.RecordBatch:
        return pa.ipc.read_record_batch(pa.py_buffer(self._message), self._layout.schema)

    def has_any(self, column: str) -> bool:
        """Return whether a column holds anything but nulls."""
        return self._arrays[2 * self._layout.places[column][0] + 1] < self.rows

    def integers(self, column: str) -> memoryview:
        """Return a column of int32 that has no nulls."""
        return self._int32(self._layout.places[column][1] + 1, self.rows)

    def lists(self, column: str) -> list[list[int]]:
        """Return a column of lists of int32 that has no nulls."""
        if self.rows == 0:
            return []
        first = self._layout.places[column][1]
        ends = self._int32(first + 1, self.rows + 1).tolist()
        flat = self._int32(first + 3, ends[-1]).tolist()
        return [flat[ends[i] : ends[i + 1]] for i in range(self.rows)]

    def _int32(self, buffer: int, count: int) -> memoryview:
        start = self._body + self._buffers[2 * buffer]
        return memoryview(self._message)[start : start + 4 * count].cast("i")
