"""The standard workload, a stage to run it on, and the way that both are timed."""

import json
import os
import re
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import torch

import draftgate

VOCAB, DRAFTS = 151_936, 4
RUNS, STEPS_PER_RUN = 21, 16
MODES: dict[str, draftgate.Settings] = {
    "greedy": {"temperature": 0},
    "temp": {"temperature": 1},
    "top_p": {"temperature": 1, "top_p": 0.95},
    "top_k_p": {"temperature": 0.8, "top_k": 50, "top_p": 0.95},
}


class Rows(NamedTuple):
    """Each tensor has an entry for each round."""

    logits: torch.Tensor
    draft_logits: torch.Tensor
    mask: torch.Tensor
    drafts: torch.Tensor

    def batches(self, requests: int) -> list["Rows"]:
        starts = range(0, len(self.logits) - requests + 1, requests)
        return [Rows(*(tensor[start : start + requests] for tensor in self)) for start in starts]

    def narrowed(self, vocab: int) -> "Rows":
        logits, draft_logits = self.logits[..., :vocab], self.draft_logits[..., :vocab]
        return self._replace(logits=logits, draft_logits=draft_logits, mask=self.mask[..., : vocab // 32])

    def drafted(self, temperature: float) -> "Rows":
        draws = [
            rows.argmax(-1) if temperature == 0 else (rows.float() / temperature).softmax(-1).multinomial(1)[:, 0]
            for rows in self.draft_logits
        ]
        return self._replace(drafts=torch.stack(draws).cpu())


def packed(allowed: torch.Tensor) -> torch.Tensor:
    bits = torch.nn.functional.pad(allowed, (0, -allowed.shape[-1] % 32)).reshape(*allowed.shape[:-1], -1, 32)
    return (bits.long() << torch.arange(32, device=allowed.device)).sum(-1).int()


def workload(rounds: int, device: str, empty: Callable[[Sequence[int], torch.dtype], torch.Tensor]) -> Rows:
    torch.manual_seed(0)
    rows = Rows(
        empty((rounds, DRAFTS + 1, VOCAB), torch.bfloat16),
        empty((rounds, DRAFTS, VOCAB), torch.bfloat16),
        empty((rounds, DRAFTS + 1, VOCAB // 32), torch.int32),
        torch.empty(0),
    )
    for i in range(rounds):
        ranks = torch.stack([torch.randperm(VOCAB, device=device) + 1 for _ in range(DRAFTS + 1)])
        logits = -1.5 * ranks.log()
        rows.logits[i], rows.draft_logits[i] = logits, logits[:DRAFTS] + 0.7 * torch.randn_like(logits[:DRAFTS])
        rows.mask[i] = packed((torch.rand_like(logits) < 0.5) | (ranks <= 4))
    return rows


def recorded(rounds: int, empty: Callable[[Sequence[int], torch.dtype], torch.Tensor]) -> Rows:
    """Return GPT-2's rows from testdata, repeated, as targets and as their own drafter. The mask allows all."""
    with pa.ipc.open_file(Path(__file__).parents[2] / "testdata/gpt2/targets.arrow") as file:
        lists = file.read_all()["logits"].combine_chunks().flatten()
    real = torch.tensor(lists.flatten().to_numpy().view("int16")).view(torch.bfloat16).reshape(len(lists), -1)
    shape = (rounds, DRAFTS + 1)
    logits = empty((*shape, real.shape[1]), torch.bfloat16)
    logits.copy_(real[torch.arange(rounds * (DRAFTS + 1)).reshape(shape) % len(real)])
    mask = empty((*shape, (real.shape[1] + 31) // 32), torch.int32).fill_(-1)
    return Rows(logits, logits[:, :DRAFTS], mask, torch.empty(0))


def median_micros(calls: Sequence[Callable[[], object]], passes: int = 7) -> float:
    """Return the median time of one call, going through all the calls in turn after one pass to warm up."""
    times = []
    for number in range(passes + 1):
        for call in calls:
            began = time.perf_counter()
            call()
            if number > 0:
                times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def bench(suite: str, device: str, *flags: str) -> list[dict[str, Any]]:
    command = [os.environ.get("DRAFTGATE_BINARY", "pipeline"), "bench", "--json", "--log-level=error", *flags]
    done = subprocess.run([*command, "--suite", suite, "--device", device], check=True, stdout=subprocess.PIPE)
    return [json.loads(line) for line in done.stdout.splitlines()]


class Timing(NamedTuple):
    """Microseconds for a step: the stage's synchronous call (a mean), and the whole way from Python (a median).

    `added` is the median over short runs of their mean difference, as the call's own time varies by more than that.
    """

    call: float
    round_trip: float
    added: float
    tokens_per_round: float


class Stage:
    """A local stage, whose metrics give the time of its device's calls on the very tensors that the peers get."""

    def __init__(self, device: str, *flags: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._metrics = f"127.0.0.1:{probe.getsockname()[1]}"
        self.client = draftgate.start(device=device, flags=["--metrics", self._metrics, "--seed", "1", *flags])

    def _counters(self) -> torch.Tensor:
        with urllib.request.urlopen(f"http://{self._metrics}/metrics") as page:
            text = page.read().decode()
        names = ("launch_seconds_sum", "batch_latency_seconds_count", "emitted_tokens_total", "rounds_total")
        found = [re.findall(rf"^draftgate_{name}\S* (\S+)$", text, re.MULTILINE) for name in names]
        return torch.tensor([sum(map(float, values)) for values in found], dtype=torch.float64)

    def time(self, batches: list[Rows], settings: draftgate.Settings, with_q: bool = True) -> Timing:
        ids = [f"{time.monotonic_ns()}/{i}" for i in range(len(batches[0].logits))]

        def call_for(rows: Rows, **options: Any) -> Callable[[], object]:
            arguments = (ids, rows.drafts.numpy(), [DRAFTS] * len(ids), rows.logits.flatten(0, 1))
            options |= {"mask": rows.mask.flatten(0, 1)}
            options |= {"draft_logits": rows.draft_logits.flatten(0, 1)} if with_q else {}
            return lambda: self.client.verify(*arguments, **options).tokens

        call_for(batches[0], settings=settings | {"rule": "token"})()
        calls = [call_for(rows) for rows in batches]
        median_micros(calls, passes=1)
        first = before = self._counters()
        times, added, turns = [], [], cycle(calls)
        for _ in range(RUNS):
            for call in islice(turns, STEPS_PER_RUN):
                began = time.perf_counter()
                call()
                times.append(time.perf_counter() - began)
            after = self._counters()
            added.append((sum(times[-STEPS_PER_RUN:]) - (after - before)[0].item()) / STEPS_PER_RUN)
            before = after
        seconds, steps, tokens, rounds = (before - first).tolist()
        round_trip, extra = 1e6 * statistics.median(times), 1e6 * statistics.median(added)
        return Timing(1e6 * seconds / steps, round_trip, extra, tokens / rounds)
