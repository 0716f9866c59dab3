"""DoExchange without gRPC, for a stage on this machine. docs/service.md gives the framing."""

import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter

import pyarrow as pa

from ._flight import LOST, SILENCE_SECONDS

_LENGTH_BYTES = 4
_READ_BYTES = 1 << 16
# A GPU answers within this, and a sleeping thread takes longer to wake than a small step takes to verify.
_SPIN_SECONDS = 0.002

# What a stream raises if the stage has ended it, has gone, or takes no more connections.
BROKEN = (ConnectionError, FileNotFoundError, BlockingIOError)


class DirectStream:
    """After any failure it is of no more use.

    A heavy round may rightly take long, so there is no deadline. Whenever the stage has been silent for a while,
    `check_alive` is called, and raises if the stage is frozen.
    """

    def __init__(self, path: str, schema: pa.Schema, spins: bool, check_alive: Callable[[], None]) -> None:
        self.schema = schema
        self._spins = spins
        self._check_alive = check_alive
        self._verdict_schema: pa.Schema | None = None
        self._unread = bytearray()
        self._owes_answer = False
        self._socket = socket.socket(socket.AF_UNIX)
        # A socket's own timeout could not be told from a TimeoutError that a signal handler raises in mid-transfer.
        self._socket.setblocking(False)
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._writable = select.poll()
        self._writable.register(self._socket, select.POLLOUT)
        try:
            self._socket.connect(path)
            self._write(schema.serialize())
        except BaseException:
            self._socket.close()
            raise

    def exchange(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        self._owes_answer = True
        self._write(batch.serialize())
        if self._spins:
            self._spin()
        if self._verdict_schema is None:
            self._verdict_schema = pa.ipc.read_schema(self._read_message())
        answer = pa.ipc.read_record_batch(self._read_message(), self._verdict_schema)
        self._owes_answer = False
        return answer

    def _spin(self) -> None:
        deadline = perf_counter() + _SPIN_SECONDS
        while not self._readable.poll(0) and perf_counter() < deadline:
            os.sched_yield()  # The stage may have been woken on this very core.

    def _await(self, readiness: "select.poll") -> None:
        while not readiness.poll(1000 * SILENCE_SECONDS):
            self._check_alive()

    def _write(self, message: pa.Buffer) -> None:
        unsent = memoryview(message)
        while unsent:
            self._await(self._writable)
            sent = self._socket.send(unsent)
            unsent = unsent[sent:]

    def _receive(self) -> bytes:
        """Return the next bytes, or none if the stage has closed the stream."""
        self._await(self._readable)
        return self._socket.recv(_READ_BYTES)

    def _read(self, size: int) -> bytes:
        while len(self._unread) < size:
            received = self._receive()
            if not received:
                raise ConnectionError("the stage closed the stream")
            self._unread += received
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def _read_message(self) -> pa.Buffer:
        length = int.from_bytes(self._read(_LENGTH_BYTES), "little", signed=True)
        if length < 0:
            raise ConnectionError(self._read(-length).decode(errors="replace"))
        return pa.py_buffer(self._read(length))

    def close(self) -> None:
        """Wait until the stage has run a batch that is still unanswered, so that it cannot run after a later one."""
        if self._socket.fileno() < 0:
            return
        self._socket.shutdown(socket.SHUT_WR)
        if self._owes_answer:
            with suppress(*BROKEN, *LOST):
                self._check_alive()
                while self._receive():
                    pass
        self._socket.close()
