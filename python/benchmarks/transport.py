"""Time the Python client: inline beside a plain socket, and by reference beside the device's own time.

python transport.py [DEVICE]
"""

import json
import os
import socket
import subprocess
import sys
from functools import partial
from itertools import product
from multiprocessing import get_context

import draftgate
from harness import DRAFTS, MODES, VOCAB, Rows, Stage, median_micros, workload


def answer(listener: socket.socket, size: int) -> None:
    connection = listener.accept()[0]
    received = bytearray(size)
    while connection.recv_into(received, size, socket.MSG_WAITALL):
        connection.sendall(b".")


def plain_socket_micros(payload: bytes) -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        peer = get_context("fork").Process(target=answer, args=(listener, len(payload)))
        peer.start()
        with socket.create_connection(listener.getsockname()) as connection:

            def exchange() -> None:
                connection.sendall(payload)
                connection.recv(1)

            micros = median_micros([exchange], passes=50)
        peer.join()
    return micros


def inline_micros(rows: Rows, device: str) -> float:
    command = [os.environ.get("DRAFTGATE_BINARY", "pipeline"), "serve", "--listen=127.0.0.1:0", f"--device={device}"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*command, "--json", "--exit-with-stdin", "--log-level=error"], stdin=pipe, stdout=pipe
    ) as server:
        assert server.stdout is not None
        with draftgate.connect(json.loads(server.stdout.readline())["flight"][0]) as client:
            requests = len(rows.logits)
            step = (range(requests), rows.drafts, [DRAFTS] * requests, rows.logits.flatten(0, 1))
            micros = median_micros([partial(client.verify, *step, settings=MODES["greedy"])], passes=50)
        server.terminate()
    return micros


def main() -> None:
    device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
    stage = Stage(device)
    rows = workload(128, "cpu", stage.client.empty).drafted(1)
    with stage.client:
        # Whole rows push all else out of the processor's caches. Short ones leave it there, as rows on a GPU do.
        for vocab, requests in product((VOCAB, 1024), (1, 64)):
            batches = rows.narrowed(vocab).drafted(1).batches(requests)
            for buffers, used in (("the same", batches[:1]), ("changing", batches)):
                timing = stage.time(used, MODES["top_p"])
                over = f"{timing.added:.0f} us over the device's {timing.call:.0f}"
                print(f"shared memory, rows of {vocab:6}, {requests:2} requests, {buffers} buffers: {over}")
    batch = rows.batches(8)[0]
    inline = inline_micros(batch, device)
    plain = plain_socket_micros(bytes(batch.logits.nbytes))
    print(f"inline, {batch.logits.nbytes / 1e6:.0f} MB: {inline:.0f} us, {inline / plain:.2f} times a plain socket")


if __name__ == "__main__":
    main()
