import gc
import math
import pickle
import shutil
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import torch
from pyarrow import flight

import draftgate

ROWS = ("logits", "draft_logits", "mask")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def decode(client, steps, convert=lambda array: array, numbers=range(4), vocab=5000):
    tokens = []
    for number in numbers:
        step = steps(number, vocab)
        for name in ROWS:
            step[name] = convert(step[name])
        tokens.append(client.verify(**step).tokens)
    return tokens


def tokens_of(address, steps, convert=lambda array: array, **options):
    with draftgate.connect(address) as client:
        return decode(client, steps, convert, **options)


def metric(server, name):
    with urllib.request.urlopen(f"http://{server.addresses['metrics']}/metrics") as page:
        lines = page.read().decode().splitlines()
    (value,) = [line.split()[1] for line in lines if line.split()[0] == name]
    return float(value)


def test_greedy_step(binary):
    with draftgate.start(binary=binary) as client:
        logits = [[0, 9, 0], [0, 0, 9], [9, 0, 0], [0, 0, 9]]
        verdicts = client.verify(["a", "b"], [1, 1], [2, 0], logits, settings={"temperature": 0, "stop_tokens": [2]})
        assert (verdicts.tokens, verdicts.accepted.tolist(), verdicts.path) == ([[1, 2], [2]], [1, 0], [[0], []])
        assert (verdicts.finish, verdicts.error) == (["stop", "stop"], [None, None])
        assert pickle.loads(pickle.dumps(verdicts)).batch["tokens"].to_pylist() == verdicts.tokens
        again = client.verify(["a"], [], [0], [[0, math.log(3)]], settings={"temperature": 0, "logprobs": 1})
        assert again.top_logprobs == [[{1: pytest.approx(-0.2877, abs=1e-4)}]]
        assert client.verify([], [], [], np.empty((0, 3), np.float32)).tokens == []


@pytest.mark.parametrize("vocab", [40, 5000])
def test_every_transport_gives_the_tokens_of_a_replay(serve, socket, steps, replay, tmp_path, vocab):
    server = serve("--listen", socket)
    with draftgate.Recorder(tmp_path / "steps.arrow") as recorder:
        for number in range(4):
            recorder.record(**steps(number, vocab))
    flat = [verdict["tokens"] for verdict in replay(tmp_path / "steps.arrow")]
    expected = [flat[i : i + 3] for i in range(0, 12, 3)]
    assert any(len(tokens) > 1 for tokens in flat)

    def within_wider(array):
        return np.pad(array, ((1, 0), (3, 5)))[1:, 3:-5]

    for convert in (np.asarray, torch.from_numpy, np.asfortranarray, within_wider):
        assert tokens_of(server.uri, steps, convert, vocab=vocab) == expected
        assert tokens_of(socket, steps, convert, vocab=vocab) == expected


def test_shared_arrays_are_read_in_place_and_released(serve, socket, steps):
    server = serve("--listen", socket, "--metrics", "127.0.0.1:0")

    def narrow(array):
        return torch.from_numpy(array) if array.dtype == np.int32 else torch.from_numpy(array).bfloat16()

    expected = tokens_of(server.uri, steps, narrow)
    with draftgate.connect(socket) as client:

        def shared(array):
            tensor = narrow(array)
            return client.empty(tensor.shape, tensor.dtype).copy_(tensor)

        assert decode(client, steps, shared) == expected
        assert metric(server, "draftgate_regions") >= 3
        gc.collect()
        client.verify(["c"], [], [0], [[0, 1]])
        assert metric(server, "draftgate_regions") == 0


@pytest.mark.parametrize("where", ["shared memory", pytest.param("cuda", marks=needs_gpu)])
def test_a_loop_over_the_same_buffers(serve, socket, steps, where):
    server = serve("--listen", socket)

    def loop(client, allocate, number):
        step = steps(number)
        if number % 9 == 0:
            buffers.update({name: allocate(client, torch.from_numpy(step[name])) for name in ROWS})
        step |= {name: buffers[name].copy_(torch.from_numpy(step[name])) for name in ROWS}
        if 5 <= number < 9:
            settings["temperature"] = 0 if number == 8 else 2
            step["settings"] = settings
        if number == 13:
            step["draft_token_ids"][0] = 10**6
        verdicts = client.verify(**step, check=False)
        return verdicts.tokens, verdicts.error_code, verdicts.batch["round"].to_pylist()

    def in_place(client, like):
        return torch.empty_like(like, device="cuda") if where == "cuda" else client.empty(like.shape, like.dtype)

    buffers = {}
    settings = {}
    with draftgate.connect(server.uri) as client:
        expected = [loop(client, lambda _, like: torch.empty_like(like), number) for number in range(16)]
    with draftgate.connect(socket, resume=True) as client:
        got = [loop(client, in_place, number) for number in range(15)]
        server.kill()
        serve(listen=socket)
        assert [*got, loop(client, in_place, 15)] == expected


