"""Stands in for vLLM's two samplers: that of steps with drafts, and that of steps without.

Both must be ours, or a request's seeded tokens would depend on whether its neighbours have drafts. Nothing here waits
for the device: vLLM queues the next step while this one runs.
"""

from typing import Any, cast

import numpy as np
import torch
from vllm.config.model import PROCESSED_LOGPROBS_MODES
from vllm.logger import init_logger
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.worker.gpu.metrics.logits import get_num_nans
from vllm.v1.worker.gpu.sample.output import SamplerOutput

import draftgate

from . import _settings
from ._drafter import Drafter, samples_one_at_a_time
from ._kernels import finish_rounds, gather_rounds
from ._scheduler import SETTINGS_REFUSED
from ._stock import StockParts

_log = init_logger("vllm.draftgate")


class Sampler:
    """vLLM's `Sampler`, whose other attributes it still has. vLLM's request slots are draftgate's."""

    def __init__(self, runner: Any, rule: str) -> None:
        self._original = runner.sampler
        self._rule = rule
        speculation = runner.speculative_config
        self._adaptive = speculation is not None and speculation.enable_adaptive_verification
        self.drafts = runner.num_speculative_steps
        slots = runner.max_num_reqs
        device = "cpu" if runner.device.type == "cpu" else str(runner.device)
        self._slots = draftgate.Sampler(slots, runner.vocab_size, device=device, max_drafts=max(self.drafts, 1))
        self._stock = StockParts(runner.sampler, slots)
        self._drafter = None
        if samples_one_at_a_time(runner.speculator):
            self._drafter = Drafter(self._slots, runner.speculator, keeps_rows=rule != "invariant")

        # For each slot: whether vLLM's code edits its logits, or gives its logprobs, or whether it could not start.
        self._stock_edits = np.zeros(slots, dtype=bool)
        self._stock_logprobs = np.zeros(slots, dtype=bool)
        self._refused = np.zeros(slots, dtype=bool)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def add_request(self, slot: int, params: Any) -> None:
        self._stock.add_request(slot, params)

    def start(self, slot: int, request: Any) -> None:
        """Start a slot with a request that is new, or back from preemption. vLLM's `add_request` came first."""
        params = request.sampling_params
        prompt, output = _settings.split_tokens(request)
        # vLLM has picked a seed for a request without one, and every rank has picked the same.
        seed = int(self._original.sampling_states.seeds.np[slot])
        settings = _settings.sampling_settings(params, seed, self._rule, output)
        settings["filter_drafts"] = True

        self._stock_edits[slot] = self._stock.claimed[slot] or _settings.needs_stock_edits(params)
        if not self._stock_edits[slot]:
            settings |= _settings.edit_settings(params, prompt, output)
        logprobs = _settings.logprob_settings(params, self._original.logprobs_mode)
        self._stock_logprobs[slot] = logprobs is None
        settings |= logprobs or {}
        # vLLM cuts a chain where the grammar forbids a draft, or where the drafter is unsure. To cut sampled drafts
        # by their values would bend the law. The drafter's best tokens can be cut anywhere, and so can the race's.
        if self._rule != "invariant" and (self._adaptive or params.structured_outputs is not None):
            settings["draft_temperature"] = 0

        self._refused[slot] = False
        try:
            self._slots.start(slot, cast(draftgate.Settings, settings), resumed=len(output) > 0)
        except (ValueError, TypeError) as error:
            _log.error("Request %r has sampling parameters that draftgate refuses: %s", request.req_id, error)
            self._refused[slot] = True
            self._slots.start(slot)

    def __call__(self, logits: torch.Tensor, batch: Any) -> SamplerOutput:
        return self.step(logits, batch, drafts=0)

    def step(self, logits: torch.Tensor, batch: Any, drafts: int) -> SamplerOutput:
        """Run a step whose rounds have at most so many drafts."""
        original = self._original
        slots = batch.idx_mapping_np
        tokens, emits = self._gather(logits, batch)
        nans = get_num_nans(logits) if original.compute_nans else None

        logprob_counts = original.get_logprobs_dims(slots)
        stock_edits = self._stock_edits[slots].any()
        stock_logprobs = logprob_counts is not None and (stock_edits or self._stock_logprobs[slots].any())
        reports_filtered = stock_logprobs and original.logprobs_mode in PROCESSED_LOGPROBS_MODES
        edited = ours = logits
        if stock_edits or reports_filtered or original.return_sampling_mask:
            edited = self._stock.edit(logits, tokens, batch)
        if stock_edits:
            # The other rows keep their values, so no request's tokens depend on its neighbours.
            edited_rows = _to_device(self._stock_edits, logits)[batch.expanded_idx_mapping, None]
            ours = torch.where(edited_rows, edited, logits)

        alternatives = None if logprob_counts is None or stock_logprobs else logprob_counts[0]
        result = self._verify(ours, tokens, batch, emits, drafts, alternatives)
        output = self._output(result, batch, emits, nans)

        if reports_filtered or original.return_sampling_mask:
            edited = self._stock.filter(edited, batch)
        if stock_logprobs:
            output.logprobs_tensors = self._stock.logprobs(edited if reports_filtered else logits, result.tokens, batch)
        elif alternatives is not None:
            output.logprobs_tensors = _logprobs_of(result, alternatives)
        if original.return_sampling_mask:
            output.sampling_mask_tensors = self._stock.sampling_masks(edited, output.num_sampled, drafts + 1, batch)
        return output

    def _gather(self, logits: torch.Tensor, batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the token before each row, and whether each round's result counts."""
        tokens = batch.input_ids.new_empty(len(logits))
        emits = batch.cu_num_logits.new_empty(batch.num_reqs)
        gather_rounds[batch.num_reqs,](
            tokens,
            emits,
            batch.input_ids,
            batch.positions,
            batch.logits_indices,
            batch.cu_num_logits,
            batch.idx_mapping,
            batch.seq_lens,
            self._original.req_states.prefill_len.gpu,
            None if self._drafter is None else self._drafter.drafts,
            self.drafts,
            BLOCK=1 << self.drafts.bit_length(),
        )
        return tokens, emits

    def _verify(
        self,
        logits: torch.Tensor,
        tokens: torch.Tensor,
        batch: Any,
        emits: torch.Tensor,
        drafts: int,
        alternatives: int | None,
    ) -> Any:
        draft_logits = None
        if drafts > 0 and self._drafter is not None:
            draft_logits = self._drafter.rows
        # The results are new for each step, since vLLM copies them out while the next one runs.
        out = self._slots.outputs(batch.num_reqs, drafts, logprobs=alternatives, token_type="int64", like=logits)
        return self._slots.verify(
            batch.idx_mapping,
            tokens,
            None,
            logits,
            cu_num_logits=batch.cu_num_logits,
            draft_logits=draft_logits,
            by_slot=draft_logits is not None,
            commit=emits,
            out=out,
        )

    def _output(self, result: Any, batch: Any, emits: torch.Tensor, nans: torch.Tensor | None) -> SamplerOutput:
        tokens = result.tokens
        errors = result.errors
        refused = self._refused[batch.idx_mapping_np]
        if refused.any():
            errors.masked_fill_(_to_device(refused, errors), SETTINGS_REFUSED)
        rejected = torch.empty_like(errors)
        finish_rounds[batch.num_reqs,](
            tokens, tokens.stride(0), result.counts, errors, rejected, emits, batch.cu_num_logits
        )
        if nans is not None:
            errors = torch.where(errors < 0, errors, nans[: len(errors)])
        return SamplerOutput(tokens, None, errors, result.counts, rejected)


class RejectionSampler:
    """vLLM's `RejectionSampler`."""

    def __init__(self, sampler: Sampler, original: Any) -> None:
        self._sampler = sampler
        self.enable_adaptive_verification = original.enable_adaptive_verification

    def __call__(self, logits: torch.Tensor, batch: Any, draft_logits: None = None) -> SamplerOutput:
        return self._sampler.step(logits, batch, self._sampler.drafts)


def _to_device(flags: np.ndarray[Any, Any], beside: torch.Tensor) -> torch.Tensor:
    # The driver reads pageable memory before a copy from it returns, so the flags may change afterwards.
    return torch.from_numpy(flags).to(beside.device, non_blocking=True)


def _logprobs_of(result: Any, alternatives: int) -> Any:
    """Return vLLM's `LogprobsTensors`: a row for each place of a token, with that token first, and then the best."""
    rounds, width = result.tokens.shape
    ids = result.tokens[:, :, None]
    logprobs = result.logprobs[:, :, None]
    if alternatives > 0:
        ids = torch.cat([ids, result.top_tokens], dim=2)
        logprobs = torch.cat([logprobs, result.top_logprobs], dim=2)
    starts = list(range(0, rounds * width + 1, width)) if width > 1 else None
    return LogprobsTensors(ids.flatten(0, 1), logprobs.flatten(0, 1), result.token_ranks.flatten(), starts)
