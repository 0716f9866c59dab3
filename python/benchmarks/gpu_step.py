"""Time draftgate.Sampler beside vLLM's kernels, on one card and the same tensors, both as CUDA graphs.

Times are µs. "Waited" runs from a graph's launch until the host has seen its end, and is what the aims refer to.
"Queued" is the time between steps that were all launched ahead. It says little for a lone request, where it can exceed
the waited time. "Empty" is the waited time of a graph whose one kernel touches one number, which no step can beat.
It moves with the load on the host, so it is timed in turn with each cell.
"""

import argparse
import importlib
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import torch

import draftgate
from graphs import Graphs, Work, occupy_card, time_together
from harness import MODES, VOCAB, workload
from presets import NUCLEUS, PRESETS, Preset, Rounds, from_file, synthetic

SIZES = (1, 64, 256)
# So many rounds give each size at least two batches, and several times as many bytes as the card's cache holds.
ROUNDS, MOST_BATCHES = 512, 192
SECTIONS = ("presets", "standard", "tree", "draft", "host")
HEADING = (
    f"{'':10}{'':9}{'tokens a round':>18}{'waited':>28}{'':13}{'queued':>24}\n"
    f"{'':10}{'requests':>9}{'vLLM':>9}{'ours':>9}{'empty':>8}{'vLLM':>10}{'ours':>10}{'ratio':>7}{'asked':>6}"
    f"{'':7}{'vLLM':>8}{'ours':>9}{'ratio':>7}"
)


def open_sampler(slots: int, vocab: int, max_drafts: int) -> draftgate.Sampler:
    return draftgate.Sampler(slots, vocab, device=str(torch.get_default_device()), max_drafts=max_drafts)


def verifier(
    sampler: draftgate.Sampler, batch: Rounds, slots: torch.Tensor, logprobs: int | None
) -> Callable[[], draftgate.Step]:
    """Return the call as an engine makes it: every argument is on the card, and the results are reused."""
    requests, drafts = batch.drafts.shape
    counts = torch.full((requests,), drafts, dtype=torch.int32)
    options: dict[str, Any] = {"out": sampler.outputs(requests, drafts, logprobs=logprobs, like=slots)}
    for name, tensor in ("draft_logits", batch.draft_logits), ("mask", batch.mask), ("draft_parents", batch.parents):
        if tensor is not None:
            options[name] = tensor.flatten(0, 1)
    return partial(sampler.verify, slots, batch.drafts.flatten(), counts, batch.logits.flatten(0, 1), **options)


@contextmanager
def our_graphs(batches: Sequence[Rounds], settings: draftgate.Settings) -> Iterator[Graphs]:
    """Give each round a slot, which is started afresh for each pass so that its history does not grow."""
    requests, rows_each, vocab = batches[0].logits.shape
    slots = torch.arange(len(batches) * requests, dtype=torch.int32).view(len(batches), requests)
    each_slot = [settings | {"seed": slot} for slot in range(slots.numel())]
    prompts = [prompt for batch in batches if batch.prompts is not None for prompt in batch.prompts.tolist()]
    for slot, prompt in enumerate(prompts):
        each_slot[slot]["prompt_tokens"] = prompt

    with open_sampler(slots.numel(), vocab, rows_each - 1) as sampler:

        def start_all() -> None:
            for slot, own in enumerate(each_slot):
                sampler.start(slot, own)

        def counts_of(call: Callable[[], draftgate.Step]) -> torch.Tensor:
            counts: torch.Tensor = call().counts
            return counts

        calls = [verifier(sampler, *pair, settings.get("logprobs")) for pair in zip(batches, slots, strict=True)]
        yield Graphs([partial(counts_of, call) for call in calls], start_all)
        for call in calls:
            call().raise_errors()


def vllm_graphs(batches: Sequence[Rounds], settings: draftgate.Settings) -> Graphs:
    from xgrammar.kernels.apply_token_bitmask_inplace_triton import apply_token_bitmask_inplace_triton

    from vllm_peer import VllmStep

    def counts_of(step: VllmStep) -> Work:
        return lambda: step()[1]

    return Graphs([counts_of(VllmStep(batch, settings, apply_token_bitmask_inplace_triton)) for batch in batches])


def empty_graphs(count: int) -> Graphs:
    return Graphs([torch.ones(1).abs_ for _ in range(count)])


