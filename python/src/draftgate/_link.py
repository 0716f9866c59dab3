"""One connection to one stage."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import flight

_VERIFY = flight.FlightDescriptor.for_command(b"verify")
_MOST_EXCHANGES = 16
_ACTION_SECONDS = 30


class Access(NamedTuple):
    token: str | None = None
    root_certificates: bytes | None = None


def as_uri(address: str, access: Access) -> str:
    if address.startswith("unix:"):
        return "grpc+unix://" + address.removeprefix("unix:").removeprefix("//")
    if "://" in address:
        return address
    return ("grpc+tls://" if access.root_certificates else "grpc://") + address


class _Exchange(NamedTuple):
    schema: pa.Schema
    writer: flight.FlightStreamWriter
    reader: flight.FlightStreamReader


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
        self._exchanges: dict[tuple[Any, ...], _Exchange] = {}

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

    def exchange(self, columns: dict[str, pa.Array], kinds: tuple[Any, ...]) -> pa.RecordBatch:
        """Send one batch and return its answer. `kinds` tells apart the schemas that have the same names."""
        key = (*columns, kinds)
        exchange = self._exchanges.pop(key, None) or self._open(columns)
        try:
            exchange.writer.write_batch(pa.RecordBatch.from_arrays(list(columns.values()), schema=exchange.schema))
            answer = exchange.reader.read_chunk().data
        except StopIteration:
            _finish(exchange)
            raise flight.FlightUnavailableError(f"the stage at {self.uri} ended the stream") from None
        except (pa.ArrowException, OSError):
            _finish(exchange)  # If the stage gave a reason, this raises it.
            raise
        except BaseException:
            _abandon(exchange)
            raise
        self._exchanges[key] = exchange
        return answer

    def _open(self, columns: dict[str, pa.Array]) -> _Exchange:
        if len(self._exchanges) == _MOST_EXCHANGES:
            _abandon(self._exchanges.pop(next(iter(self._exchanges))))
        schema = pa.schema([(name, column.type) for name, column in columns.items()])
        writer, reader = self._client.do_exchange(_VERIFY, self._call_options(None))
        writer.begin(schema)
        return _Exchange(schema, writer, reader)

    def close(self) -> None:
        while self._exchanges:
            _abandon(self._exchanges.popitem()[1])
        self._client.close()


def _finish(exchange: _Exchange) -> None:
    exchange.writer.close()


def _abandon(exchange: _Exchange) -> None:
    exchange.reader.cancel()
    with suppress(pa.ArrowException, OSError):
        exchange.writer.close()
