"""What draftgate lacks, done by vLLM's own code. A batch that needs none of it never comes here."""

from typing import Any

import numpy as np
import torch
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext
from vllm.v1.worker.gpu.sample.logprob import compute_topk_scores
from vllm.v1.worker.gpu.sample.output import SamplingMaskTensors

# vLLM's sampler lists its bias, penalties and bad words first, and the operator's custom processors after them.
_BUILT_IN_PROCESSORS = 3


class StockParts:
    """vLLM's sampler, which still hears of every request, and so can do a part of the work for any."""

    def __init__(self, sampler: Any, slots: int) -> None:
        self._sampler = sampler
        # Whether a custom processor said that it changes the logits of the request in each slot.
        self.claimed = np.zeros(slots, dtype=bool)
        for processor in sampler.logits_processors[_BUILT_IN_PROCESSORS:]:
            self._watch_claims(processor)

    def _watch_claims(self, processor: Any) -> None:
        add_request = processor.add_request

        def add_request_and_note(slot: int, params: Any) -> bool:
            claimed = bool(add_request(slot, params))
            self.claimed[slot] |= claimed
            return claimed

        processor.add_request = add_request_and_note

    def add_request(self, slot: int, params: Any) -> None:
        self.claimed[slot] = False
        self._sampler.add_request(slot, params)

    def edit(self, logits: torch.Tensor, tokens: torch.Tensor, batch: Any) -> torch.Tensor:
        """Return float32 logits with every request's bias, penalties, bans, custom processors and thinking budget."""
        context = LogitsContext(
            expanded_idx_mapping=batch.expanded_idx_mapping,
            idx_mapping=batch.idx_mapping,
            idx_mapping_np=batch.idx_mapping_np,
            expanded_local_pos=batch.expanded_local_pos,
            input_ids=tokens,
            pos=batch.positions[batch.logits_indices],
            seq_lens_upper_bound_np=batch.seq_lens_cpu_upper_bound.numpy(),
        )
        edited = logits.to(torch.float32, copy=True)
        for processor in self._sampler.logits_processors:
            edited = processor.apply(edited, context)
        self._sampler.thinking_budget_state.apply(edited, context)
        return edited

    def filter(self, edited: torch.Tensor, batch: Any) -> torch.Tensor:
        """Apply the temperature and the filters to edited logits, perhaps in place."""
        states = self._sampler.sampling_states
        rows = batch.expanded_idx_mapping, batch.idx_mapping_np
        states.apply_temperature(edited, *rows)
        states.apply_min_p(edited, *rows)
        filtered: torch.Tensor = states.apply_top_k_top_p(edited, *rows)
        return filtered

    def logprobs(self, logits: torch.Tensor, tokens: torch.Tensor, batch: Any) -> Any:
        """Return vLLM's `LogprobsTensors` for a step's tokens, which are (R, K + 1) and padded with -1."""
        alternatives, chosen = self._sampler.get_logprobs_dims(batch.idx_mapping_np)
        rows = len(logits)
        starts = batch.cu_num_logits
        round_of_row = torch.searchsorted(starts, torch.arange(rows, device=logits.device), right=True) - 1
        # A row after the round's last token reports on token 0, and nothing reads that.
        token_of_row = tokens[round_of_row.clamp_(max=len(tokens) - 1), batch.expanded_local_pos].clamp_(min=0)
        return compute_topk_scores(
            logits,
            alternatives,
            token_of_row,
            # Under adaptive verification, only the device knows where each round's rows begin.
            starts.clone() if rows != batch.num_reqs else None,
            logprob_token_ids_state=self._sampler.logprob_token_ids_state,
            expanded_idx_mapping=batch.expanded_idx_mapping,
            max_per_req_token_ids=chosen,
            logits_mode=self._sampler.logprobs_mode in ("raw_logits", "processed_logits"),
        )

    def sampling_masks(self, filtered: torch.Tensor, counts: torch.Tensor, width: int, batch: Any) -> Any:
        """Return vLLM's record of the tokens that each row's filters kept."""
        most_kept = int(self._sampler.sampling_states.top_k.np[batch.idx_mapping_np].max())
        return SamplingMaskTensors.from_logits(filtered, batch.cu_num_logits, counts, most_kept, width)