def compare(
    name: str, rounds: Rounds, settings: draftgate.Settings, asked: Sequence[float], options: argparse.Namespace
) -> None:
    for requests in options.requests:
        batches = rounds.batches(requests, MOST_BATCHES)
        line = f"{name:10}{requests:9}"
        with our_graphs(batches, settings) as graphs:
            others = [] if options.alone else [vllm_graphs(batches, settings)]
            ours, empty, *peers = time_together(graphs, empty_graphs(len(batches)), *others)
        if not peers:
            line += f"{ours.tokens_per_round:18.2f}{empty.waited:8.1f}"
            print(f"{line}{ours.waited:20.1f}{ours.queued:37.1f}", flush=True)
            continue
        theirs = peers[0]
        ratio = theirs.waited / ours.waited
        aim = dict(zip(SIZES, asked, strict=False)).get(requests)
        line += f"{theirs.tokens_per_round:9.2f}{ours.tokens_per_round:9.2f}"
        line += f"{empty.waited:8.1f}{theirs.waited:10.1f}{ours.waited:10.1f}{ratio:7.2f}"
        line += f"{'':13}" if aim is None else f"{aim:6g}{'met' if ratio >= aim else 'MISSED':>7}"
        print(f"{line}{theirs.queued:8.1f}{ours.queued:9.1f}{theirs.queued / ours.queued:7.2f}", flush=True)


def time_presets(options: argparse.Namespace) -> None:
    @lru_cache(maxsize=1)
    def rounds_of(drafts: int, steepness: float, dtype: torch.dtype) -> Rounds:
        shape = Preset({}, (0, 0, 0), drafts, steepness, dtype)
        return from_file(ROUNDS, shape, options.rows) if options.rows else synthetic(ROUNDS, shape)

    print(f"\nThe presets, on {options.rows or 'synthetic rows'}\n{HEADING}")
    for name in options.presets:
        preset = PRESETS[name]
        rounds = rounds_of(preset.drafts, preset.steepness, preset.dtype)
        penalised = "repetition_penalty" in preset.settings
        compare(name, rounds.with_prompts() if penalised else rounds, preset.settings, preset.asked, options)


def time_standard(options: argparse.Namespace) -> None:
    print(f"\nThe standard workload, with q and a mask. XGrammar's Triton kernel masks for vLLM.\n{HEADING}")
    device = torch.get_default_device()
    rows = workload(ROUNDS, str(device), lambda shape, dtype: torch.empty(tuple(shape), dtype=dtype))
    for mode, settings in MODES.items():
        drafts = rows.drafted(settings["temperature"]).drafts.int().to(device)
        compare(
            mode, Rounds(rows.logits, drafts, rows.draft_logits, rows.mask), settings | {"rule": "token"}, (), options
        )


