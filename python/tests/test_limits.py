"""The real program under caps that the system enforces."""

import json
import resource
import subprocess
from subprocess import PIPE

import numpy as np
import pyarrow as pa
import pytest

import draftgate


def capped(command, limit, size, **options):
    def cap():
        resource.setrlimit(limit, (size, size))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    return subprocess.Popen([*map(str, command)], preexec_fn=cap, text=True, stdout=PIPE, stderr=PIPE, **options)


def test_a_batch_that_unpacks_past_the_limit_is_refused_in_little_memory(binary, tmp_path):
    zeros = pa.FixedSizeListArray.from_arrays(np.zeros(1 << 28, np.float32), 1 << 20)
    logits = pa.ListArray.from_arrays([0, 256], zeros)
    batch = pa.record_batch({"request_id": [0], "round": [0], "draft_tokens": [[0] * 255], "logits": logits})
    with pa.ipc.new_file(tmp_path / "bomb", batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as file:
        file.write_batch(batch)
    limit = {"DRAFTGATE_LIMITS_BATCH_BYTES": "64MiB"}
    run = capped([binary, "run", tmp_path / "bomb", "--threads=1"], resource.RLIMIT_DATA, 512 << 20, env=limit)
    _, errors = run.communicate()
    assert (run.returncode, "limit on batch bytes" in errors) == (1, True), errors


def test_a_full_disk_leaves_no_verdict_file(binary, tmp_path):
    (tmp_path / "in").write_text(
        '{"request_id": 0, "round": 0, "draft_tokens": [], "logits": [[0]], "last": true}\n' * 999
    )
    run = capped([binary, "run", tmp_path / "in", "--out", tmp_path / "out"], resource.RLIMIT_FSIZE, 4096)
    _, errors = run.communicate()
    assert (run.returncode, "cannot write" in errors) == (1, True), errors
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_full_disk_stops_the_recording_and_not_the_rounds(binary, steps, replay, tmp_path):
    command = [binary, "serve", "--listen=127.0.0.1:0", "--json", "--exit-with-stdin", "--record", tmp_path]
    server = capped(command, resource.RLIMIT_FSIZE, 500_000, stdin=PIPE)
    with draftgate.connect(json.loads(server.stdout.readline())["flight"][0]) as client:
        tokens = [t for number in range(6) for t in client.verify(**steps(number)).tokens]
    _, errors = server.communicate()
    assert (server.returncode, "recording has stopped" in errors) == (1, True), errors
    assert replay(tmp_path, status=1) == []
    salvaged = [verdict["tokens"] for verdict in replay(tmp_path, "--salvage")]
    assert len(salvaged) >= 6 and all(row in tokens for row in salvaged)


@pytest.mark.parametrize("signal", ["kill", "terminate"])
def test_a_stopped_run_leaves_no_verdict_file(binary, tmp_path, signal):
    run = subprocess.Popen([binary, "run", "-", "--out", tmp_path / "out"], stdin=PIPE, stderr=subprocess.DEVNULL)
    run.stdin.write(b'{"request_id": 0, "round": 0, "draft_tokens": [], "logits": [[0]], "last": true}\n' * 9999)
    run.stdin.flush()
    getattr(run, signal)()
    assert run.wait() != 0
    run.stdin.close()
    assert not (tmp_path / "out").exists()
