"""DoExchange without gRPC, for a stage on this machine. docs/service.md gives the framing."""

import socket

import pyarrow as pa

_LENGTH_BYTES = 4


class DirectStream:
    """Any failure is an OSError, after which the stream is of no use."""

    def __init__(self, path: str, schema: pa.Schema) -> None:
        self.schema = schema
        self._verdict_schema: pa.Schema | None = None
        self._socket = socket.socket(socket.AF_UNIX)
        self._unread = b""
        try:
            self._socket.connect(path)
            self._socket.sendall(schema.serialize())
        except OSError:
            self.close()
            raise

    def exchange(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return self.send(batch.serialize())

    def send(self, message: pa.Buffer | bytearray) -> pa.RecordBatch:
        self._socket.sendall(message)
        if self._verdict_schema is None:
            self._verdict_schema = pa.ipc.read_schema(self._message())
        return pa.ipc.read_record_batch(self._message(), self._verdict_schema)

    def _message(self) -> pa.Buffer:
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
        return pa.py_buffer(message)

    def _receive(self, most: int, flags: int = 0) -> bytes:
        if data := self._socket.recv(most, flags):
            return data
        raise ConnectionError("the stage closed the stream")

    def close(self) -> None:
        self._socket.close()
