"""Show that under the invariant rule a seed's text does not depend on the drafts, with GPT-2 and DistilGPT-2 live.

Each way of drafting runs twice. First all get the very same logits, and must give the same text. Then each gets the
logits of its own forward passes, which differ in their last digits, and the tokens that this changes are counted.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoTokenizer

from drafting import TREE, Drafting, Rows, chain, decode
from models import DRAFTER, PROMPTS, TARGET, VOCAB, Scorer, load

SETTINGS: dict[str, dict[str, float]] = {"temperature 1": {}, "top_p 0.9": {"temperature": 0.6, "top_p": 0.9}}
DRAFTINGS = {
    "1 draft": Drafting(chain(1)),
    "4 drafts": Drafting(chain(4)),
    "n-grams": Drafting(chain(4), "n-grams"),
    "a tree": Drafting(TREE),
}
TOKENS = 32
TEXTS = 3


class SameLogits:
    """A model that gives the row after any text exactly as it did the first time."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._first: dict[tuple[int, ...], NDArray[np.float32]] = {}

    def scorer(self) -> Rows:
        scorer = Scorer(self._model)

        def rows(text: Sequence[int], drafts: Sequence[int], parents: Sequence[int]) -> NDArray[np.float32]:
            texts = [tuple(text)]
            for draft, parent in zip(drafts, parents, strict=False):
                texts.append((*texts[parent + 1], draft))
            fresh = scorer.rows(text, drafts, parents)
            return np.stack([self._first.setdefault(before, row) for before, row in zip(texts, fresh, strict=True)])

        return rows


def continuation(
    target: Rows, drafter: Rows, prompt: list[int], output: list[int], settings: Any, drafting: Drafting, tokens: int
) -> list[int]:
    """Start a request again from its output so far, and return its whole output of so many tokens."""
    settings = settings | {"rule": "invariant", "filter_drafts": True, "append_tokens": output}
    rounds = decode(target, drafter, VOCAB, prompt + output, settings, drafting, tokens - len(output))
    return [*output, *(token for emitted in rounds for token in emitted)][:tokens]


def texts_from_the_same_logits(
    target: torch.nn.Module, drafter: torch.nn.Module, prompt: list[int], settings: Any, tokens: int
) -> Iterator[tuple[str, list[int]]]:
    """Yield the name and the text of each way of drafting. The first has no drafter."""
    same = SameLogits(target)

    def run(drafting: Drafting, output: list[int]) -> list[int]:
        return continuation(same.scorer(), Scorer(drafter).rows, prompt, output, settings, drafting, tokens)

    plain = run(Drafting(), [])
    yield "no drafter", plain
    for name, drafting in DRAFTINGS.items():
        yield name, run(drafting, [])
    yield "cancelled and resumed", run(DRAFTINGS["4 drafts"], plain[: tokens // 2])


def tokens_changed_by_rounding(
    target: torch.nn.Module, drafter: torch.nn.Module, prompt: list[int], settings: Any
) -> Iterator[int]:
    """Yield, for each way of drafting, at how many places its own logits give another token than plain decoding's."""

    def run(drafting: Drafting, output: list[int]) -> list[int]:
        return continuation(Scorer(target).rows, Scorer(drafter).rows, prompt, output, settings, drafting, TOKENS)

    plain = run(Drafting(), [])
    for drafting in DRAFTINGS.values():
        changed = 0
        text = run(drafting, [])
        while text != plain:
            # The texts part ways here, so the rest is compared from the plain one's token on.
            place = next(i for i in range(TOKENS) if text[i] != plain[i])
            changed += 1
            text = run(drafting, plain[: place + 1])
        yield changed


def main() -> None:
    target, drafter = load(TARGET), load(DRAFTER)
    prompts = [AutoTokenizer.from_pretrained(TARGET).encode(prompt) for prompt in PROMPTS[:TEXTS]]
    requests = [(prompt, {"seed": seed} | mode) for mode in SETTINGS.values() for seed, prompt in enumerate(prompts)]
    equal = 0
    for prompt, settings in requests:
        texts = [text for _, text in texts_from_the_same_logits(target, drafter, prompt, settings, TOKENS)]
        equal += all(text == texts[0] for text in texts)
    print(f"From the same logits, {equal} of {len(requests)} texts of {TOKENS} tokens are equal in every way.")
    compared = len(requests) * len(DRAFTINGS) * TOKENS
    for dtype in torch.float32, torch.bfloat16:
        target.to(dtype)
        changed = sum(sum(tokens_changed_by_rounding(target, drafter, *request)) for request in requests)
        print(f"With the target in {dtype}, its own rounding changes {changed} of {compared} tokens.", flush=True)


if __name__ == "__main__":
    main()
