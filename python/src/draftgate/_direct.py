"""DoExchange without gRPC, for a stage on this machine. docs/service.md gives the framing."""

import socket

import pyarrow as pa

from ._answer import Answer, Layout

_LENGTH_BYTES = 4


class DirectStream:
    """Any failure is an OSError, after which the stream is of no use."""

    def __init__(self, path: str, schema: pa.Schema) -> None:
        self.schema = schema
        self._layout: Layout | None = None
        self._socket = socket.socket(socket.AF_UNIX)
        self._unread = b""
        try:
            self._socket.connect(path)
            self._socket.sendall(schema.serialize())
        except OSError:
            self.close()
            raise

    def exchange(self, batch: pa.RecordBatch) -> Answer:
        return self.send(batch.serialize())

    def send(self, message: pa.Buffer | bytearray) -> Answer:
        self._socket.sendall(message)
        if self._layout is None:
            self._layout = Layout(pa.ipc.read_schema(pa.py_buffer(self._message())))
        return Answer(self._message(), self._layout)

    def _message(self) -> bytes:
        data = self._unread
        while len(data) < _LENGTH_BYTES:
            data += self._receive(1 << 16)
        length = int.from_bytes(data[:_LENGTH_BYTES], "little", signed=True)
        end = _LENGTH_BYTES + abs(length)
        while len(data) < end:
            data += self._receive(end - len(data), socket.MSG_WAITALL)
        message, self._unread = data[_LENGTH_BYTES:end], data[end:]
        if length < 0:
            raise ConnectionError(message.decode(errors="replace"))
        return message

    def _receive(self, most: int, flags: int = 0) -> bytes:
        if data := self._socket.recv(most, flags):
            return data
        raise ConnectionError("the stage closed the stream")

    def close(self) -> None:
        self._socket.close()
