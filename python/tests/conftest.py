import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import draftgate

REPOSITORY = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    """The real program, built from this checkout unless DRAFTGATE_BINARY names one."""
    given = os.environ.pop("DRAFTGATE_BINARY", None)
    if given:
        return str(Path(given).resolve())
    path = tmp_path_factory.mktemp("bin") / "pipeline"
    subprocess.run(["go", "build", "-o", path, "./cmd/pipeline"], cwd=REPOSITORY, check=True)
    return str(path)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The C library that Sampler loads, built from this checkout unless DRAFTGATE_LIBRARY names one."""
    if not os.environ.get("DRAFTGATE_LIBRARY"):
        path = tmp_path_factory.mktemp("lib") / "libdraftgate.so"
        subprocess.run(["go", "build", "-buildmode=c-shared", "-o", path, "./libdraftgate"], cwd=REPOSITORY, check=True)
        os.environ["DRAFTGATE_LIBRARY"] = str(path)
    return os.environ["DRAFTGATE_LIBRARY"]


class Server:
    def __init__(self, binary, flags, environment):
        command = [binary, "serve", "--json", "--exit-with-stdin", "--log-level", "warn", *map(str, flags)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | environment
        )
        self.addresses = json.loads(self.process.stdout.readline())
        self.uri = self.addresses["flight"][0]

    def stop(self):
        self.process.terminate()
        return self.process.wait(timeout=60)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def serve(binary):
    """Starts servers on loopback, and kills them when the test ends."""
    servers = []

    def start(*flags, listen="127.0.0.1:0", **environment):
        servers.append(Server(binary, ["--listen", listen, *flags], environment))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
        server.process.communicate()


@pytest.fixture
def socket(tmp_path_factory):
    return f"unix:{tmp_path_factory.mktemp('s') / 'socket'}"


@pytest.fixture(params=["unix", "tcp"])
def server(request, serve, socket):
    """A server on each kind of address in turn."""
    return serve(listen=socket) if request.param == "unix" else serve()


@pytest.fixture
def client(binary):
    with draftgate.start(binary=binary) as started:
        yield started


@pytest.fixture
def replay(binary):
    def run(*arguments, status=0):
        done = subprocess.run([binary, "run", "--json", *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


@pytest.fixture
def steps():
    """Returns a function from a number to the arguments of a step of three requests, one without drafts."""

    def make(number, vocab=5000):
        random = np.random.default_rng(number)
        logits = (3 * random.standard_normal((9, vocab))).astype(np.float32)
        draft_logits = logits[[0, 1, 2, 3, 6, 7]] + random.standard_normal((6, vocab), np.float32)
        mask = random.integers(-(2**31), 2**31, (9, (vocab + 31) // 32)).astype(np.int32)
        first_settings = [{"seed": 1, "top_p": 0.9}, {"seed": 2}, {"seed": -3, "presence_penalty": 1}]
        return {
            "request_ids": ["a", "b", 7],
            "draft_token_ids": (draft_logits + random.gumbel(size=draft_logits.shape)).argmax(1),
            "num_draft_tokens": [4, 0, 2],
            "logits": logits,
            "draft_logits": draft_logits,
            "mask": mask | np.roll(mask, 1) | np.roll(mask, 2),
            "settings": first_settings if number == 0 else None,
        }

    return make