def time_tree(_: argparse.Namespace) -> None:
    print("\nA tree of 64 drafts, 4 to a node, beside a chain of 4. Asked: at most 1.5 times the time for each token.")
    print(f"{'':10}{'requests':>9}{'tree':>9}{'tokens':>8}{'chain':>9}{'tokens':>8}{'ratio':>7}")
    trees = synthetic(ROUNDS // 4, replace(PRESETS["temp"], drafts=64), branches=4)
    chains = synthetic(ROUNDS // 4, replace(PRESETS["temp"], drafts=4))
    for name in "greedy", "temp", "nucleus":
        for requests in SIZES[:2]:
            settings = PRESETS[name].settings
            with (
                our_graphs(trees.batches(requests, MOST_BATCHES), settings) as tree_graphs,
                our_graphs(chains.batches(requests, MOST_BATCHES), settings) as chain_graphs,
            ):
                tree, chain = time_together(tree_graphs, chain_graphs)
            ratio = (tree.waited / tree.tokens_per_round) / (chain.waited / chain.tokens_per_round)
            line = f"{name:10}{requests:9}{tree.waited:9.1f}{tree.tokens_per_round:8.2f}"
            print(f"{line}{chain.waited:9.1f}{chain.tokens_per_round:8.2f}{ratio:7.2f}", flush=True)


def time_draft(options: argparse.Namespace) -> None:
    requests = SIZES[1]
    print(
        f"\nA draft for {requests} requests under top_p. Asked: at most 40 µs.\n{'rule':10}{'waited':>9}{'queued':>9}"
    )
    preset = PRESETS["nucleus"]
    rounds = from_file(ROUNDS // 2, preset, options.rows) if options.rows else synthetic(ROUNDS // 2, preset)
    rows = rounds.logits.flatten(0, 1)
    slots = torch.arange(requests, dtype=torch.int32)
    drafts = torch.empty_like(slots)
    for rule in "block", "invariant":
        with open_sampler(requests, rows.shape[1], preset.drafts) as sampler:
            for slot in range(requests):
                sampler.start(slot, NUCLEUS | {"filter_drafts": True, "rule": rule, "seed": slot})
            steps: list[Work] = [
                partial(sampler.draft, slots, batch, out=drafts) for batch in torch.split(rows, requests)
            ]
            (timing,) = time_together(Graphs(steps))
            assert bool((drafts >= 0).all()), "a draft was not made"
        print(f"{rule:10}{timing.waited:9.1f}{timing.queued:9.1f}", flush=True)


class Traffic:
    """Steps without a graph. Before each, one request is replaced by one with other settings."""

    def __init__(self, sampler: draftgate.Sampler, batch: Rounds) -> None:
        self._sampler = sampler
        self._settings = cycle(preset.settings for preset in PRESETS.values())
        self._slots = cycle(range(ROUNDS))
        for _ in range(ROUNDS):
            self._start()
        choices = [torch.randperm(ROUNDS, dtype=torch.int32)[: len(batch)] for _ in range(8)]
        self._calls = cycle([verifier(sampler, batch, slots, logprobs=5) for slots in choices])

    def _start(self) -> None:
        self._sampler.start(next(self._slots), next(self._settings))

    def run(self, steps: int) -> tuple[float, float]:
        """Return the median µs that the host spends in `start`, and in `verify`."""
        starts, verifies = [], []
        for _ in range(steps):
            call = next(self._calls)
            began = time.perf_counter()
            self._start()
            started = time.perf_counter()
            call()
            verifies.append(time.perf_counter() - started)
            starts.append(started - began)
        return 1e6 * statistics.median(starts), 1e6 * statistics.median(verifies)


def time_host(options: argparse.Namespace) -> None:
    print("\nHost time to enqueue a step, as requests and settings change. Asked: at most 30 µs, and no wait.")
    print(f"{'requests':>9}{'verify':>9}{'start':>9}  100 steps behind a busy stream")
    rounds = synthetic(max(options.requests), PRESETS["temp"])
    stream = torch.cuda.current_stream()
    with open_sampler(ROUNDS, VOCAB, rounds.drafts.shape[1]) as sampler:
        traffics = {requests: Traffic(sampler, rounds.batches(requests, 1)[0]) for requests in options.requests}
        # A default device sends every call of a tensor's methods through Python, which no engine pays for.
        torch.set_default_device(None)
        for requests, traffic in traffics.items():
            traffic.run(100)
            stream.synchronize()
            # A call that waited for anything on the stream would outlast this.
            occupy_card(micros=200_000)
            busy_until = stream.record_event()
            start, verify = traffic.run(100)
            outcome = "WAITED" if busy_until.query() else "no wait"
            stream.synchronize()
            print(f"{requests:9}{verify:9.1f}{start:9.1f}  {outcome}", flush=True)

        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            traffic.run(100)
        print("All that a profile of 100 steps holds. The profiler itself synchronises the device as it stops.")
        for name, count in Counter(event.name for event in profile.events()).most_common():
            print(f"{count:9}  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--requests", nargs="+", type=int, default=SIZES)
    parser.add_argument("--rows", type=Path, help="real rows from real_rows.py, for the presets and the draft")
    parser.add_argument("--alone", action="store_true", help="leave vLLM out")
    options = parser.parse_args()
    if not all(1 <= requests <= ROUNDS // 2 for requests in options.requests):
        parser.error(f"--requests takes numbers from 1 to {ROUNDS // 2}")

    if not options.alone:
        importlib.import_module("vllm_peer")  # vLLM must not meet the default device while it is being imported.
    print(torch.cuda.get_device_name())
    sections = dict(zip(SECTIONS, (time_presets, time_standard, time_tree, time_draft, time_host), strict=True))
    for name in options.sections:
        torch.set_default_device("cuda:0")
        sections[name](options)


if __name__ == "__main__":
    main()
