"""Sampler beside forks, threads and faulthandler."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import draftgate

pytestmark = pytest.mark.usefixtures("library")

PRELUDE = """
import os
import draftgate

def token(sampler):
    sampler.start(0, {"temperature": 0})
    return sampler.verify([0], [], [0], [[0, 1, 9]]).tolist()

def in_child(function):
    if os.fork() == 0:
        try:
            print(function(), flush=True)
        except RuntimeError as error:
            print(error, flush=True)
        raise SystemExit
    assert os.wait()[1] == 0
"""


def output_of(program, **environment):
    environment["PYTHONPATH"] = str(Path(draftgate.__file__).parents[1])
    command = [sys.executable, "-c", PRELUDE + program]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_fork_works_before_the_first_use_and_is_refused_after_it():
    before, inherited, new, masking, parent = output_of("""
in_child(lambda: token(draftgate.Sampler(1, 3)))
sampler = draftgate.Sampler(1, 3)
in_child(lambda: token(sampler))
in_child(lambda: draftgate.Sampler(1, 3))
in_child(lambda: draftgate.apply_bitmask([[0]], [[0]]))
print(token(sampler))
""")
    assert before == parent == "[[2]]"
    for refusal in (inherited, new, masking):
        assert "was forked after" in refusal


def test_faulthandler_may_take_the_signals_after_loading():
    # The prompts make Go collect garbage, for which it signals its own threads.
    assert output_of("""
import faulthandler
import numpy as np
sampler = draftgate.Sampler(1, 3)
faulthandler.enable()
for _ in range(30):
    sampler.start(0, {"repetition_penalty": 2, "prompt_tokens": np.arange(50_000)})
print(sampler.verify([0], [7], [1], [[0, 1, float("nan")]] * 2).errors, token(sampler))
""") == ["[2] [[2]]"]


def test_importing_is_light_and_every_name_is_there():
    assert output_of("""
import sys
print("numpy" in sys.modules, token(draftgate.Sampler(1, 3)), "pyarrow" in sys.modules)
from draftgate import *
print(set(draftgate.__all__) <= set(dir(draftgate)), hasattr(draftgate, "absent"))
""") == ["False [[2]] False", "True False"]


def test_a_missing_library_says_what_to_do(tmp_path):
    [message] = output_of(
        """
try:
    draftgate.Sampler(1, 3)
except FileNotFoundError as error:
    print(error)
""",
        DRAFTGATE_LIBRARY=str(tmp_path / "absent.so"),
    )
    assert "Go and a C compiler" in message


def test_overlapping_calls_are_refused_and_lose_nothing():
    sampler = draftgate.Sampler(2, 500_000, threads=1)
    logits = np.zeros((1, 500_000), np.float32)
    refusals, rounds = [], [0, 0]

    def work(slot):
        while not refusals and rounds[slot] < 20_000:
            try:
                sampler.verify([slot], [], 0, logits).raise_errors()
                rounds[slot] += 1
            except RuntimeError as error:
                refusals.append(str(error))

    threads = [threading.Thread(target=work, args=(slot,)) for slot in range(2)]
    for slot in range(2):
        sampler.start(slot)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert "one call at a time" in refusals[0]
    assert [sampler.generator(slot).plain_rounds for slot in range(2)] == rounds


def test_a_closed_sampler_is_refused():
    with draftgate.Sampler(1, 3) as sampler:
        sampler.start(0)
    sampler.close()
    with pytest.raises(RuntimeError, match="closed"):
        sampler.verify([0], [], [0], [[0, 1, 9]])