@pytest.mark.parametrize("where", ["shared memory", "ordinary memory", pytest.param("cuda", marks=needs_gpu)])
def test_a_loop_over_rows_that_move_or_change_their_form(serve, socket, steps, where):
    server = serve("--listen", socket)

    def loop(client, number):
        step = steps(number, vocab=20_000 if number < 12 else 19_000)
        for name in ROWS:
            rows = torch.from_numpy(step[name])
            rows = rows.half() if number >= 9 and name != "mask" else rows
            shape = (len(rows) + 3, rows.shape[1] + (number >= 6))
            if number % 2 == 0 or number == 9:
                shared = where == "shared memory"
                room[name] = client.empty(shape, rows.dtype) if shared else rows.new_empty(shape, device=device)
            step[name] = room[name][number % 3 :][: len(rows), : rows.shape[1]].copy_(rows)
        if number >= 15:
            del step["mask"]
        verdicts = client.verify(**step)
        return verdicts.tokens, verdicts.path, verdicts.accepted.tolist()

    room = {}
    device = "cuda" if where == "cuda" else "cpu"
    with draftgate.connect(server.uri) as client:
        expected = [loop(client, number) for number in range(18)]
    with draftgate.connect(socket) as client:
        got = [loop(client, number) for number in range(18)]
        with pytest.raises(ValueError, match="expected integers"):
            client.verify(**steps(1) | {"draft_token_ids": [0.5] * 6})
    assert got == expected


@pytest.mark.parametrize(
    ("event", "rounds_after"), [("nothing", [6, 6]), ("cancel", [0, 6]), ("failure", [6, 6]), ("stop", [0, 6])]
)
def test_a_loop_keeps_count_of_its_rounds(serve, socket, event, rounds_after):
    serve("--listen", socket)
    with draftgate.connect(socket) as client:
        logits = client.empty((6, 4), np.float32)
        drafts = np.ones((2, 2), np.int32)
        settings = {"temperature": 0, "stop_tokens": [3]}

        def step(last_of_a=1.0):
            logits[:] = [0, 1, 0, 0]
            logits[2, 3] = last_of_a - 1
            return client.verify(["a", "b"], drafts, [2, 2], logits, settings=settings, check=False)

        assert [step().batch["round"].to_pylist() for _ in range(5)] == [[n, n] for n in range(5)]
        verdicts = step({"failure": math.nan, "stop": 9}.get(event, 1))
        assert verdicts.tokens == [{"failure": [], "stop": [1, 1, 3]}.get(event, [1, 1, 1]), [1, 1, 1]]
        if event == "cancel":
            assert client.cancel("a")
        after = step()
        assert (after.batch["round"].to_pylist(), after.error) == (rounds_after, [None, None])


@needs_gpu
@pytest.mark.parametrize("device", ["cuda:0", "cpu"])
def test_cuda_tensors(serve, socket, steps, replay, tmp_path, device):
    server = serve("--listen", socket, "--device", device, "--record", tmp_path / "saved")

    def inside_an_allocation(array):
        torch.cuda.empty_cache()
        return torch.from_numpy(np.pad(array, ((1, 0), (3, 5)))).cuda()[1:, 3:-5]

    expected = tokens_of(server.uri, steps)
    assert tokens_of(socket, steps, inside_an_allocation) == expected
    assert server.stop() == 0
    assert sorted(v["tokens"] for v in replay(tmp_path / "saved")) == sorted(2 * [t for s in expected for t in s])


