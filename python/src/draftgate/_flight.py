"""Every use of gRPC: the calls that one connection makes through Arrow Flight."""

import ctypes
import json
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import flight

from ._streams import Streams

# A stage that was killed, that drains, or that cannot be reached gives one of these.
LOST = (flight.FlightUnavailableError, flight.FlightTimedOutError, flight.FlightCancelledError)

# A stage that has been silent for this long is asked for a sign of life, and is lost if it gives none in as long again.
SILENCE_SECONDS = 4

_VERIFY = flight.FlightDescriptor.for_command(b"verify")
_GRPC_OPTIONS = [
    # Regions last as long as their connection, so it is neither shared nor closed for being idle.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.client_idle_timeout_ms", 2**31 - 1),
    # A machine that loses power closes no socket.
    ("grpc.keepalive_time_ms", 1000 * SILENCE_SECONDS),
    ("grpc.keepalive_timeout_ms", 1000 * SILENCE_SECONDS),
    ("grpc.http2.ping_timeout_ms", 1000 * SILENCE_SECONDS),
    ("grpc.http2.max_pings_without_data", 0),
]


class Access(NamedTuple):
    token: str | None = None
    root_certificates: bytes | None = None


class _Exchange:
    """One DoExchange call."""

    def __init__(self, client: flight.FlightClient, options: flight.FlightCallOptions, schema: pa.Schema) -> None:
        self.schema = schema
        self._owes_answer = False
        self._writer, self._reader = client.do_exchange(_VERIFY, options)
        _grpc_objects.add(self)
        self._writer.begin(schema)

    def exchange(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        self._owes_answer = True
        try:
            self._writer.write_batch(batch)
            answer = self._reader.read_chunk().data
        except (StopIteration, pa.ArrowException, OSError) as error:
            self._owes_answer = False
            self._writer.close()  # If the stage gave a reason, this raises it.
            if isinstance(error, StopIteration):
                raise flight.FlightUnavailableError("the stage ended the stream") from None
            raise
        self._owes_answer = False
        return answer

    def close(self) -> None:
        if not self._owes_answer:
            self._reader.cancel()
        # Unless the call was cancelled, this waits until the stage has run all that it was sent.
        with suppress(pa.ArrowException, OSError):
            self._writer.close()


class FlightChannel:
    def __init__(self, uri: str, access: Access) -> None:
        _grpc_processes.add(os.getpid())
        self._headers = []
        if access.token:
            self._headers.append((b"authorization", b"Bearer " + access.token.encode()))
        self._client = flight.FlightClient(uri, tls_root_certs=access.root_certificates, generic_options=_GRPC_OPTIONS)
        _grpc_objects.add(self)
        self._streams: Streams[_Exchange] = Streams()

    def _call_options(self, seconds: float | None) -> flight.FlightCallOptions:
        return flight.FlightCallOptions(timeout=seconds, headers=self._headers)

    def action(self, name: str, arguments: dict[str, Any], seconds: float) -> dict[str, Any]:
        action = flight.Action(name, json.dumps(arguments).encode())
        (result,) = self._client.do_action(action, self._call_options(seconds))
        reply: dict[str, Any] = json.loads(result.body.to_pybytes())
        return reply

    def locate(self, session: str) -> str | None:
        """Return the URI of the node that a session lives on, or None if that is this one."""
        descriptor = flight.FlightDescriptor.for_path(session)
        info = self._client.get_flight_info(descriptor, self._call_options(SILENCE_SECONDS))
        locations = info.endpoints[0].locations
        return str(locations[0].uri.decode()) if locations else None

    def exchange(self, batch: pa.RecordBatch, instance: str) -> pa.RecordBatch:
        """Send one batch of rounds to the stage that calls itself `instance`, and return its verdicts."""
        stream = self._streams.find(batch.schema)
        if stream is None:
            check_instance(self.action, instance)
            stream = _Exchange(self._client, self._call_options(None), batch.schema)
            self._streams.add(stream)
        return stream.exchange(batch)

    def close(self) -> None:
        self._streams.close()
        self._client.close()


def check_instance(action: Callable[[str, dict[str, Any], float], dict[str, Any]], instance: str) -> None:
    """Raise unless the same stage still answers. gRPC would connect to a new one without a word."""
    try:
        reply = action("describe", {}, SILENCE_SECONDS)
    except flight.FlightTimedOutError as error:
        raise flight.FlightUnavailableError("the stage has stopped answering") from error
    if reply["instance"] != instance:
        raise flight.FlightUnavailableError("the stage was restarted, and has lost its requests and regions")


# gRPC's threads do not survive a fork, but its state says that they run. So in the child of a process that has used it,
# a new call hangs, and so may the destructor of an inherited object, which also writes to the parent's socket.
_grpc_processes: set[int] = set()
_grpc_objects: "weakref.WeakSet[FlightChannel | _Exchange]" = weakref.WeakSet()


def grpc_is_usable() -> bool:
    return _grpc_processes <= {os.getpid()}


def _never_destroy_inherited_objects() -> None:
    """A reference that nobody owns is the only kind that outlasts the interpreter's clean-up at exit."""
    for inherited in list(_grpc_objects):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


os.register_at_fork(after_in_child=_never_destroy_inherited_objects)
