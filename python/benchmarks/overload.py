"""Offer a loopback server twice what it can verify, and show that its memory stays flat and no round is lost.

python overload.py [SECONDS]
"""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import flight

STREAMS = 4
REQUESTS = 8
VOCAB = 32_000


class Producer:
    """Sends on a fixed schedule, as far as back-pressure lets it, while another thread checks each verdict."""

    def __init__(self, uri: str, name: str) -> None:
        logits = np.random.default_rng(0).standard_normal(REQUESTS * 2 * VOCAB).astype(np.float16)
        rows = pa.FixedSizeListArray.from_arrays(pa.FixedSizeListArray.from_arrays(logits, VOCAB), 2)
        ids = [f"{name}/{i}" for i in range(REQUESTS)]
        self._batch = pa.record_batch(
            {"request_id": ids, "logits": rows, "draft_tokens": [[1]] * REQUESTS, "top_p": [0.9] * REQUESTS}
        )
        self._writer, self._reader = flight.connect(uri).do_exchange(flight.FlightDescriptor.for_command(b"verify"))
        self.sent = 0
        self.answered = 0

    def send(self, seconds: float, batches_per_second: float) -> None:
        start = time.monotonic()
        while time.monotonic() - start < seconds:
            due = start + self.sent / batches_per_second
            time.sleep(max(0, due - time.monotonic()))
            batch = self._batch.append_column("round", pa.array([self.sent] * REQUESTS))
            if self.sent == 0:
                self._writer.begin(batch.schema)
            self._writer.write_batch(batch)
            self.sent += 1
        self._writer.done_writing()

    def receive(self) -> None:
        for chunk in self._reader:
            verdicts = chunk.data
            if verdicts["error"].null_count < REQUESTS or verdicts["round"].to_pylist() != [self.answered] * REQUESTS:
                raise RuntimeError(f"batch {self.answered} got {verdicts.to_pylist()}")
            self.answered += 1


def load(uri: str, pid: int, name: str, seconds: float, batches_per_second: float) -> float:
    """Return the batches that were answered each second."""
    producers = [Producer(uri, f"{name}/{i}") for i in range(STREAMS)]
    start = time.monotonic()
    with ThreadPoolExecutor(2 * STREAMS) as pool:
        work = [pool.submit(p.send, seconds, batches_per_second / STREAMS) for p in producers]
        work += [pool.submit(p.receive) for p in producers]
        resident = []
        for _ in range(10):
            time.sleep(seconds / 10)
            resident += re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        for done in work:
            done.result()
    sent = sum(p.sent for p in producers)
    answered = sum(p.answered for p in producers)
    print(
        f"{name}: {sent * REQUESTS} rounds sent, {answered * REQUESTS} answered; MB",
        *(int(kb) >> 10 for kb in resident),
    )
    return answered / (time.monotonic() - start)


def main() -> None:
    # One portable thread makes the server, and not the producers, the slow side.
    command = [os.environ.get("DRAFTGATE_BINARY", "pipeline"), "serve", "--listen=127.0.0.1:0", "--json"]
    command += ["--exit-with-stdin", "--device=cpu:portable", "--threads=1"]
    environment = os.environ | {"DRAFTGATE_LIMITS_BYTES_IN_FLIGHT": "32MiB"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as server:
        assert server.stdout is not None
        uri = json.loads(server.stdout.readline())["flight"][0]
        capacity = load(uri, server.pid, "capacity", 10, 1e6)
        served = load(uri, server.pid, "overload", float(sys.argv[1]) if sys.argv[1:] else 600, 2 * capacity)
        print(f"offered {2 * capacity * REQUESTS:.0f} rounds a second, and {served * REQUESTS:.0f} were served")
        server.terminate()


if __name__ == "__main__":
    main()
