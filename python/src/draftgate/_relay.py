"""Flight for a forked child, in which gRPC cannot run: a fresh interpreter makes the calls on its behalf.

Calls and their results cross a private socket pair as pickles. Direct streams do not come this way.
"""

import os
import pickle
import socket
import subprocess
import sys
from contextlib import closing, suppress
from typing import Any

import pyarrow as pa
from pyarrow import flight

from ._flight import Access, FlightChannel

_EXIT_SECONDS = 30


class RelayedChannel:
    """It has the methods of FlightChannel. Each ends in time because the call that it stands for does."""

    def __init__(self, uri: str, access: Access) -> None:
        self._socket, far_end = socket.socketpair()
        self._socket.settimeout(None)
        self._replies = self._socket.makefile("rb")
        command = [sys.executable, "-c", f"import {__name__} as relay; relay.serve()"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with far_end:
            self._process = subprocess.Popen(command, stdin=far_end.fileno(), env=environment, start_new_session=True)
        self._socket.sendall(pickle.dumps((uri, access)))

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            self._socket.sendall(pickle.dumps((method, arguments)))
            error_type, result = pickle.load(self._replies)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise flight.FlightUnavailableError("the process that relays this client's calls has ended") from error
        if error_type is not None:
            raise error_type(result)
        return result

    def action(self, name: str, arguments: dict[str, Any], seconds: float) -> dict[str, Any]:
        reply: dict[str, Any] = self._call("action", name, arguments, seconds)
        return reply

    def locate(self, session: str) -> str | None:
        uri: str | None = self._call("locate", session)
        return uri

    def exchange(self, batch: pa.RecordBatch, instance: str) -> pa.RecordBatch:
        return self._call("exchange", batch, instance)

    def close(self) -> None:
        """Wait for the relay to finish a call that was interrupted here, so that it cannot reach the stage later."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._replies.close()
        self._socket.close()
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def serve() -> None:
    """Make the calls that arrive on standard input, until it closes."""
    client = socket.socket(fileno=sys.stdin.fileno())
    client.settimeout(None)
    calls = client.makefile("rb")
    with suppress(OSError, EOFError, pickle.UnpicklingError), closing(FlightChannel(*pickle.load(calls))) as channel:
        while True:
            method, arguments = pickle.load(calls)
            reply: tuple[type[Exception] | None, Any]
            try:
                reply = (None, _make_call(channel, method, arguments))
            except Exception as error:
                reply = (type(error), str(error))
            client.sendall(pickle.dumps(reply))


def _make_call(channel: FlightChannel, method: str, arguments: tuple[Any, ...]) -> Any:
    if method != "action" or "fd" not in arguments[1]:
        return getattr(channel, method)(*arguments)
    # The stage looks for a region's descriptor in the process that connected to it, which is this one.
    name, body, seconds = arguments
    with open(f"/proc/{os.getppid()}/fd/{body['fd']}", "r+b") as memory:
        return channel.action(name, body | {"fd": memory.fileno()}, seconds)
