"""Filling a round's chains, from guesses or with the assistant model."""

import math
import time

import torch

from .._bitmask import apply_bitmask
from .._sampler import Sampler
from ._chains import Chains
from ._costs import Costs
from ._guesses import ASSISTANT, Draft, forced
from ._model import FILLER, CachedModel
from ._processors import Processors


def add_guesses(chains: Chains, guesses: list[list[Draft]]) -> None:
    for index, own in enumerate(guesses):
        for draft in own[: chains.length]:
            if chains.is_open[index]:
                chains.add(index, draft)


class Assistant:
    """A draft model. It is not run at a depth where the grammar forces every chain's token."""

    def __init__(
        self, model: CachedModel, sampler: Sampler, processors: Processors, costs: Costs, needs_q: bool
    ) -> None:
        self.model = model
        self._sampler = sampler
        self._processors = processors
        self._costs = costs
        self._needs_q = needs_q

    def add_drafts(self, chains: Chains) -> None:
        slots = [request.slot for request in chains.requests]
        q_rows = []
        for depth in range(chains.length):
            started = time.perf_counter()
            open_rows = [index for index, is_open in enumerate(chains.is_open) if is_open]
            certain = {index: drafts[0] for index in open_rows if (drafts := forced(chains.requests[index]))}
            free_rows = [index for index in open_rows if index not in certain]
            logits = self._logits(chains, depth, free_rows)
            # A forced draft is sampled too, from a row that allows nothing else, so that its q is the true one.
            # A row that allows nothing at all gives no draft, as the Sampler wants it beside a chain that has ended.
            for index in set(range(len(slots))).difference(free_rows):
                logits[index] = -math.inf
            for index, draft in certain.items():
                logits[index, draft.token] = 0
            tokens = self._sampler.draft(slots, logits, chains.padded(depth, -1) if depth else None).tolist()
            for index in open_rows:
                if tokens[index] < 0:
                    chains.is_open[index] = False
                else:
                    chains.add(index, certain.get(index, Draft(tokens[index], ASSISTANT)))
            if self._needs_q:
                q_rows.append(logits)
            if free_rows:
                self._costs.assistant.record(len(slots), self.model.last_width, time.perf_counter() - started)
        if q_rows:
            chains.q = torch.stack(q_rows, dim=1).flatten(0, 1)

    def _logits(self, chains: Chains, depth: int, free_rows: list[int]) -> torch.Tensor:
        """Return a row for each chain, of which only the free ones hold anything."""
        count = len(chains.requests)
        if not free_rows:
            return torch.empty((count, self.model.vocab_size), dtype=torch.float32, device=self.model.logits_device)
        logits = self.model.logits(chains.requests, chains.padded(depth, FILLER), 1)[:, 0].float()
        if chains.masks is not None:
            apply_bitmask(logits, chains.masks[depth :: chains.length + 1].contiguous().to(logits.device))
        if self._processors.has_rest:
            paths = {index: (chains.requests[index], chains.tokens(index)) for index in free_rows}
            logits = self._processors.apply_rest(logits, paths)
        return logits
