"""Samples the drafts of vLLM's draft models, inside their CUDA graphs."""

from typing import Any

import torch
from vllm.v1.worker.gpu.spec_decode.autoregressive.speculator import AutoRegressiveSpeculator
from vllm.v1.worker.gpu.spec_decode.multi_module_mtp.speculator import MultiModuleMTPSpeculator

from .. import Sampler
from ._options import refuse


def samples_one_at_a_time(speculator: Any) -> bool:
    """Whether draftgate can sample this speculator's drafts. The others' drafts are taken as they come."""
    stepwise = isinstance(speculator, AutoRegressiveSpeculator | MultiModuleMTPSpeculator)
    if stepwise and not speculator.use_local_argmax_reduction:
        return True
    if speculator is not None and speculator.draft_logits is not None:
        # vLLM keys those draws by their position in the text, which would bias the block rule.
        refuse([f"draft_sample_method probabilistic for {type(speculator).__name__}"])
    return False


class Drafter:
    """Takes the place of a speculator's `sample_draft`, and keeps for the next round what it sampled from."""

    def __init__(self, sampler: Sampler, speculator: Any, keeps_rows: bool) -> None:
        self._sampler = sampler
        self._speculator = speculator
        self._keeps_rows = keeps_rows
        # Each table has a spare slot at the end, where rows that only pad a graph's batch, with slot -1, are written.
        self._table_shape = (speculator.max_num_reqs + 1, speculator.num_speculative_steps)
        self._drafts = torch.full(self._table_shape, -1, dtype=torch.int64, device=speculator.device)
        # The draft logits, as (slots + 1, K, width). They are made in vLLM's profiling run, which shows their type.
        self.rows: torch.Tensor | None = None
        speculator.draft_logits = None
        speculator.sample_draft = self._sample_draft

    def _sample_draft(
        self,
        hidden_states: torch.Tensor,
        positions: torch.Tensor,
        slots: torch.Tensor,
        temperature: torch.Tensor,
        seeds: torch.Tensor,
        draft_step: torch.Tensor,
        draft_logits: None,
        spec_step_idx: int = 0,
    ) -> torch.Tensor:
        speculator = self._speculator
        logits = speculator.compute_draft_logits(hidden_states, spec_step_idx)
        rounds = len(slots)
        # One graph serves every depth, so the depth is a tensor.
        depths = draft_step.expand(rounds)
        drafts = torch.empty_like(slots, dtype=torch.int64)
        self._sampler.draft(slots, logits, speculator.draft_tokens[:rounds], num_earlier=depths, out=drafts)
        self._drafts[slots, depths] = drafts
        if self._keeps_rows:
            if self.rows is None:
                self.rows = logits.new_zeros((*self._table_shape, logits.shape[1]))
            _in_words(self.rows, logits)[slots, depths] = _in_words(logits, logits)
        speculator._maybe_predict_acceptance(logits, slots, draft_step)
        # The draft model embeds this token, so it must be a real one. `withdraw` puts the -1 back.
        return drafts.clamp_(min=0)

    def withdraw(self, tokens: torch.Tensor, batch: Any) -> torch.Tensor:
        """Return a step's tokens, one for each row, with -1 where no draft could be made."""
        # A request's first row has no draft, and its entry is not read.
        made = self._drafts[batch.expanded_idx_mapping, batch.expanded_local_pos - 1]
        return tokens.masked_fill(made < 0, -1)


def _in_words(tensor: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    """View rows as 64-bit words if the logits allow it. An indexed copy costs by the element, not by the byte."""
    per_word = 8 // logits.element_size()
    if logits.shape[1] % per_word or logits.stride(0) % per_word or logits.storage_offset() % per_word:
        return tensor
    return tensor.view(torch.int64)
