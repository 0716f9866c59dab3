"""Time a round on a clustered node beside a single one, and then the pause when that node is killed.

python fleet.py etcd://HOST:PORT
"""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np

import draftgate
from harness import median_micros


def main() -> None:
    with ExitStack() as stack:

        def serve(*flags: str) -> tuple[str, "subprocess.Popen[bytes]"]:
            command = [os.environ.get("DRAFTGATE_BINARY", "pipeline"), "serve", "--listen=127.0.0.1:0", "--json"]
            command += ["--exit-with-stdin", "--log-level=error", *flags]
            process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            stack.callback(process.terminate)
            assert process.stdout is not None
            return json.loads(process.stdout.readline())["flight"][0], process

        nodes = dict(serve("--cluster", sys.argv[1]) for _ in range(3))
        single = stack.enter_context(draftgate.connect(serve()[0], resume=True))
        clustered = stack.enter_context(draftgate.connect(list(nodes)))
        step = (["a"], [1, 2, 3, 4], [4], np.zeros((5, 64), np.float32))
        ratios = [
            median_micros([lambda: clustered.verify(*step)], 200) / median_micros([lambda: single.verify(*step)], 200)
            for _ in range(15)
        ]
        print(f"a clustered round takes {statistics.median(ratios):.2f} times a single node's")
        for _ in range(2):
            nodes[clustered.address].kill()
            began = time.monotonic()
            clustered.verify(*step)
            print(f"resumed {time.monotonic() - began:.1f} s after a kill")


if __name__ == "__main__":
    main()
