"""One connection to one stage."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
from pyarrow import flight

from ._direct import BROKEN, DirectStream
from ._flight import LOST, Access, FlightChannel, check_instance, grpc_is_usable
from ._relay import RelayedChannel
from ._settings import KINDS
from ._streams import Streams

_UNIX = "grpc+unix://"
_ACTION_SECONDS = 30
# A stage that does not list its columns is older than these settings, and would only warn of them.
_LATER_SETTINGS = frozenset({"filter_order", "filter_drafts", "logprob_token_ids", "draft_id_map"})

Result = TypeVar("Result")


class StageInfo(NamedTuple):
    """What a stage says of itself."""

    # A random name, which changes when it is restarted.
    instance: str
    protocol: int
    # The input columns that it reads.
    columns: frozenset[str]
    # Whether it tells a round that is sent again from a different one with the same number.
    checks_resends: bool
    takes_regions: bool
    takes_direct_streams: bool
    has_gpu: bool


def as_uri(address: str, access: Access) -> str:
    if address.startswith("unix:"):
        return _UNIX + address.removeprefix("unix:").removeprefix("//")
    if "://" in address:
        return address
    scheme = "grpc+tls://" if access.root_certificates else "grpc://"
    return scheme + address


def open_channel(uri: str, access: Access) -> FlightChannel | RelayedChannel:
    return FlightChannel(uri, access) if grpc_is_usable() else RelayedChannel(uri, access)


class Link:
    """Once an exchange has raised, the link is good only for releasing regions and for closing."""

    def __init__(self, uri: str, access: Access) -> None:
        self.uri = uri
        self.is_lost = False
        self._direct_streams: Streams[DirectStream] = Streams()
        self._channel = open_channel(uri, access)
        try:
            self.stage = _stage_info(self.action("describe"))
        except BaseException:
            self._channel.close()
            raise
        self._is_direct = self.stage.takes_direct_streams and uri.startswith(_UNIX)

    def _call(self, call: Callable[..., Result], *arguments: Any) -> Result:
        """Remember that the stage was lost, so that clearing up does not wait for it all over again."""
        if self.is_lost:
            raise flight.FlightUnavailableError(f"the stage at {self.uri} was lost")
        try:
            return call(*arguments)
        except LOST:
            self.is_lost = True
            raise

    def action(self, name: str, **arguments: Any) -> dict[str, Any]:
        return self._call(self._channel.action, name, arguments, _ACTION_SECONDS)

    def cancel(self, request_id: str) -> bool:
        return bool(self.action("cancel", request_id=request_id)["cancelled"])

    def exchange(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Send one batch of rounds, and return its verdicts."""
        if self._is_direct:
            try:
                return self._direct_stream(batch.schema).exchange(batch)
            except BROKEN:
                # Sending the same rounds again is harmless, and Flight has the exception that fits the failure.
                self._direct_streams.close()
        return self._call(self._channel.exchange, batch, self.stage.instance)

    def _direct_stream(self, schema: pa.Schema) -> DirectStream:
        stream = self._direct_streams.find(schema)
        if stream is None:
            self._check_alive()
            spins = self.stage.has_gpu  # A stage on the CPU needs the core that spinning would take.
            stream = DirectStream(self.uri.removeprefix(_UNIX), schema, spins, self._check_alive)
            self._direct_streams.add(stream)
        return stream

    def _check_alive(self) -> None:
        self._call(check_instance, self._channel.action, self.stage.instance)

    def close(self) -> None:
        self._direct_streams.close()
        self._channel.close()
        self.is_lost = True


def _stage_info(description: dict[str, Any]) -> StageInfo:
    return StageInfo(
        instance=description["instance"],
        protocol=description.get("protocol", 1),
        columns=frozenset(description.get("columns", KINDS.keys() - _LATER_SETTINGS)),
        checks_resends=description.get("checks_resends", False),
        takes_regions=description["regions"],
        takes_direct_streams=description["direct"],
        has_gpu=any(device["name"].startswith("cuda") for device in description["devices"]),
    )
