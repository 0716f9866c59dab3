"""GPT-2 and DistilGPT-2, scoring a whole draft tree in one pass."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM, DynamicCache

TARGET = "openai-community/gpt2"
DRAFTER = "distilbert/distilgpt2"
VOCAB = 50257
END_OF_TEXT = 50256
PROMPTS = [
    "The history of the bicycle begins in",
    "Once upon a time, in a small village by the sea,",
    "The study, published on Monday, found that",
    "To install the program, first",
    "Dear neighbours, I am writing to",
    "The final minutes of the match were",
    "A good soup starts with",
    "The central bank said on Friday that",
    "She opened the letter and",
    "Scientists have long wondered why",
    "The best way to learn a new language is",
    "Police are asking anyone who",
    "In this tutorial, we will",
    "The band's third album was",
    "When the storm finally passed,",
    "The court ruled that the company",
]


def load(name: str) -> torch.nn.Module:
    model: torch.nn.Module = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.eval()


class Scorer:
    """One model's view of one growing text."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._cache = DynamicCache()

    @torch.no_grad()
    def rows(self, text: Sequence[int], drafts: Sequence[int], parents: Sequence[int]) -> NDArray[np.float32]:
        """Return the logits after the text and after each draft."""
        cached = self._cache.get_seq_length()
        length = len(text)
        sees = torch.ones(length + len(drafts), length + len(drafts), dtype=torch.bool).tril()
        for index, parent in enumerate(parents[: len(drafts)], start=length):
            sees[index] = sees[length + parent]
            sees[index, index] = True
        sees = sees[cached:]
        dtype = next(self._model.parameters()).dtype
        logits = self._model(
            input_ids=torch.tensor([[*text[cached:], *drafts]]),
            position_ids=sees.sum(-1)[None] - 1,
            attention_mask=torch.where(sees, 0.0, torch.finfo(dtype).min).to(dtype)[None, None],
            cache=self._cache,
            logits_to_keep=len(drafts) + 1,
        ).logits[0]
        self._cache.crop(-len(drafts) - 1)
        rows: NDArray[np.float32] = logits.float().numpy()
        return rows

    def rounded_rows(self, text: Sequence[int], drafts: Sequence[int], parents: Sequence[int]) -> NDArray[np.float32]:
        """Return the same, rounded to bfloat16."""
        logits = torch.from_numpy(self.rows(text, drafts, parents))
        # These logits lie near -100, where bfloat16 steps by 0.5. A shift keeps the law and saves the digits.
        centred = logits - logits.amax(-1, keepdim=True)
        rounded: NDArray[np.float32] = centred.bfloat16().float().numpy()
        return rounded
