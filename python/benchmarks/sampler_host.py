"""The host's time for each call of Sampler, with other requests in every step.

On an accelerator that is the time to enqueue. On the CPU the work is part of the call, so every round there only
pads the batch, and what is left is the cost of Python, of the checks and of writing the padding.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

import draftgate

VOCAB, DRAFTS, SLOTS = 151_936, 4, 256
RUNS, CALLS_PER_RUN = 101, 8
SETTINGS: list[draftgate.Settings] = [
    {"temperature": 0},
    {"seed": 1, "top_p": 0.95},
    {"seed": 2, "temperature": 0.8, "top_k": 50, "presence_penalty": 0.5, "stop_tokens": [13]},
]


def microseconds(call: Callable[[int], object], settle: Callable[[], object]) -> float:
    """Return the median of short runs. The device catches up between them, so its queue is never full."""
    runs = []
    for run in range(RUNS):
        settle()
        start = time.perf_counter()
        for i in range(CALLS_PER_RUN):
            call(run * CALLS_PER_RUN + i)
        runs.append((time.perf_counter() - start) / CALLS_PER_RUN)
    return 1e6 * statistics.median(runs)


def measure(sampler: draftgate.Sampler, device: torch.device, rounds: int) -> dict[str, float]:
    def rows(count: int) -> torch.Tensor:
        return torch.randn(1, VOCAB, dtype=torch.bfloat16, device=device).repeat(count, 1)

    orders = [torch.randperm(SLOTS, device=device)[:rounds] for _ in range(7)]
    if device.type == "cpu":
        orders = [torch.full_like(order, -1) for order in orders]
    logits, q = rows(rounds * (DRAFTS + 1)), rows(rounds * DRAFTS)
    first_q = q[::DRAFTS]
    mask = torch.full((len(logits), VOCAB // 32), -1, dtype=torch.int32, device=device)
    drafts = torch.randint(VOCAB, (rounds * DRAFTS,), device=device)
    earlier, column = drafts.view(rounds, DRAFTS)[:, :2], drafts[2::DRAFTS]
    counts = DRAFTS if device.type == "cpu" else torch.full((rounds,), DRAFTS, device=device)
    out = sampler.outputs(rounds, DRAFTS, like=logits)

    def verify(i: int, out: draftgate.Step | None) -> draftgate.Step:
        return sampler.verify(orders[i % len(orders)], drafts, counts, logits, draft_logits=q, mask=mask, out=out)

    calls: dict[str, Callable[[int], object]] = {
        "verify, out=": lambda i: verify(i, out),
        "verify": lambda i: verify(i, None),
        "draft, out=": lambda i: sampler.draft(orders[i % len(orders)], first_q, earlier, out=column),
        "start": lambda i: sampler.start(i % SLOTS, SETTINGS[i % len(SETTINGS)]),
    }
    return {name: microseconds(call, lambda: sampler.generator(0)) for name, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, nargs="+", default=[1, 64, 256])
    arguments = parser.parse_args()
    with draftgate.Sampler(SLOTS, VOCAB, arguments.device, max_drafts=DRAFTS) as sampler:
        for slot in range(SLOTS):
            sampler.start(slot, SETTINGS[slot % len(SETTINGS)])
        for rounds in arguments.rounds:
            times = measure(sampler, torch.device(arguments.device), rounds)
            print(f"{rounds} rounds: " + "; ".join(f"{name} {value:.1f} µs" for name, value in times.items()))


if __name__ == "__main__":
    main()
