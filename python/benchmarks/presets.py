"""The settings that people run, and rows to run them on. Tensors are made on torch's default device."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

import draftgate
from harness import VOCAB

PROMPT_TOKENS = 1000


@dataclass(frozen=True)
class Preset:
    settings: draftgate.Settings
    asked: tuple[float, float, float]
    """The aim for vLLM's time over ours, at 1, 64 and 256 requests."""
    drafts: int = 3
    steepness: float = 2.5
    dtype: torch.dtype = torch.bfloat16


NUCLEUS: draftgate.Settings = {"temperature": 0.6, "top_p": 0.9}
PRESETS = {
    "greedy": Preset({"temperature": 0}, (1.3, 1.3, 1.3)),
    "temp": Preset({"temperature": 1}, (1.1, 1.3, 1.3)),
    "nucleus": Preset(NUCLEUS, (3, 8, 12)),
    "top-k": Preset({"temperature": 0.6, "top_k": 20, "top_p": 0.95}, (6, 8, 12)),
    "penalised": Preset({"temperature": 0.7, "top_k": 20, "top_p": 0.8, "repetition_penalty": 1.05}, (5, 7, 9)),
    "rollout": Preset({"temperature": 1, "logprobs": 0}, (5, 4, 2.5)),
    "logprobs": Preset({"temperature": 1, "logprobs": 5}, (5, 6, 6)),
    "float32": Preset(NUCLEUS, (2.5, 5, 7), dtype=torch.float32),
    "long": Preset({"temperature": 1}, (1.1, 1.3, 1.3), drafts=16, steepness=4),
}


@dataclass(frozen=True)
class Rounds:
    """R rounds of K drafts. Each tensor has an entry for each round."""

    logits: torch.Tensor
    """(R, K + 1, vocabulary)"""
    drafts: torch.Tensor
    """(R, K), int32"""
    draft_logits: torch.Tensor | None = None
    mask: torch.Tensor | None = None
    parents: torch.Tensor | None = None
    prompts: torch.Tensor | None = None

    def __len__(self) -> int:
        return len(self.logits)

    def batches(self, requests: int, limit: int) -> list["Rounds"]:
        """Cut the rounds into at most `limit` batches, which share no memory."""
        starts = range(0, len(self) - requests + 1, requests)[:limit]
        tensors = {name: tensor for name, tensor in vars(self).items() if tensor is not None}
        return [Rounds(**{name: tensor[i : i + requests] for name, tensor in tensors.items()}) for i in starts]

    def with_prompts(self) -> "Rounds":
        return replace(self, prompts=torch.randint(self.logits.shape[-1], (len(self), PROMPT_TOKENS)))


def synthetic(count: int, preset: Preset, branches: int = 1) -> Rounds:
    """The token of rank r has the logit 20 - steepness * ln r. Drafts are the best tokens of that, plus noise.

    With several branches the drafts form a tree, breadth first, in which each node has that many children.
    """
    torch.manual_seed(0)
    by_rank = 20 - preset.steepness * torch.arange(1, VOCAB + 1).log()
    logits = torch.empty(count * (preset.drafts + 1), VOCAB, dtype=preset.dtype)
    best = torch.empty(len(logits), branches, dtype=torch.int32)
    for rows, best_of_rows in zip(torch.split(logits, 256), torch.split(best, 256), strict=True):
        exact = by_rank[torch.rand(rows.shape).argsort(-1)]
        rows.copy_(exact)
        best_of_rows.copy_((exact + 0.7 * torch.randn_like(exact)).topk(branches).indices)
    drafts = best.view(count, -1)[:, : preset.drafts].contiguous()
    rounds = Rounds(logits.view(count, -1, VOCAB), drafts)
    if branches == 1:
        return rounds
    parents = torch.arange(preset.drafts, dtype=torch.int32) // branches - 1
    return replace(rounds, parents=parents.repeat(count, 1))


def from_file(count: int, preset: Preset, path: Path) -> Rounds:
    """Each round is a run of the rows that real_rows.py saved, with the drafter's best token at each."""
    saved = torch.load(path, map_location=torch.get_default_device())
    length, vocab = saved["logits"].shape
    positions = (torch.arange(count)[:, None] * 5 + torch.arange(preset.drafts + 1)) % length
    # Engines pad the vocabulary to a multiple of 64, and sample from a slice.
    padded = torch.zeros(count, preset.drafts + 1, vocab + -vocab % 64, dtype=preset.dtype)
    logits = padded[..., :vocab].copy_(saved["logits"][positions])
    return Rounds(logits, saved["drafts"][positions[:, :-1]].int())
