"""Samples the drafts of vLLM's draft models, inside their CUDA graphs."""

import math
from typing import Any

import torch
from vllm.v1.worker.gpu.spec_decode.autoregressive.speculator import AutoRegressiveSpeculator
from vllm.v1.worker.gpu.spec_decode.multi_module_mtp.speculator import MultiModuleMTPSpeculator

from .. import Sampler
from ._kernels import ROW_BLOCK, keep_draft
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
        # These two are by slot and depth. The rows are made in vLLM's profiling run, which shows their type and width.
        shape = (speculator.max_num_reqs, speculator.num_speculative_steps)
        self.drafts = torch.full(shape, -1, dtype=torch.int64, device=speculator.device)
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
        rounds, width = logits.shape
        if self._keeps_rows and self.rows is None:
            self.rows = logits.new_zeros((*self.drafts.shape, width))
        # One graph serves every depth, so the depth is a tensor.
        depths = draft_step.expand(rounds)
        drafts = self._sampler.draft(slots, logits, speculator.draft_tokens[:rounds], num_earlier=depths)
        embeddable = torch.empty_like(drafts, dtype=torch.int64)
        blocks = math.ceil(width / ROW_BLOCK) if self._keeps_rows else 1
        keep_draft[rounds, blocks](
            embeddable,
            self.drafts,
            self.rows,
            drafts,
            logits,
            logits.stride(0),
            slots,
            temperature,
            draft_step,
            self.drafts.shape[1],
            width,
            BLOCK=ROW_BLOCK,
        )
        speculator._maybe_predict_acceptance(logits, slots, draft_step)
        return embeddable
