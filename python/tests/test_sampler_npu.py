"""Sampler on the emulated NPU, beside one on the CPU. It runs in a process of its own, where torch is a stand-in."""

import multiprocessing
import os
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import draftgate
from sampler_steps import listed, random_step
from sampler_twins import SLOTS, Twins, random_inputs, whole_step

EMULATOR = Path(__file__).parents[2] / "device/internal/ascend/testdata/emulator"
COMPILER_FLAGS = "-std=c++17 -O1 -ffp-contract=off"


@pytest.fixture(scope="module")
def on_emulator(library, tmp_path_factory):
    """Return a function that calls another in the process that has the NPU."""
    if not shutil.which("g++"):
        pytest.skip("the NPU emulator needs g++")
    home = tmp_path_factory.mktemp("cann")
    shutil.copytree(EMULATOR, home / "include")
    for folder in "bin", "lib64":
        (home / folder).mkdir()
    shutil.copy(EMULATOR / "bisheng", home / "bin")
    build = ["g++", *COMPILER_FLAGS.split(), "-shared", "-fPIC", "include/acl.cpp", "-o", "lib64/libacl_rt.so"]
    subprocess.run(build, cwd=home, check=True)
    variables = {"ASCEND_HOME_PATH": str(home), "XDG_CACHE_HOME": str(home), "EMULATOR_FLAGS": COMPILER_FLAGS}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        # The library sees the environment that its process started with.
        with mock.patch.dict(os.environ, variables):
            process.submit(install_npu).result()
        yield lambda function: process.submit(function).result()


def install_npu():
    global npu
    import stand_in_npu as npu

    npu.install()


def random_steps():
    with npu.new_stream():
        twins = Twins(1, "npu")
        for number in range(12):
            twins.restart()
            slots = twins.random.permutation(SLOTS)[: twins.random.integers(1, SLOTS + 1)]
            arguments = random_step(twins.random, len(slots), trees=number % 3 == 0)
            # In every other step the integers come from the host.
            names = ("logits", "draft_logits") if number % 2 else ("logits", "draft_logits", "draft_token_ids", "mask")
            moved = {name: npu.on_npu(arguments[name]) for name in names}
            step = twins.card.verify(slots, **arguments | moved)
            assert listed(step) == listed(twins.host.verify(slots, **arguments))


def test_the_npu_gives_the_cpus_results(on_emulator):
    on_emulator(random_steps)


def invariant_steps():
    results = []
    with npu.new_stream():
        twins = Twins(2, "npu")
        npu.take_launches_and_waits()
        for slot in range(SLOTS):
            twins.start(slot, {"rule": "invariant", "seed": slot, "top_p": 0.9, "frequency_penalty": 0.3})
        for _ in range(3):
            inputs = random_inputs(twins.random)
            step = whole_step(twins.card, *map(npu.on_npu, inputs), None)
            results.append((step, whole_step(twins.host, *inputs, None)))
        launches, waits = npu.take_launches_and_waits()
        assert launches > 0
        assert waits == 0
        for got, expected in results:
            assert listed(got) == listed(expected)
    assert any(expected.counts.max() > 1 for _, expected in results)


def test_invariant_steps_only_enqueue_on_the_current_stream(on_emulator):
    on_emulator(invariant_steps)


def bitmask_alone():
    arguments = random_step(np.random.default_rng(3), SLOTS)
    logits, mask = arguments["logits"], arguments["mask"]
    with npu.new_stream():
        on_chip = npu.on_npu(logits)
        draftgate.apply_bitmask(on_chip, npu.on_npu(mask), rows=[0, 2])
        draftgate.apply_bitmask(logits, mask, rows=[0, 2])
        assert on_chip.tolist() == logits.tolist()
    assert np.isinf(logits).any(axis=1).nonzero()[0].tolist() == [0, 2]


def test_the_bitmask_runs_alone_on_the_npus_tensors(on_emulator):
    on_emulator(bitmask_alone)
