"""A custom logits processor, as an operator would give one to vLLM."""

import torch
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor


class Scale(LogitsProcessor):
    """Multiplies a request's logits by its `extra_args["scale"]`. A scale of NaN makes a bad row."""

    def __init__(self, config, requests):
        self._scales = torch.ones(config.scheduler_config.max_num_seqs)

    def add_request(self, slot, params):
        scale = (params.extra_args or {}).get("scale")
        self._scales[slot] = 1 if scale is None else scale
        return scale is not None

    def apply(self, logits, context):
        return logits.mul_(self._scales[context.expanded_idx_mapping, None])
