"""An exception at every line of the client in turn. Whatever comes next is right, or is an error."""

import os
import signal
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import draftgate

PACKAGE = str(Path(draftgate.__file__).parent)
IDS = ["a", "b", "c", "d"]


class Injector:
    """Runs calls, and raises in each at the first line of the package that it has not raised at before.

    The first and the second visit of a line within a call count separately, so that loops are cut half way too.
    """

    def __init__(self, error_type):
        self._error_type = error_type
        self.done = set()

    def run(self, call):
        """Return whether the call got through, and its result."""
        visits = Counter()
        before = len(self.done)

        def trace(frame, event, _):
            if not frame.f_code.co_filename.startswith(PACKAGE):
                return None
            if event == "line":
                line = (frame.f_code.co_filename, frame.f_lineno)
                visits[line] += 1
                site = (*line, min(visits[line], 2))
                if site not in self.done:
                    self.done.add(site)
                    raise self._error_type
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            return True, call()
        except draftgate.RoundError as error:
            return True, error.verdicts
        except (self._error_type, ValueError):
            if len(self.done) == before:
                raise
            return False, None
        finally:
            sys.settrace(previous)


class Engine:
    """Makes random steps. Penalties and `max_tokens` make a request's tokens depend on all that it has emitted."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.started = set()

    def _settings(self, name):
        random = self.random
        if name not in self.started and random.random() < 0.9:
            return {"seed": int(random.integers(1000)), "frequency_penalty": 2, "max_tokens": 12, "top_k": 6}
        changes = [None, None, None, None, {"temperature": 0.5}, {"logit_bias": {1: 2.0}, "bad_words": [[2, 3]]}]
        return changes[random.integers(len(changes))]

    def step(self):
        random = self.random
        ids = random.permutation(IDS)[: random.integers(1, 4)].tolist()
        counts = random.integers(0, 4, len(ids))
        vocab = random.choice([32, 2048])
        logits = random.standard_normal((counts.sum() + len(ids), vocab), np.float32)
        logits[:, :8] += 8
        if random.random() < 0.1:
            logits[0] = np.nan
        step = {
            "request_ids": ids,
            "draft_token_ids": random.integers(0, 8, counts.sum()),
            "num_draft_tokens": counts,
            "logits": logits,
            "settings": [self._settings(name) for name in ids],
            "last": (random.random(len(ids)) < 0.05).tolist(),
        }
        if random.random() < 0.5:
            step["mask"] = random.integers(1, 256, (len(logits), vocab // 32), np.int32)
        if random.random() < 0.5:
            step["draft_logits"] = random.standard_normal((counts.sum(), vocab), np.float32)
            step["has_q"] = (random.random(len(ids)) < 0.8).tolist()
        return step


def in_shared_memory(client, step):
    logits = client.empty(step["logits"].shape)
    logits[:] = step["logits"]
    return step | {"logits": logits}


def outcome(verdicts, index):
    return verdicts.tokens[index], verdicts.finish[index], verdicts.error_code[index]


def drive(client, reference, injector, engine):
    """`reference` is never interrupted, and sees only the steps that `client` delivered."""
    seen = Counter()
    step = None
    quiet_steps = 0
    while quiet_steps < 60:
        is_repeat = step is not None and engine.random.random() < 0.3
        if not is_repeat:
            step = engine.step()
        given = in_shared_memory(client, step) if engine.random.random() < 0.3 else step
        sites = len(injector.done)
        delivered, verdicts = injector.run(lambda given=given: client.verify(**given))
        quiet_steps = quiet_steps + 1 if len(injector.done) == sites else 0
        if not delivered:
            continue

        expected = reference.verify(**step, check=False)
        for index, name in enumerate(step["request_ids"]):
            code = verdicts.error_code[index]
            seen[code] += 1
            engine.started.add(name)
            if code != "in_doubt":
                assert outcome(verdicts, index) == outcome(expected, index), verdicts.error[index]
            if code == "in_doubt" or engine.random.random() < 0.03:
                while not injector.run(lambda name=name: client.cancel(name))[0]:
                    pass
                reference.cancel(name)
                engine.started.discard(name)
            elif code is None and (verdicts.finish[index] or step["last"][index]):
                engine.started.discard(name)
        step = None
    return seen


@pytest.mark.parametrize(
    ("address", "resume", "error_type"),
    [("unix", False, KeyboardInterrupt), ("unix", True, TimeoutError), ("tcp", False, KeyboardInterrupt)],
)
def test_an_exception_at_every_line(binary, serve, socket, address, resume, error_type):
    server = serve("--seed=1", listen=socket if address == "unix" else "127.0.0.1:0")
    injector = Injector(error_type)
    with (
        draftgate.connect(server.uri, resume=resume) as client,
        draftgate.start(binary=binary, flags=["--seed=1"]) as reference,
    ):
        seen = drive(client, reference, injector, Engine(seed=1))
    assert len(injector.done) > 500
    files = {Path(file).name for file, _, _ in injector.done}
    assert {"_client.py", "_ledger.py", "_sender.py", "_flight.py", "_verdicts.py"} <= files
    assert seen[None] > 100
    assert seen["bad_value"] > 0
    assert resume or seen["in_doubt"] > 0


def test_each_line_of_a_step_followed_by_the_same_step_or_another(client):
    """The random test seldom delivers the very next step. Here that always runs undisturbed."""

    def step(name, best):
        logits = np.zeros((1, 4), np.float32)
        logits[0, best] = 9
        return client.verify([name], [], [0], logits, check=False)

    for next_best in (1, 2):
        injector = Injector(KeyboardInterrupt)
        codes = Counter()
        delivered = False
        while not delivered:
            client.cancel("a")
            client.verify(["a"], [], [0], [[9, 0]], settings={"temperature": 0, "max_tokens": 3})
            delivered, _ = injector.run(lambda: step("a", 1))
            verdicts = step("a", next_best)
            codes[verdicts.error_code[0]] += 1
            if verdicts.error_code == [None]:
                assert verdicts.tokens == [[next_best]]
                assert verdicts.finish == ["length" if delivered else None], "only tokens that were seen count"
            else:
                assert "cancel the request" in verdicts.error[0]
        assert set(codes) == ({None} if next_best == 1 else {None, "in_doubt"})


def test_an_interrupted_close_can_be_finished(server):
    injector = Injector(KeyboardInterrupt)
    closed = False
    while not closed:
        client = draftgate.connect(server.uri)
        assert client.verify(["a"], [], [0], [[0, 99]]).batch["round"].to_pylist() == [0]
        closed, _ = injector.run(client.close)
        client.close()
        with draftgate.connect(server.uri) as other:
            assert not other.cancel("a")


@pytest.fixture
def heeds_ctrl_c():
    """A shell starts its background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("heeds_ctrl_c")
def test_ctrl_c_while_the_stage_has_the_round(client):
    greedy = {"temperature": 0}
    client.verify(["a"], [], [0], [[9, 0, 0]], settings=greedy)
    stage = client._stage.process
    stage.send_signal(signal.SIGSTOP)
    os.waitpid(stage.pid, os.WUNTRACED)
    main = threading.get_ident()

    def press_ctrl_c_once_sent():
        while sys._current_frames()[main].f_code.co_name != "_await":
            time.sleep(0.01)
        time.sleep(0.2)
        signal.pthread_kill(main, signal.SIGINT)

    threading.Thread(target=press_ctrl_c_once_sent, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        client.verify(["a"], [], [0], [[0, 9, 0]], settings=greedy)
    stage.send_signal(signal.SIGCONT)
    with pytest.raises(draftgate.RoundError, match="in_doubt"):
        client.verify(["a"], [], [0], [[0, 0, 9]], settings=greedy)
    assert client.cancel("a")
    assert client.verify(["a"], [], [0], [[0, 0, 9]], settings=greedy).tokens == [[2]]
