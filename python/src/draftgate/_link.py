"""One connection to one stage."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import flight

from ._answer import Answer, Layout
from ._direct import DirectStream

_VERIFY = flight.FlightDescriptor.for_command(b"verify")
_UNIX = "grpc+unix://"
_MOST_STREAMS = 16
_ACTION_SECONDS = 30


class Access(NamedTuple):
    token: str | None = None
    root_certificates: bytes | None = None


def as_uri(address: str, access: Access) -> str:
    if address.startswith("unix:"):
        return _UNIX + address.removeprefix("unix:").removeprefix("//")
    if "://" in address:
        return address
    return ("grpc+tls://" if access.root_certificates else "grpc://") + address


class _FlightStream:
    def __init__(self, client: flight.FlightClient, options: flight.FlightCallOptions, schema: pa.Schema) -> None:
        self.schema, self.closed = schema, False
        self._writer, self._reader = client.do_exchange(_VERIFY, options)
        self._writer.begin(schema)
        self._layout: Layout | None = None

    def exchange(self, batch: pa.RecordBatch) -> Answer:
        try:
            self._writer.write_batch(batch)
            verdicts = self._reader.read_chunk().data
        except (StopIteration, pa.ArrowException, OSError) as error:
            self._writer.close()  # If the stage gave a reason, this raises it.
            if isinstance(error, StopIteration):
                raise flight.FlightUnavailableError("the stage ended the stream") from None
            raise
        self._layout = self._layout or Layout(verdicts.schema)
        return Answer(verdicts.serialize().to_pybytes(), self._layout)

    def close(self) -> None:
        self.closed = True
        self._reader.cancel()
        with suppress(pa.ArrowException, OSError):
            self._writer.close()


class Link:
    """A stream has one schema, so a link keeps a stream open for each set of columns that it has sent lately."""

    def __init__(self, uri: str, access: Access) -> None:
        self.uri = uri
        self._headers = [(b"authorization", b"Bearer " + access.token.encode())] if access.token else []
        options = [
            # Regions last as long as their connection, so it is neither shared nor closed for being idle.
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.client_idle_timeout_ms", 2**31 - 1),
            # A machine that loses power closes no socket.
            ("grpc.keepalive_time_ms", 4000),
            ("grpc.keepalive_timeout_ms", 4000),
            ("grpc.http2.ping_timeout_ms", 4000),
            ("grpc.http2.max_pings_without_data", 0),
        ]
        self._client = flight.FlightClient(uri, tls_root_certs=access.root_certificates, generic_options=options)
        self._streams: dict[tuple[Any, ...], _FlightStream | DirectStream] = {}
        self._direct = self.has_gpu = False
        self._instance: str | None = None
        # The batch that was sent last and its stream, if that is a direct one.
        self.latest: tuple[pa.RecordBatch, DirectStream] | None = None

    def _call_options(self, seconds: float | None) -> flight.FlightCallOptions:
        return flight.FlightCallOptions(timeout=seconds, headers=self._headers)

    def action(self, name: str, **arguments: Any) -> dict[str, Any]:
        action = flight.Action(name, json.dumps(arguments).encode())
        (result,) = self._client.do_action(action, self._call_options(_ACTION_SECONDS))
        reply: dict[str, Any] = json.loads(result.body.to_pybytes())
        return reply

    def owner(self, session: str) -> str:
        """Return the URI of the node that a session lives on."""
        info = self._client.get_flight_info(flight.FlightDescriptor.for_path(session), self._call_options(4))
        locations = info.endpoints[0].locations
        return str(locations[0].uri.decode()) if locations else self.uri

    def describe(self) -> dict[str, Any]:
        stage = self.action("describe")
        if self._instance not in (None, stage["instance"]):
            raise flight.FlightUnavailableError(f"the stage at {self.uri} was restarted")
        self._instance, self._direct = stage["instance"], stage["direct"] and self.uri.startswith(_UNIX)
        self.has_gpu = any(device["name"].startswith("cuda") for device in stage["devices"])
        return stage

    def exchange(self, columns: dict[str, pa.Array], kinds: tuple[Any, ...]) -> Answer:
        """Send one batch and return its answer. `kinds` tells apart the schemas that have the same names."""
        if self._direct:
            # Sending a round again is harmless, and Flight has the exception that fits the failure.
            with suppress(OSError):
                return self._exchange(columns, kinds, direct=True)
        return self._exchange(columns, kinds, direct=False)

    def _exchange(self, columns: dict[str, pa.Array], kinds: tuple[Any, ...], direct: bool) -> Answer:
        key = (*columns, kinds, direct)
        if (stream := self._streams.pop(key, None)) is None or stream.closed:
            stream = self._open(columns, direct)
        try:
            batch = pa.RecordBatch.from_arrays(list(columns.values()), schema=stream.schema)
            answer = stream.exchange(batch)
        except BaseException:
            stream.close()
            raise
        self._streams[key], self.latest = stream, (batch, stream) if isinstance(stream, DirectStream) else None
        return answer

    def _open(self, columns: dict[str, pa.Array], direct: bool) -> _FlightStream | DirectStream:
        self.describe()  # gRPC would connect to a new stage without a word, and that has neither requests nor regions.
        if len(self._streams) == _MOST_STREAMS:
            self._streams.pop(next(iter(self._streams))).close()
        schema = pa.schema([(name, column.type) for name, column in columns.items()])
        if direct:
            # A stage on the CPU needs the core that spinning would take.
            return DirectStream(self.uri.removeprefix(_UNIX), schema, spins=self.has_gpu)
        return _FlightStream(self._client, self._call_options(None), schema)

    def close(self) -> None:
        while self._streams:
            self._streams.popitem()[1].close()
        self._client.close()
