"""The decode loop: choose a draft length, draft, score the drafts with the target, and verify them."""

import time
from dataclasses import dataclass

import torch

from .._bitmask import apply_bitmask
from .._results import Step
from .._sampler import Sampler
from ._chains import Chains
from ._costs import Costs
from ._draft_length import DraftLength, Outlook
from ._drafting import Assistant, add_guesses
from ._guesses import guess
from ._model import FILLER, CachedModel
from ._output import Output
from ._processors import Processors
from ._request import Request

_FAILURES = {
    "bad_value": "the logits hold NaN or infinity",
    "no_token_allowed": "the settings and the grammar leave no token",
}


@dataclass
class Rounds:
    sampler: Sampler
    target: CachedModel
    assistant: Assistant | None
    draft_length: DraftLength
    processors: Processors
    costs: Costs
    output: Output

    def run(self, requests: list[Request]) -> None:
        self.output.start()
        while requests:
            # The caller's streamer and stopping criteria run outside this mode, and the result is made there too.
            with torch.inference_mode():
                self._verify(self._draft(requests))
            self.output.publish()
            requests = [request for request in requests if not request.is_finished]

    def _draft(self, requests: list[Request]) -> Chains:
        outlook = self._outlook(requests)
        choice = self.draft_length.choose(outlook)
        chains = Chains(requests, choice.drafts, self.output.stop_tokens)
        if choice.uses_assistant and self.assistant is not None:
            self.assistant.add_drafts(chains)
        else:
            add_guesses(chains, outlook.guesses)
        chains.rewind_grammars()
        return chains

    def _outlook(self, requests: list[Request]) -> Outlook:
        produced = min(len(request.output) for request in requests)
        remaining = self.output.max_tokens - produced
        longest = max(len(request.text) for request in requests)
        return Outlook(
            guesses=[guess(request) for request in requests],
            produced=produced,
            remaining=remaining,
            room=max(min(remaining - 1, self.target.max_positions - longest), 0),
            assistant_room=0 if self.assistant is None else self.assistant.model.max_positions - longest,
            unread=0 if self.assistant is None else self.assistant.model.unread(requests),
        )

    def _verify(self, chains: Chains) -> None:
        started = time.perf_counter()
        requests = chains.requests
        rows = chains.length + 1
        raw_logits = self.target.logits(requests, chains.padded(chains.length, FILLER), rows).flatten(0, 1)
        masks = None if chains.masks is None else chains.masks.to(raw_logits.device)
        logits = self._processed(raw_logits, masks, chains) if self.processors.has_rest else raw_logits
        slots = [request.slot for request in requests]
        drafts = [token for chain in chains.padded(chains.length, -1) for token in chain]
        step = self.sampler.verify(slots, drafts, chains.length, logits, draft_logits=chains.q, mask=masks)
        emitted = _emitted(step, requests)
        # The first round also reads the prompt, and says nothing about the others.
        if self.target.last_width == rows:
            self.costs.target.record(len(requests), rows, time.perf_counter() - started)

        for index, (request, tokens, finish) in enumerate(zip(requests, emitted, step.finish.tolist(), strict=True)):
            request.extend(tokens)
            request.is_finished = bool(finish)
            self.output.keep_rows(request, raw_logits, masks, slice(index * rows, index * rows + len(tokens)))
        # Where the output ended, drafts were cut and not judged.
        going_on = [index for index, request in enumerate(requests) if not request.is_finished]
        self.draft_length.record(
            [chains.drafts[index] for index in going_on], [len(emitted[index]) - 1 for index in going_on]
        )

    def _processed(self, raw_logits: torch.Tensor, masks: torch.Tensor | None, chains: Chains) -> torch.Tensor:
        logits = raw_logits.to(torch.float32, copy=True)
        # A filter among the processors must see only what the grammar allows.
        if masks is not None:
            apply_bitmask(logits, masks)
        paths = {}
        for index, request in enumerate(chains.requests):
            tokens = chains.tokens(index)
            for depth in range(len(tokens) + 1):
                paths[index * (chains.length + 1) + depth] = (request, tokens[:depth])
        return self.processors.apply_rest(logits, paths)


def _emitted(step: Step, requests: list[Request]) -> list[list[int]]:
    for request, error in zip(requests, step.errors.tolist(), strict=True):
        if error:
            code = str(Step.ERROR_CODES[error])
            raise RuntimeError(
                f"sequence {request.slot} failed after {len(request.output)} tokens: {_FAILURES.get(code, code)}"
            )
    return [tokens[:count] for tokens, count in zip(step.tokens.tolist(), step.counts.tolist(), strict=True)]
