"""Leaves vLLM's own samplers in place, and records what they were given and what they emitted, for an audit."""

import atexit
from typing import Any

import numpy as np
import torch
from vllm.logger import init_logger
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import gather_draft_sampled

from .. import Recorder
from . import _settings
from ._stock import StockParts

_log = init_logger("vllm.draftgate")

# How many of each row's best tokens a recording lists.
_BEST_TOKENS = 128


class Recording:
    """One file for an engine. Each step waits for its tokens, which slows the engine down."""

    def __init__(self, runner: Any, path: str) -> None:
        self._sampler = runner.sampler
        self._stock = StockParts(runner.sampler, runner.max_num_reqs)
        speculation = runner.speculative_config
        self._rule = "block" if speculation and speculation.rejection_sample_method == "block" else "token"
        self._recorder = Recorder(path, top=_BEST_TOKENS)
        atexit.register(self.close)
        # These are by slot, for the requests that are being recorded. Settings are dropped once they are in the file.
        self._settings: dict[int, Any] = {}
        self._stop_tokens: dict[int, list[int]] = {}

    def close(self) -> None:
        self._recorder.close()

    def add_request(self, slot: int, params: Any) -> None:
        self._stock.add_request(slot, params)

    def start(self, slot: int, request: Any) -> None:
        params = request.sampling_params
        self._recorder.end(request.req_id)
        self._stop_tokens.pop(slot, None)
        if self._stock.claimed[slot] or _settings.needs_stock_edits(params):
            _log.warning(
                "Request %r is not recorded: a recording cannot say how its logits are edited.", request.req_id
            )
            return
        prompt, output = _settings.split_tokens(request)
        seed = int(self._sampler.sampling_states.seeds.np[slot])
        settings = _settings.sampling_settings(params, seed, self._rule, output)
        settings |= _settings.edit_settings(params, prompt, output)
        self._settings[slot] = settings
        self._stop_tokens[slot] = settings.get("stop_tokens", [])

    def record(self, logits: torch.Tensor, batch: Any, draft_logits: Any, output: Any) -> None:
        tokens, _ = gather_draft_sampled(
            batch.input_ids,
            batch.positions,
            batch.logits_indices,
            batch.expanded_idx_mapping,
            batch.expanded_local_pos,
            self._sampler.req_states.prefill_len.gpu,
        )
        counts = output.num_sampled.tolist()
        # A request that is still in a chunked prefill emits nothing.
        rounds = [i for i, slot in enumerate(batch.idx_mapping_np) if slot in self._stop_tokens and counts[i] > 0]
        if not rounds:
            return
        slots = batch.idx_mapping_np[rounds].tolist()
        starts = batch.cu_num_logits.cpu().numpy()
        rows = torch.from_numpy(np.concatenate([np.arange(starts[i], starts[i + 1]) for i in rounds]))
        sampled = output.sampled_token_ids.tolist()
        emitted = [self._until_stop(slot, sampled[i][: counts[i]]) for i, slot in zip(rounds, slots, strict=True)]
        self._recorder.record(
            [batch.req_ids[i] for i in rounds],
            tokens[rows],
            np.diff(starts)[rounds] - 1,
            logits[rows],
            draft_logits=None if draft_logits is None else draft_logits.values,
            slots=slots,
            emitted=emitted,
            settings=[self._settings.pop(slot, {}) for slot in slots],
            last=[slot not in self._stop_tokens for slot in slots],
        )

    def _until_stop(self, slot: int, tokens: list[int]) -> list[int]:
        """vLLM's sampler runs on past a stop token, and its scheduler cuts the rest. A recorded request ends there."""
        for place, token in enumerate(tokens):
            if token in self._stop_tokens[slot]:
                del self._stop_tokens[slot]
                return tokens[: place + 1]
        return tokens


class RecordedSampler:
    """Either of vLLM's samplers, with each of its steps recorded."""

    def __init__(self, original: Any, recording: Recording) -> None:
        self._original = original
        self._recording = recording
        self.add_request = recording.add_request

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __call__(self, logits: torch.Tensor, batch: Any, *draft_logits: Any) -> Any:
        output = self._original(logits, batch, *draft_logits)
        self._recording.record(logits, batch, draft_logits[0] if draft_logits else None, output)
        return output