def test_a_failed_round_spares_its_neighbour_and_can_be_corrected(binary):
    with draftgate.start(binary=binary) as client:
        with pytest.raises(draftgate.RoundError, match="request 'a': bad_value: top_p is 2") as caught:
            client.verify(["a", "b"], [], [0, 0], [[0, 9], [9, 0]], settings=[{"top_p": 2}, {"temperature": 0}])
        assert caught.value.verdicts.tokens == [[], [0]]
        assert client.verify(["a", "b"], [], [0, 0], [[0, 99], [0, 1]]).tokens == [[1], [1]]
        assert client.cancel("a") and not client.cancel("a")
        assert client.verify(["a"], [], [0], [[99, 0]]).tokens == [[0]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": np.zeros((8, 5), np.float32)}, "logits has 8 rows, expected 9"),
        ({"logits": np.zeros((9, 5), np.int64)}, "expected two dimensions of floats"),
        ({"mask": np.zeros((9, 5), bool)}, "expected two dimensions of int32"),
        ({"draft_token_ids": [1]}, "has 1 entries, expected the 6"),
        ({"draft_token_ids": [0.5] * 6}, "expected integers"),
        ({"request_ids": ["a", "7", 7]}, "an id twice"),
        ({"settings": {"topp": 1}}, "unknown settings"),
        ({"settings": {"top_k": 1.5}}, "top_k"),
        ({"settings": {"top_k": np.float32(1.9)}}, "top_k"),
        ({"settings": {"stop_tokens": np.float32([1.5])}}, "stop_tokens"),
        ({"settings": {"logit_bias": {1.5: 1}}}, "logit_bias"),
        ({"settings": {"temperature": "1"}}, "temperature"),
        ({"settings": {"stop_token_ids": [2]}}, "stop_token_ids is called stop_tokens here"),
        ({"settings": {"typical_p": 0.5}}, "unknown settings .'typical_p'."),
        ({"has_q": [True]}, "has_q has 1 entries"),
        ({"draft_ids": [1, 2]}, "draft_ids has 2 entries, expected the 5000"),
        ({"slots": [0, 1, 2]}, "expected .slots, 4 or more, tokens."),
        ({"slots": [0, 1, -1], "draft_logits": np.zeros((3, 4, 5))}, "expected one of the 3"),
        ({"emitted": [[1], [1], [1]], "num_emitted": [1, 2, 1]}, "num_emitted is"),
        ({"settings": [{}]}, "settings has 1 entries"),
    ],
)
def test_bad_arguments_are_named(steps, tmp_path, change, message):
    with draftgate.Recorder(tmp_path / "r.arrow") as recorder, pytest.raises(ValueError, match=message):
        recorder.record(**steps(0) | change)


def test_a_tree_from_sglang_with_sparse_rows(binary):
    parents = draftgate.parents_from_sglang([[1, 3, 4, -1, -1]], [[-1, 2, -1, -1, -1]])
    assert parents.tolist() == [[-1, -1, 0, 1]]
    with draftgate.start(binary=binary) as client:
        best = np.array([[20, 1], [0, 1], [40, 1], [0, 1], [99, 1]])
        logits = np.tile(np.float16([9, 0]), (5, 1))
        settings = {"temperature": 0, "vocab_size": 100}
        verdicts = client.verify(
            [1], [10, 20, 30, 40], [4], logits, logit_ids=best, draft_parents=parents, settings=settings
        )
    assert (verdicts.tokens, verdicts.path) == ([[20, 40, 99]], [[1, 3]])


def test_resuming_after_a_kill_changes_no_token(serve, socket, steps):
    expected = tokens_of(serve().uri, steps, numbers=range(6))
    server = serve(listen=socket)
    with draftgate.connect(socket, resume=True) as client, draftgate.connect(socket) as fragile:
        got = decode(client, steps, numbers=range(3))
        server.kill()
        with pytest.raises(flight.FlightUnavailableError):
            fragile.verify(**steps(0))
        serve(listen=socket)
        assert got + decode(client, steps, numbers=range(3, 6)) == expected


def test_a_started_stage_is_revived(binary, serve, steps):
    with draftgate.start(binary=binary, resume=True) as client:
        got = decode(client, steps, numbers=range(2))
        client._stage.process.kill()
        assert got + decode(client, steps, numbers=range(2, 4)) == tokens_of(serve().uri, steps)


def test_a_killed_recording_gives_up_its_rounds_on_request(serve, socket, steps, replay, tmp_path):
    server = serve("--record", tmp_path / "saved", listen=socket)
    with draftgate.connect(socket) as client:
        got = decode(client, lambda n, vocab: steps(n) | {"settings": None})
        server.kill()
    assert replay(tmp_path / "saved", status=1) == []
    salvaged = replay(tmp_path / "saved", "--salvage")
    assert [[v["tokens"] for v in salvaged if v["request_id"] == name] for name in "ab7"] == [
        list(tokens) for tokens in zip(*got, strict=True)
    ]


@pytest.mark.skipif(not shutil.which("openssl"), reason="no openssl to make a certificate")
def test_tls_and_token(serve, steps, tmp_path):
    cert, key, token = (tmp_path / name for name in ("cert", "key", "token"))
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    token.write_bytes(b"open-sesame\r\n")
    server = serve("--tls-cert", cert, "--tls-key", key, "--token-file", token)
    with draftgate.connect(server.uri, token="open-sesame", tls_root_certs=cert.read_bytes()) as client:
        assert decode(client, steps) == tokens_of(serve().uri, steps)
    for wrong in (None, "open"):
        with pytest.raises(flight.FlightUnauthenticatedError):
            draftgate.connect(server.uri, token=wrong, tls_root_certs=cert.read_bytes())


def test_a_missing_program_is_explained():
    with pytest.raises(FileNotFoundError, match="go install"):
        draftgate.start(binary=Path("no-such-program"))
