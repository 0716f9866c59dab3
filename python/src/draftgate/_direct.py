"""DoExchange without gRPC, for a stage on this machine. docs/service.md gives the framing."""

import os
import select
import socket
from time import perf_counter

import pyarrow as pa

from ._answer import Answer, Layout

_LENGTH_BYTES = 4
_READ_BYTES = 1 << 16
# A GPU answers within this, and a sleeping thread takes longer to wake than a small step takes to verify.
_SPIN_SECONDS = 0.002


class DirectStream:
    """Any failure is an OSError, after which the stream is of no use."""

    def __init__(self, path: str, schema: pa.Schema, spins: bool) -> None:
        self.schema, self.closed = schema, False
        self._layout: Layout | None = None
        self._socket = socket.socket(socket.AF_UNIX)
        self._spins, self._arrivals = spins, select.poll()
        self._arrivals.register(self._socket, select.POLLIN)
        self._unread = b""
        try:
            self._socket.connect(path)
            self.send(schema.serialize())
        except OSError:
            self.close()
            raise

    def exchange(self, batch: pa.RecordBatch) -> Answer:
        self.send(batch.serialize())
        return self.receive()

    def send(self, message: pa.Buffer | bytearray) -> None:
        self._socket.sendall(message)

    def receive(self) -> Answer:
        if self._spins:
            deadline = perf_counter() + _SPIN_SECONDS
            while not self._arrivals.poll(0) and perf_counter() < deadline:
                os.sched_yield()  # The stage may have been woken on this very core.
        if self._layout is None:
            self._layout = Layout(pa.ipc.read_schema(pa.py_buffer(self._message())))
        return Answer(self._message(), self._layout)

    def _message(self) -> bytes:
        data = self._unread
        while len(data) < _LENGTH_BYTES:
            data += self._read(_READ_BYTES)
        length = int.from_bytes(data[:_LENGTH_BYTES], "little", signed=True)
        end = _LENGTH_BYTES + abs(length)
        while len(data) < end:
            data += self._read(end - len(data), socket.MSG_WAITALL)
        message, self._unread = data[_LENGTH_BYTES:end], data[end:]
        if length < 0:
            raise ConnectionError(message.decode(errors="replace"))
        return message

    def _read(self, most: int, flags: int = 0) -> bytes:
        if data := self._socket.recv(most, flags):
            return data
        raise ConnectionError("the stage closed the stream")

    def close(self) -> None:
        self.closed = True
        self._socket.close()
