"""XGrammar's in-place bitmask beside `pipeline bench`'s, on its shapes, each from the call until it is done."""

import re
from collections.abc import Callable
from functools import partial

import torch

from harness import bench, median_micros, packed

Call = Callable[[], object]
Kernel = Callable[..., None]


def compare(device: str, kernel: Kernel, prepare: Callable[[Call], Call], *flags: str) -> None:
    print(f"{'bitmask':44}{'draftgate':>10}{'XGrammar':>10}{'ratio':>7}")
    for ours in bench("bitmask", device, *flags):
        shape = re.fullmatch(r"(\w+), (\d+ of )?(\d+) \S (\d+), ([\d.]+)% allowed", ours["case"])
        assert shape is not None
        dtype, rows, width = getattr(torch, shape[1]), int(shape[3]), int(shape[4])
        indices = torch.arange(0, rows, 2, dtype=torch.int32, device=device) if shape[2] else None
        mask = packed(torch.rand(width, device=device) < float(shape[5]) / 100)
        calls: list[Call] = []
        for _ in range(max(2, min(256, 1280 // rows))):
            logits = torch.ones(rows, width, dtype=dtype, device=device)
            masks = torch.stack([mask.roll(row + len(calls)) for row in range(rows)])
            calls.append(prepare(partial(kernel, logits, masks, indices=indices)))
        theirs = median_micros(calls, passes=3)
        print(f"{ours['case']:44}{ours['micros']:10.1f}{theirs:10.1f}{theirs / ours['micros']:7.2f}", flush=True)
