"""Three real processes and a real etcd, all on loopback."""

import json
import shutil
import socket as sockets
import subprocess
import time
from collections import Counter
from contextlib import ExitStack

import pytest
from pyarrow import flight

import draftgate

pytestmark = pytest.mark.skipif(not shutil.which("etcd"), reason="etcd is not on the PATH")


def free_address():
    with sockets.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def eventually(attempt, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = attempt()
            if result:
                return result
        except (flight.FlightError, subprocess.CalledProcessError):
            pass
        assert time.monotonic() < deadline
        time.sleep(0.2)


class Etcd:
    def __init__(self, binary, folder):
        address = free_address()
        peer = f"http://{free_address()}"
        self.url = f"etcd://{address}"
        self._binary = binary
        self._command = ["etcd", "--data-dir", folder, "--initial-cluster", f"default={peer}"]
        self._command += [f"--{flag}-client-urls=http://{address}" for flag in ("listen", "advertise")]
        self._command += [f"--{flag}-peer-urls={peer}" for flag in ("listen", "initial-advertise")]

    def start(self):
        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        eventually(lambda: self.nodes() is not None)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def nodes(self):
        command = [self._binary, "devices", "--cluster", self.url, "--json"]
        lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        return {node["uri"]: node["sessions"] for node in map(json.loads, lines)}


@pytest.fixture
def etcd(binary, tmp_path):
    server = Etcd(binary, tmp_path / "etcd")
    server.start()
    yield server
    server.kill()


@pytest.fixture
def fleet(serve, etcd):
    nodes = [serve("--cluster", etcd.url) for _ in range(3)]
    return {node.uri: node for node in nodes}


def owners(uri, sessions):
    with flight.connect(uri) as client:
        infos = [client.get_flight_info(flight.FlightDescriptor.for_path(name)) for name in sessions]
    return [info.endpoints[0].locations[0].uri.decode() for info in infos]


def test_sessions_spread_and_stay_put(fleet, etcd, serve):
    sessions = [f"session {i}" for i in range(90)]
    placed = owners(next(iter(fleet)), sessions)
    assert set(placed) == set(fleet)
    assert etcd.nodes() == Counter(placed)
    newcomer = serve("--cluster", etcd.url)
    for uri in [*fleet, newcomer.uri]:
        assert owners(uri, sessions) == placed
    assert newcomer.uri in owners(placed[0], [f"later {i}" for i in range(90)])
    with pytest.raises(Exception, match=f"lives on {placed[0]}"):
        list(flight.connect(newcomer.uri).do_action(flight.Action("open_session", b'{"session": "session 0"}')))


def test_losing_nodes_changes_no_token(fleet, etcd, serve, steps):
    with draftgate.connect(serve().uri) as alone:
        expected = [alone.verify(**steps(number)).tokens for number in range(9)]
    got = []
    visited = []
    with draftgate.connect(list(fleet), patience=15) as client:
        for number in range(9):
            if number == 3:
                fleet[client.address].kill()
            if number == 6:
                assert fleet[client.address].stop() == 0
            got.append(client.verify(**steps(number)).tokens)
            visited.append(client.address)
    assert got == expected
    assert set(visited) == set(fleet)
    assert etcd.nodes() == {visited[-1]: 0}


def test_losing_etcd_stops_only_new_placements(fleet, etcd, steps):
    with ExitStack() as stack:
        client = stack.enter_context(draftgate.connect(list(fleet), session="running"))
        client.verify(**steps(0))
        etcd.kill()
        with pytest.raises(flight.FlightUnavailableError, match="etcd"):
            draftgate.connect(list(fleet), session="new")
        assert all(client.verify(**steps(1)).tokens)
        etcd.start()
        batches = iter(range(1000))
        eventually(lambda: set(owners(client.address, [f"{next(batches)}" for _ in range(20)])) == set(fleet))
        assert eventually(lambda: owners(client.address, ["running"])) == [client.address]
