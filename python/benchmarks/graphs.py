"""Steps as CUDA graphs, and the two ways in which they are timed."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

Work = Callable[[], torch.Tensor]
"""Enqueues one step, and returns how many tokens each of its rounds emits."""

LEAST_SAMPLES = 60


class Timing(NamedTuple):
    waited: float
    """The median µs from a graph's launch until the host has seen its end."""
    queued: float
    """The mean µs between steps that were all launched ahead, as in an engine."""
    tokens_per_round: float


class Graphs:
    """One graph for each batch. Going through them in turn keeps each batch's rows out of the card's cache."""

    def __init__(self, steps: Sequence[Work], before_pass: Callable[[], None] = lambda: None) -> None:
        self._steps = steps  # They own the tensors that the graphs point to.
        self._before_pass = before_pass
        self._graphs = [torch.cuda.CUDAGraph() for _ in steps]
        self._counts = []
        self._waited: list[float] = []
        self._queued: list[float] = []

        before_pass()
        for step in steps:
            step()  # Triton compiles at the first call, which a capture does not allow.
        torch.cuda.synchronize()
        pool = torch.cuda.graph_pool_handle()
        with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
            for graph, step in zip(self._graphs, steps, strict=True):
                graph.capture_begin(pool=pool)
                self._counts.append(step())
                graph.capture_end()
        # The first replay uploads a graph. Its counts are read at once, as the graphs share their scratch.
        before_pass()
        emitted = []
        for graph, counts in zip(self._graphs, self._counts, strict=True):
            graph.replay()
            emitted.append(counts.clone())
        self._tokens_per_round = torch.cat(emitted).float().mean().item()

    def __len__(self) -> int:
        return len(self._graphs)

    def time_pass(self) -> None:
        stream = torch.cuda.current_stream()
        self._before_pass()
        # The first launch after other work on the host is slower by tens of µs, and a large size has only two graphs.
        self._graphs[-1].replay()
        stream.synchronize()
        for graph in self._graphs:
            began = time.perf_counter()
            graph.replay()
            stream.synchronize()
            self._waited.append(1e6 * (time.perf_counter() - began))

        self._before_pass()
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        occupy_card(micros=100 + 30 * len(self))
        start.record()
        for graph in self._graphs:
            graph.replay()
        end.record()
        end.synchronize()
        self._queued.append(1e3 * start.elapsed_time(end) / len(self))

    def timing(self) -> Timing:
        return Timing(statistics.median(self._waited), statistics.median(self._queued), self._tokens_per_round)


def occupy_card(micros: float) -> None:
    """Keep the current stream busy for about so long, so that the host gets ahead of it."""
    torch.cuda._sleep(int(micros * 2000))  # type: ignore[no-untyped-call]


def time_together(*contenders: Graphs) -> list[Timing]:
    """Time the contenders in alternate passes, so that a change in the machine's load falls on all alike."""
    for _ in range(max(3, LEAST_SAMPLES // len(contenders[0]))):
        for graphs in contenders:
            graphs.time_pass()
    return [graphs.timing() for graphs in contenders]
