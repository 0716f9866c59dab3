"""A recorder that has `top` keeps little, and the audit finds in it what it finds in whole rows."""

import json
import os
import subprocess

import numpy as np
import pyarrow as pa
import pytest
import torch

import draftgate

VOCAB, REQUESTS, DRAFTS, TOP = 200, 8, 2, 12
IDS = list(range(REQUESTS))
COUNTS = [DRAFTS] * REQUESTS
ROWS = REQUESTS * (DRAFTS + 1)


def audit(binary, path):
    return json.loads(subprocess.run([binary, "audit", path, "--json"], capture_output=True).stdout)


def statistics(findings):
    # Only a reduced row has a tail, and with it the test of that.
    tests = [test for test in findings["tests"] if test["name"] != "beyond"]
    return {(test["name"], field): test[field] for test in tests for field in ("samples", "observed", "expected")}


def random_step(random, form):
    logits = 2 * random.standard_normal((ROWS, VOCAB), np.float32)
    mask = np.bitwise_or(*random.integers(-(2**31), 2**31, (2, ROWS, 7), np.int32))
    draft_logits = logits + 0.5 * random.standard_normal(logits.shape, np.float32)
    tokens = np.arange(VOCAB) if form != "mapped" else np.arange(1, VOCAB, 2)
    draft_logits = draft_logits[:, tokens]
    drafts = tokens[(draft_logits + random.gumbel(size=draft_logits.shape)).argmax(axis=1)]
    arrays = {"logits": logits, "mask": mask, "draft_logits": draft_logits}
    if form == "probs":
        arrays["draft_probs"] = np.exp(arrays.pop("draft_logits"))
    if form == "mapped":
        arrays["draft_ids"] = tokens
    return drafts.reshape(REQUESTS, -1)[:, :DRAFTS].ravel(), arrays


@pytest.mark.parametrize(
    ("form", "convert", "edits"),
    [
        ("logits", np.asarray, {"repetition_penalty": 1.6, "prompt_tokens": range(0, VOCAB, 3), "vocab_size": 190}),
        ("probs", torch.from_numpy, {"frequency_penalty": -1.0, "logit_bias": {5: 6.0}, "bad_words": [[5, 5]]}),
        ("mapped", torch.from_numpy, {"allowed_tokens": range(60)}),
    ],
)
def test_reduced_rows_give_the_audit_of_whole_ones(binary, tmp_path, form, convert, edits):
    random = np.random.default_rng(0)
    settings = [{"seed": request, "top_k": 8, "top_p": 0.9} | edits for request in IDS]
    whole = draftgate.Recorder(tmp_path / "whole.arrow")
    reduced = draftgate.Recorder(tmp_path / "reduced.arrow", top=TOP)
    with draftgate.start(binary=binary) as stage, whole, reduced:
        for _ in range(12):
            drafts, arrays = random_step(random, form)
            emitted = stage.verify(IDS, drafts, COUNTS, **arrays, settings=settings).tokens
            whole.record(IDS, drafts, COUNTS, **arrays, settings=settings, emitted=emitted)
            converted = {name: convert(array.copy()) for name, array in arrays.items()}
            reduced.record(IDS, drafts, COUNTS, **converted, settings=settings, emitted=emitted)
            assert all(np.array_equal(converted[name], array) for name, array in arrays.items())
            settings = None
    expected = audit(binary, tmp_path / "whole.arrow")
    found = audit(binary, tmp_path / "reduced.arrow")
    assert found["passed"] and found["rounds"] == 12 * REQUESTS, found["causes"]
    assert statistics(found) == pytest.approx(statistics(expected), abs=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_the_rest_is_what_the_mask_allows_and_the_row_does_not_list(tmp_path, convert):
    logits = np.random.default_rng(0).standard_normal((1, 64), np.float32)
    even = np.full((1, 2), 0x55555555, np.int32)
    worst = 2 * int(logits[0, ::2].argmin())
    with draftgate.Recorder(tmp_path / "steps.arrow", top=4) as recorder:
        recorder.record([0], [], [0], convert(logits), mask=even, settings={"temperature": 0.5}, emitted=[[worst]])
    (row,) = pa.ipc.open_file(tmp_path / "steps.arrow").read_all().to_pylist()
    allowed = np.sort(logits[0, ::2])
    floor = allowed[-4]
    gaps = allowed[1:-4] - floor
    assert len(row["logit_ids"][0]) == 5 and worst in row["logit_ids"][0]
    assert row["logits_rest"][0] == pytest.approx([floor, np.exp(2 * gaps).sum(), np.exp(gaps).sum()], rel=1e-5)


def test_3000_rounds_of_a_real_vocabulary_take_under_50_mb(tmp_path):
    """The worst case is a step for each round, with masks, and a drafter that shares no best token with the target."""
    rounds, vocab = 6, 151_936
    random = np.random.default_rng(0)
    logits = random.standard_normal((7, vocab), np.float32)
    mask = random.integers(-(2**31), 2**31, (4, vocab // 32), np.int32)
    with draftgate.Recorder(tmp_path / "steps.arrow", top=128) as recorder:
        for _ in range(rounds):
            recorder.record([0], [1, 2, 3], [3], logits[:4], draft_logits=logits[4:], mask=mask, emitted=[[1, 9]])
    size = (tmp_path / "steps.arrow").stat().st_size
    print(f"{size / rounds * 3000 / 1e6:.1f} MB")
    assert size / rounds * 3000 < 50e6


def record_a_forbidden_token(recorder):
    with recorder:
        recorder.record([0], [], [0], [[0, 1, 2, 3, 4]], mask=[[0b11110]], emitted=[[0]])


def test_an_audit_reads_a_named_pipe_and_standard_input(binary, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for source in (tmp_path / "pipe", "-"):
        with subprocess.Popen(
            [binary, "audit", source, "--json"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as reader:
            record_a_forbidden_token(draftgate.Recorder(reader.stdin if source == "-" else source, top=2))
            assert json.load(reader.stdout)["fault_counts"] == {"forbidden": 1}


def test_run_refuses_reduced_rows(binary, tmp_path):
    record_a_forbidden_token(draftgate.Recorder(tmp_path / "steps.arrow", top=2))
    run = subprocess.run([binary, "run", tmp_path / "steps.arrow"], capture_output=True, text=True)
    assert run.returncode == 3 and "serves only audit and report" in run.stdout + run.stderr


def test_a_reduced_step_needs_emitted_and_whole_rows(tmp_path):
    with draftgate.Recorder(tmp_path / "steps.arrow", top=2) as recorder:
        with pytest.raises(ValueError, match="emitted is missing"):
            recorder.record([0], [], [0], [[0, 1]])
        with pytest.raises(ValueError, match="expected whole rows"):
            recorder.record([0], [], [0], [[0, 1]], logit_ids=[[4, 5]], emitted=[[4]])
