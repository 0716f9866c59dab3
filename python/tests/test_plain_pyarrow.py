"""The protocol, spoken with pyarrow and the standard library alone."""

import fcntl
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import flight

GPT2 = Path(__file__).resolve().parents[2] / "testdata/gpt2"
VERIFY = flight.FlightDescriptor.for_command(b"verify")


def action(client, name, **body):
    (result,) = client.do_action(flight.Action(name, json.dumps(body).encode()))
    return json.loads(result.body.to_pybytes())


def exchange(client, **columns):
    batch = pa.record_batch(columns)
    writer, reader = client.do_exchange(VERIFY)
    with writer:
        writer.begin(batch.schema)
        writer.write_batch(batch)
        writer.done_writing()
        return reader.read_all().to_pylist()


def test_three_producers_give_the_golden_verdicts(serve):
    uri = serve().uri
    session = action(flight.connect(uri), "open_session")["session"]

    def produce(stream):
        source = pa.ipc.open_file(GPT2 / f"{stream}.arrow")
        writer, _ = flight.connect(uri).do_put(flight.FlightDescriptor.for_path(session, stream), source.schema)
        with writer:
            for i in range(source.num_record_batches):
                writer.write_batch(source.get_batch(i))

    with ThreadPoolExecutor(3) as pool:
        producing = pool.map(produce, ["masks", "targets", "drafts"])
        got = flight.connect(uri).do_get(flight.Ticket(session)).read_all().to_pylist()
        list(producing)
    golden = [json.loads(line) for line in (GPT2 / "verdicts.jsonl").read_text().splitlines()]
    assert [{key: verdict[key] for key in keys} for verdict, keys in zip(got, golden, strict=True)] == golden


def test_rows_past_four_megabytes(serve):
    logits = np.zeros((7, 151_936), np.float32)
    logits[:, 151_935] = 1
    rows = pa.ListArray.from_arrays([0, 7], pa.FixedSizeListArray.from_arrays(logits.ravel(), 151_936))
    client = flight.connect(serve().uri)
    (verdict,) = exchange(client, request_id=[5], round=[0], temperature=[0], draft_tokens=[[151_935] * 6], logits=rows)
    assert (verdict["request_id"], verdict["tokens"]) == (5, [151_935] * 7)


def test_a_bad_stream_names_its_cause_and_ends_alone(serve):
    client = flight.connect(serve().uri)
    with pytest.raises(pa.ArrowInvalid, match="the column logits is missing"):
        exchange(client, request_id=[1], round=[0], draft_tokens=[[1]])
    assert exchange(client, request_id=[1], round=[0], draft_tokens=[[]], logits=[[[0.0, 99.0]]])[0]["tokens"] == [1]


def test_a_region_by_hand(serve, socket, tmp_path):
    server = serve("--listen", socket)
    local = flight.connect(server.addresses["flight"][1])
    remote = flight.connect(server.uri)
    fd = os.memfd_create("rows", os.MFD_ALLOW_SEALING)
    os.write(fd, np.float32([0, 0, 99, 0]).tobytes())
    with pytest.raises(pa.ArrowInvalid, match="can shrink"):
        action(local, "register_region", fd=fd)
    with (tmp_path / "other").open("w") as other, pytest.raises(pa.ArrowInvalid, match="no memfd"):
        action(local, "register_region", fd=other.fileno())
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    with pytest.raises(flight.FlightUnauthorizedError, match="unix socket"):
        action(remote, "register_region", fd=fd)
    region = action(local, "register_region", fd=fd)["region"]
    with pytest.raises(PermissionError):
        os.ftruncate(fd, 0)
    os.close(fd)

    refs = [{"region": region, "offset": offset, "rows": 1, "width": 3, "dtype": "float32"} for offset in (4, 8)]
    columns = {"request_id": ["in", "out"], "round": [0, 0], "draft_tokens": [[], []], "logits_ref": refs}
    assert [(v["tokens"], v["error_code"]) for v in exchange(local, **columns)] == [([1], None), ([], "bad_shape")]
    with pytest.raises(flight.FlightUnauthorizedError):
        exchange(remote, **columns)
    assert action(local, "release_region", region=region) == {"released": True}
    assert "expected one that is registered" in exchange(local, **columns | {"round": [1, 1]})[0]["error"]
