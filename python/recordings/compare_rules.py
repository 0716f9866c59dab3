"""Print the tokens a round for each way of drafting and verifying, on real models.

    python python/recordings/compare_rules.py [TARGET DRAFTER]

The target writes some texts. At places along them every way drafts a round and verifies it, so that the differences
are not those of different texts. Places of one text are not independent, so the intervals come from the spread
between texts. Two more figures come from single rows at temperature 1: how many drafts the race keeps, and how often a
little noise in the logits changes a token.
"""

import statistics
import sys
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoTokenizer

from drafting import SEEDS_A_ROW, TREE, Drafting, SideBySide, chain, decode, first_tokens, seeded_slots
from models import DRAFTER, PROMPTS, TARGET, Scorer, load

# Student's t for a 95% interval over that many texts.
T_95 = {16: 2.131}[len(PROMPTS)]
PLACES = 4
TOKENS_BETWEEN_PLACES = 7
# At each place, every way runs as many rounds as make about so many drafts.
DRAFTS_A_PLACE = 32
NOISE = 0.03

PRESETS: dict[str, dict[str, Any]] = {
    "temp": {},
    "nucleus": {"temperature": 0.6, "top_p": 0.9},
    "top-k": {"temperature": 0.7, "top_k": 20, "top_p": 0.8},
}
FILTERED = {"filter_drafts": True}
WAYS: dict[str, tuple[dict[str, Any], tuple[int, ...]]] = {
    "The drafter's best tokens": ({"draft_temperature": 0}, chain(3)),
    "Sampled, `token`": ({"rule": "token"}, chain(3)),
    "Sampled, `block`": ({}, chain(3)),
    "`filter_drafts`, `block`": (FILTERED, chain(3)),
    "`filter_drafts`, `invariant`": (FILTERED | {"rule": "invariant"}, chain(3)),
    "A tree of 16, `filter_drafts`, `block`": (FILTERED, TREE),
    "A tree of 16, `filter_drafts`, `invariant`": (FILTERED | {"rule": "invariant"}, TREE),
}


def row_figures(p_logits: NDArray[np.float32], q_logits: NDArray[np.float32], seed: int) -> dict[str, float]:
    noise = np.random.default_rng(seed).normal(0, NOISE, len(p_logits)).astype(np.float32)
    p, q = (torch.from_numpy(logits).double().softmax(0) for logits in (p_logits, q_logits))

    def agreement(other: NDArray[np.float32], rule: str) -> float:
        first_seed = seed * SEEDS_A_ROW
        return float(np.mean(first_tokens(p_logits, rule, first_seed) == first_tokens(other, rule, first_seed)))

    return {
        "Drafts kept by the best lossless rule": float(torch.minimum(p, q).sum()),
        "Drafts kept by the race": agreement(q_logits, "invariant"),
        f"Tokens changed by noise of {NOISE}, in the race": 1 - agreement(p_logits + noise, "invariant"),
        f"Tokens changed by noise of {NOISE}, in the other rules' draw": 1 - agreement(p_logits + noise, "token"),
    }


def measure_text(target: Scorer, drafter: Scorer, text: list[int], preset: str, index: int) -> dict[str, float]:
    """Write one text, and return the mean of each figure over its places."""
    figures: dict[str, list[float]] = defaultdict(list)
    vocab = target.rows(text, [], []).shape[1]
    for place in range(PLACES):
        seed = index * PLACES + place
        settings = PRESETS[preset] | {"seed": seed}
        for way, (own, parents) in WAYS.items():
            rounds = DRAFTS_A_PLACE // len(parents)
            with seeded_slots(rounds, vocab, settings | own, seed * DRAFTS_A_PLACE) as sampler:
                trial = SideBySide(sampler, rounds, text, parents)
                trial.sample(drafter.rows)
                figures[way] += map(len, trial.verify(target.rows))
        if preset == "temp":
            [p_logits], [q_logits] = target.rows(text, [], []), drafter.rows(text, [], [])
            for name, figure in row_figures(p_logits, q_logits, seed).items():
                figures[name].append(figure)
        plain = decode(target.rows, drafter.rows, vocab, text, settings, Drafting(), TOKENS_BETWEEN_PLACES)
        text = text + [token for [token] in plain]
    return {name: statistics.fmean(values) for name, values in figures.items()}


def interval(values: list[float], digits: int) -> str:
    half_width = T_95 * statistics.stdev(values) / len(values) ** 0.5
    return f"{statistics.fmean(values):.{digits}f} ± {half_width:.{digits}f}"


def main() -> None:
    target_name, drafter_name = sys.argv[1:] or (TARGET, DRAFTER)
    target, drafter = load(target_name), load(drafter_name)
    tokenizer = AutoTokenizer.from_pretrained(target_name)
    cells: dict[str, list[str]] = defaultdict(list)
    for preset in PRESETS:
        texts = [
            measure_text(Scorer(target), Scorer(drafter), tokenizer.encode(prompt), preset, index)
            for index, prompt in enumerate(PROMPTS)
        ]
        for name in texts[0]:
            cells[name].append(interval([text[name] for text in texts], digits=2 if name in WAYS else 3))
    print(f"| | {' | '.join(PRESETS)} |")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
