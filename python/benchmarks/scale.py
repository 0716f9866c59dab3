"""Replay recordings at a usual size and at ten times that, and compare their processor time and memory.

python scale.py FOLDER      (it needs GNU time, and 4 GB in that folder)
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import draftgate


class Size(NamedTuple):
    vocab: int = 151_936
    batch: int = 8
    steps: int = 33
    # Without this, each step starts new requests, which stay live.
    continues: bool = True
    history: int = 0


CASES = {
    "vocabulary": (Size(steps=8), Size(steps=8, vocab=1_519_360)),
    "batch": (Size(steps=1, batch=64), Size(steps=1, batch=640)),
    "live requests": (Size(16, 1000, 10, False), Size(16, 1000, 100, False)),
    "history": (Size(history=4096), Size(history=40_960)),
    "length": (Size(), Size(steps=330)),
}


def record(path: Path, size: Size) -> None:
    random = np.random.default_rng(0)
    rows = (3 * random.standard_normal((5, size.vocab))).astype(np.float16)
    logits = np.tile(rows, (size.batch, 1))
    drafts = np.tile(rows[:4].argmax(1), size.batch)
    first: draftgate.Settings = {"top_p": 0.95}
    if size.history:
        first |= {"frequency_penalty": 0.1, "append_tokens": random.integers(size.vocab, size=size.history).tolist()}
    with draftgate.Recorder(path) as recorder:
        for step in range(size.steps):
            start = 0 if size.continues else step * size.batch
            settings = None if size.continues and step > 0 else first
            recorder.record(range(start, start + size.batch), drafts, [4] * size.batch, logits, settings=settings)


def replay(folder: Path, size: Size) -> tuple[float, float, float]:
    """Return the input's MB, the processor seconds, and the most resident MB, which include mapped pages."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch) / "rounds.arrow"
        record(path, size)
        program = os.environ.get("DRAFTGATE_BINARY", "pipeline")
        command = [program, "run", str(path), "--device=cpu", "--threads=1", f"--out={scratch}/verdicts.arrow"]
        timed = subprocess.run(["time", "-f", "%U %S %M", *command], check=True, capture_output=True, text=True)
        user, system, kilobytes = map(float, timed.stderr.split()[-3:])
        return path.stat().st_size / 1e6, user + system, kilobytes / 1e3


def main() -> None:
    for name, sizes in CASES.items():
        usual, large = (replay(Path(sys.argv[1]), size) for size in sizes)
        pairs = zip(("input MB", "seconds", "resident MB"), usual, large, strict=True)
        print(f"{name:14}", *(f"{what} {a:.4g} to {b:.4g} ({b / a:.1f} times);" for what, a, b in pairs), flush=True)


if __name__ == "__main__":
    main()
