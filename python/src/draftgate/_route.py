"""Finds the node that a client's session lives on."""

import random
from collections.abc import Sequence
from contextlib import closing

from pyarrow import flight

from ._flight import LOST, Access
from ._link import Link, as_uri, open_channel


class Route:
    """`nodes` is the address of a single stage, or a list of some nodes of a fleet."""

    def __init__(self, nodes: str | Sequence[str], session: str, access: Access) -> None:
        self.is_fleet = not isinstance(nodes, str)
        self.session = session
        self._access = access
        addresses = [nodes] if isinstance(nodes, str) else nodes
        self._uris = [as_uri(address, access) for address in addresses]
        if not self._uris:
            raise ValueError("the list of nodes is empty, expected at least one address")
        self._owner: str | None = None

    def connect(self) -> Link:
        uri = self._find_owner() if self.is_fleet else self._uris[0]
        return Link(uri, self._access)

    def _find_owner(self) -> str:
        failure = None
        # An engine often seeds the `random` module, and its clients would then all ask the same node first.
        for uri in random.SystemRandom().sample(self._uris, len(self._uris)):
            try:
                with closing(open_channel(uri, self._access)) as channel:
                    self._owner = channel.locate(self.session) or uri
                break
            except LOST as error:
                failure = error
        # While no node can reach etcd, the last owner is still the best guess.
        if self._owner is None:
            raise flight.FlightUnavailableError(f"no node could place session {self.session!r}: {failure}")
        return self._owner
