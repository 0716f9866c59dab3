"""vLLM 0.35's own kernels, in the order in which its rejection sampler launches them.

Each difference from the engine is in vLLM's favour. Settings lie in device memory, where the engine reads them over the
bus. Per-row settings are gathered ahead of time. A large batch is not cut into chunks, and no history is updated.
"""

from collections.abc import Callable
from typing import Any

import torch
from vllm.v1.sample.ops.topk_topp_triton import apply_top_k_top_p_triton
from vllm.v1.worker.gpu.sample.gumbel import apply_temperature
from vllm.v1.worker.gpu.sample.logprob import compute_topk_scores
from vllm.v1.worker.gpu.sample.penalties import apply_penalties
from vllm.v1.worker.gpu.spec_decode.draft_logits import DraftLogitsCache
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import _flatten_sampled_kernel
from vllm.v1.worker.gpu.spec_decode.rejection_sampler_utils import rejection_sample

import draftgate
from harness import packed
from presets import PROMPT_TOKENS, Rounds

Masker = Callable[[torch.Tensor, torch.Tensor], object]


class VllmStep:
    """A call verifies one batch, and returns its tokens and their counts."""

    def __init__(self, batch: Rounds, settings: draftgate.Settings, apply_mask: Masker) -> None:
        requests, rows_each, vocab = batch.logits.shape
        device = batch.logits.device
        self._settings: dict[str, Any] = dict(settings)
        self._drafts = rows_each - 1
        self._logits = batch.logits.flatten(0, 1)
        self._mask = None if batch.mask is None else batch.mask.flatten(0, 1)
        self._apply_mask = apply_mask

        # The integer types are the engine's.
        rows = torch.arange(requests * rows_each, device=device)
        self._slots = torch.arange(requests, device=device)
        self._row_slots = rows // rows_each
        self._row_depths = (rows % rows_each).int()
        self._positions = rows % rows_each + PROMPT_TOKENS
        self._row_starts = torch.arange(requests + 1, dtype=torch.int32, device=device) * rows_each
        self._inputs = torch.nn.functional.pad(batch.drafts.to(device), (1, 0)).flatten().int()
        self._seeds = torch.randint(2**62, (requests,), device=device)

        def filled(name: str, length: int, dtype: torch.dtype = torch.float32) -> torch.Tensor | None:
            return torch.full((length,), self._settings[name], dtype=dtype, device=device) if name in settings else None

        self._temperature = filled("temperature", requests)
        self._repetition = filled("repetition_penalty", requests)
        self._top_k = filled("top_k", len(rows), torch.int32)
        self._top_p = filled("top_p", len(rows))
        self._history: tuple[torch.Tensor, ...] = ()
        if batch.prompts is not None:
            in_prompt = torch.zeros(requests, vocab, dtype=torch.bool, device=device).scatter_(1, batch.prompts, True)
            off = torch.zeros(requests, device=device)
            counts = torch.zeros(requests, vocab, dtype=torch.int32, device=device)
            self._history = (off, off, packed(in_prompt), counts)
        self._q = None
        if batch.draft_logits is not None and settings["temperature"] != 0:
            self._q = DraftLogitsCache(1, 1, 1, dtype=batch.draft_logits.dtype, fill=0, device=device)
            self._q.values = batch.draft_logits

    def __call__(self) -> tuple[torch.Tensor, torch.Tensor]:
        if self._mask is not None:
            self._apply_mask(self._logits, self._mask)
        may_mask = self._top_p is not None or self._top_k is not None or self._repetition is not None
        edits = may_mask or self._settings["temperature"] not in (0, 1)
        tokens, counts = rejection_sample(
            self._processed() if edits else self._logits,
            self._q,
            self._inputs,
            self._row_starts,
            self._positions,
            self._slots,
            self._row_slots,
            self._row_depths,
            self._temperature,
            self._seeds,
            self._drafts,
            skip_masked_vocab_blocks=may_mask,
        )
        if "logprobs" in self._settings:
            emitted = torch.zeros(len(self._logits), dtype=tokens.dtype, device=tokens.device)
            flatten = _flatten_sampled_kernel[(len(tokens),)]
            flatten(emitted, tokens, tokens.stride(0), counts, self._row_starts, num_warps=1)
            compute_topk_scores(self._logits, self._settings["logprobs"], emitted)
        return tokens, counts

    def _processed(self) -> torch.Tensor:
        logits = torch.empty_like(self._logits, dtype=torch.float32).copy_(self._logits)
        if self._repetition is not None:
            apply_penalties(logits, self._row_slots, self._inputs, self._row_depths, self._repetition, *self._history)
        if self._settings["temperature"] not in (0, 1):
            apply_temperature(logits, self._row_slots, self._temperature)
        filtered: torch.Tensor = apply_top_k_top_p_triton(
            logits, self._top_k, self._top_p, has_topp_only_rows=self._top_k is None
        )
        return filtered
