"""Show that under the invariant rule a seed's text does not depend on the drafts, with GPT-2 and DistilGPT-2 live.

Every way of drafting gets the very same logits, and must give the same text. In an engine a row's last digits depend
on how many drafts are scored beside it, so the tokens that this changes are counted too.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoTokenizer

from drafting import SEEDS_A_ROW, TREE, Drafting, Rows, chain, decode, first_tokens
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


def share_changed_by_rounding(target: torch.nn.Module, prompt: list[int], output: list[int]) -> float:
    """Return how often a seed's token differs between a row scored alone, and the same row scored among 4 drafts."""
    alone, speculating = Scorer(target), Scorer(target)
    changed = []
    for start in range(0, len(output) - 4, 5):
        rows = speculating.rows(prompt + output[:start], output[start : start + 4], chain(4))
        for place, row in enumerate(rows, start):
            [own_row] = alone.rows(prompt + output[:place], [], [])
            tokens = [first_tokens(logits, "invariant", place * SEEDS_A_ROW) for logits in (row, own_row)]
            changed.append(np.mean(tokens[0] != tokens[1]))
    return float(np.mean(changed))


def main() -> None:
    target, drafter = load(TARGET), load(DRAFTER)
    prompts = [AutoTokenizer.from_pretrained(TARGET).encode(prompt) for prompt in PROMPTS[:TEXTS]]
    requests = [(prompt, {"seed": seed} | mode) for mode in SETTINGS.values() for seed, prompt in enumerate(prompts)]
    equal = 0
    outputs = []
    for prompt, settings in requests:
        texts = [text for _, text in texts_from_the_same_logits(target, drafter, prompt, settings, TOKENS)]
        equal += all(text == texts[0] for text in texts)
        outputs.append(texts[0])
    print(f"From the same logits, {equal} of {len(requests)} texts of {TOKENS} tokens are equal in every way.")
    for dtype in torch.float32, torch.bfloat16:
        target.to(dtype)
        shares = [share_changed_by_rounding(target, *text) for text in zip(prompts, outputs, strict=False)]
        print(f"In {dtype}, the target's own rounding changes {np.mean(shares):.2%} of tokens at temperature 1.")


if __name__ == "__main__":
    main()
