"""Threads, forks, and a stage that has stopped answering."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from pyarrow import flight

import draftgate
from draftgate import _client


def token(client, name, best):
    logits = np.zeros((1, 8), np.float32)
    logits[0, best] = 99
    return client.verify([name], [], [0], logits).tokens[0][0]


def test_a_second_thread_is_refused_while_the_first_is_inside(client, monkeypatch):
    inside = threading.Event()
    go_on = threading.Event()
    send_step = _client.send_step

    def paused(*arguments):
        inside.set()
        go_on.wait()
        return send_step(*arguments)

    monkeypatch.setattr(_client, "send_step", paused)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(token, client, "a", 1)
        inside.wait()
        try:
            for call in (lambda: token(client, "b", 2), lambda: client.cancel("a"), client.close):
                with pytest.raises(RuntimeError, match="another thread"):
                    call()
        finally:
            go_on.set()
        assert first.result() == 1
    assert token(client, "a", 3) == 3, "threads may take turns"


def test_racing_threads_get_their_own_tokens_or_the_refusal(client):
    def race(best):
        results = set()
        for _ in range(200):
            try:
                results.add(token(client, str(best), best))
            except RuntimeError as error:
                assert "another thread" in str(error)
        return results

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(race, range(3)))
    assert any(results)
    assert all(tokens <= {best} for best, tokens in enumerate(results))


FORKS = """
import os, signal, sys
import numpy as np, pyarrow as pa
import draftgate

binary, tcp, recording = sys.argv[1:]

def token(client, name, best):
    logits = client.empty((1, 8))
    logits[:] = 0
    logits[0, best] = 99
    return client.verify([name], [], [0], logits).tokens[0][0]

def only_exits():
    pass

def uses_what_it_inherited():
    for call in (lambda: token(local, "a", 1), lambda: remote.cancel("a"), lambda: recorder.end("a")):
        try:
            call()
        except RuntimeError as error:
            assert "fork" in str(error)
        else:
            sys.exit("it was not refused")

def starts_its_own():
    with draftgate.start(binary=binary) as own, draftgate.connect(tcp) as other:
        assert (token(own, "a", 2), token(other, "child", 3)) == (2, 3)
        assert own.cancel("a")
    try:
        draftgate.connect("unix:" + recording + ".missing")
    except pa.flight.FlightUnavailableError:
        return
    sys.exit("it connected to nothing")

with draftgate.start(binary=binary) as local, draftgate.connect(tcp) as remote:
    with draftgate.Recorder(recording) as recorder:
        for number, child in enumerate([only_exits, uses_what_it_inherited, starts_its_own, None]):
            assert (token(local, "a", number), token(remote, "a", number)) == (number, number)
            recorder.record(["a"], [], [0], [[0, 99]])
            if child is None:
                break
            pid = os.fork()
            if pid == 0:
                signal.alarm(100)
                child()
                sys.exit(0)  # This unwinds the with blocks, and runs the finalizers.
            assert os.waitpid(pid, 0)[1] == 0, child.__name__
            assert os.path.exists(local.address.removeprefix("grpc+unix://"))
    assert local.cancel("a") and remote.cancel("a")
"""


def python(script, *arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(Path(draftgate.__file__).parents[1])}
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], env=environment, timeout=180, **options)


def test_forked_children_harm_nobody(binary, serve, replay, tmp_path):
    python(FORKS, binary, serve().uri, tmp_path / "steps.arrow", check=True)
    assert [verdict["round"] for verdict in replay(tmp_path / "steps.arrow")] == [0, 1, 2, 3]


ORPHAN = """
import os, select, sys
import draftgate

client = draftgate.start(binary=sys.argv[1])
stage_ended = os.pidfd_open(client._stage.process.pid)
if os.fork() == 0:
    print("ended" if select.select([stage_ended], [], [], 60)[0] else "still running", flush=True)
else:
    client._stage._remove_folder()
os._exit(0)
"""


def test_a_fork_does_not_keep_a_dead_parents_stage_alive(binary):
    assert python(ORPHAN, binary, stdout=subprocess.PIPE, text=True).stdout == "ended\n"


def test_a_frozen_stage_is_an_error_and_the_step_can_be_sent_again(server):
    with draftgate.connect(server.uri) as client:
        assert token(client, "a", 1) == 1
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
        with pytest.raises(flight.FlightUnavailableError):
            token(client, "a", 2)
        server.process.send_signal(signal.SIGCONT)
        assert token(client, "a", 2) == 2
        assert token(client, "a", 3) == 3


def test_closing_ends_a_frozen_stage_of_ones_own(binary):
    with draftgate.start(binary=binary) as client:
        assert token(client, "a", 1) == 1
        socket = Path(client.address.removeprefix("grpc+unix://"))
        client._stage.process.send_signal(signal.SIGSTOP)
    assert client._stage.process.returncode == 0
    assert not socket.parent.exists()
