"""A stream of batches has one schema, so a connection keeps one open for each schema that it has sent lately."""

from typing import Generic, Protocol, TypeVar

import pyarrow as pa

_MOST_STREAMS = 16


class _Stream(Protocol):
    schema: pa.Schema

    def close(self) -> None: ...


Stream = TypeVar("Stream", bound=_Stream)


class Streams(Generic[Stream]):
    """A stream stays listed until it is closed, so that `close` finds one whose use was interrupted."""

    def __init__(self) -> None:
        self._newest_first: list[Stream] = []

    def find(self, schema: pa.Schema) -> Stream | None:
        for stream in self._newest_first:
            if stream.schema.equals(schema):
                return stream
        return None

    def add(self, stream: Stream) -> None:
        self._newest_first.insert(0, stream)
        self._shrink(_MOST_STREAMS)

    def close(self) -> None:
        self._shrink(0)

    def _shrink(self, size: int) -> None:
        while len(self._newest_first) > size:
            self._newest_first[-1].close()
            self._newest_first.pop()
