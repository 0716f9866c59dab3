"""Finds the node that a client's session lives on."""

import random
from collections.abc import Sequence
from contextlib import closing

from pyarrow import flight

from ._link import Access, Link, as_uri

# A stage that was killed, that drains, or that cannot be reached gives one of these.
LOST = (flight.FlightUnavailableError, flight.FlightTimedOutError, flight.FlightCancelledError)


class Route:
    def __init__(self, nodes: str | Sequence[str], session: str, access: Access) -> None:
        self.is_fleet = not isinstance(nodes, str)
        self._uris = [as_uri(node, access) for node in ([nodes] if isinstance(nodes, str) else nodes)]
        if not self._uris:
            raise ValueError("the list of nodes is empty, expected at least one address")
        self.session, self._access = session, access
        self._owner: str | None = None

    def connect(self) -> Link:
        if not self.is_fleet:
            return Link(self._uris[0], self._access)
        failure = None
        for uri in random.SystemRandom().sample(self._uris, len(self._uris)):
            try:
                with closing(Link(uri, self._access)) as link:
                    self._owner = link.owner(self.session)
                break
            except LOST as error:
                failure = error
        # While no node can reach etcd, the last owner is still the best guess.
        if self._owner is None:
            raise flight.FlightUnavailableError(f"no node could place session {self.session!r}: {failure}")
        return Link(self._owner, self._access)
