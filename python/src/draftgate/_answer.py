"""Reads the columns that every step needs straight from a batch's IPC message.

Making pyarrow's objects for a batch takes longer than a small step does, so that is left until one is asked for.
"""

from collections.abc import Iterator
from itertools import pairwise

import pyarrow as pa

_PREFIX_WORDS = 2
# These are field numbers in Arrow's Message.fbs: of Message, and then of RecordBatch.
_HEADER, _NODES, _BUFFERS = 2, 1, 2
# An array has a length and a count of nulls, and a buffer an offset and a length. Each fits in the low of two words.
_ENTRY_WORDS, _SECOND = 4, 2


def _arrays(kind: pa.DataType) -> Iterator[pa.DataType]:
    yield kind
    for i in range(kind.num_fields):
        yield from _arrays(kind.field(i).type)


class Layout:
    """How many words into a header's lists each column has its count of nulls, and its buffer of values or offsets."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self.nulls: dict[str, int] = {}
        self.values: dict[str, int] = {}
        arrays = buffers = 0
        for field in schema:
            self.nulls[field.name] = arrays * _ENTRY_WORDS + _SECOND
            self.values[field.name] = (buffers + 1) * _ENTRY_WORDS
            for kind in _arrays(field.type):
                arrays, buffers = arrays + 1, buffers + kind.num_buffers


def _follow(words: memoryview, table: int, field: int) -> int:
    """Return the word that a field of a FlatBuffers table points to."""
    half = 2 * table - words[table] // 2 + 2 + field
    at = table + (words[half // 2] >> 16 * (half % 2) & 0xFFFF) // 4
    return at + words[at] // 4


class Answer:
    """One uncompressed message of verdicts."""

    def __init__(self, message: bytes, layout: Layout) -> None:
        self._message, self._layout = message, layout
        words = self._words = memoryview(message).cast("i")
        header = _follow(words, _PREFIX_WORDS + words[_PREFIX_WORDS] // 4, _HEADER)
        self._arrays, self._buffers = _follow(words, header, _NODES) + 1, _follow(words, header, _BUFFERS) + 1
        self.rows = words[self._arrays]

    def __reduce__(self) -> tuple[type["Answer"], tuple[bytes, Layout]]:
        return Answer, (self._message, self._layout)

    def batch(self) -> pa.RecordBatch:
        return pa.ipc.read_record_batch(pa.py_buffer(self._message), self._layout.schema)

    def has_any(self, column: str) -> bool:
        """Return whether a column holds anything but nulls."""
        return self._words[self._arrays + self._layout.nulls[column]] < self.rows

    def integers(self, column: str) -> memoryview:
        """Return a column of int32 that has no nulls."""
        return self._buffer(self._layout.values[column])

    def lists(self, column: str) -> list[list[int]]:
        """Return a column of lists of int32 that has no nulls."""
        offsets = self._layout.values[column]
        flat = self._buffer(offsets + 2 * _ENTRY_WORDS).tolist()
        return [flat[start:end] for start, end in pairwise(self._buffer(offsets))]

    def _buffer(self, entry: int) -> memoryview:
        words, entry = self._words, self._buffers + entry
        start = _PREFIX_WORDS + (words[1] + words[entry]) // 4
        return words[start : start + words[entry + _SECOND] // 4]
