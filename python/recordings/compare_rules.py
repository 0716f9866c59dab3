"""Print the tokens per round of each rule on a real decode of GPT-2 with DistilGPT-2.

Every rule that shares a drafter is run on the same rounds, so their differences
are not those of different texts. The chain is the tree's first branch. Rounds of
one text are not independent, so the intervals come from the spread between texts.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Literal

from decode import Decode, Engine, Plan, Row
from piped import Rows, verifier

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
# Student's t for a 95% interval over that many texts.
T_95 = {16: 2.131}[len(PROMPTS)]
ROUNDS = 25
# Several seeds on each round take most of the verifier's own noise out of the mean.
SEEDS = 4
TREE = [-1, -1, -1, -1, 0, 0, 0, 1, 1, 2, 3, 4, 4, 5, 7, 11]
FIRST_BRANCH = [0, 4, 11, 15]

CHAIN_SHAPE = "chain of 4"
TREE_SHAPE = "tree of 16"
# The rule that the others of each drafter are compared with.
BASELINE: dict[Literal["logits", "best"], str] = {"logits": "token", "best": "target-only"}
SAMPLED_DRAFTS: dict[str, Row] = {"token": {"rule": "token"}, "block": {"rule": "block"}}
BEST_DRAFTS: dict[str, Row] = {
    "target-only": {},
    "greedy": {"temperature": 0},
    "thresholds 0.5 (lossy)": {"threshold_single": 0.5, "threshold_acc": 0.5},
}


def first_branch(tree: Row) -> Row:
    rows = [0] + [index + 1 for index in FIRST_BRANCH]
    chain = {
        "draft_tokens": [tree["draft_tokens"][i] for i in FIRST_BRANCH],
        "logits": [tree["logits"][i] for i in rows],
    }
    if "draft_logits" in tree:
        chain["draft_logits"] = [tree["draft_logits"][i] for i in rows[:-1]]
    return chain


def variants(tree: Row) -> dict[tuple[str, str], Row]:
    rules = SAMPLED_DRAFTS if "draft_logits" in tree else BEST_DRAFTS
    shapes = {CHAIN_SHAPE: first_branch(tree), TREE_SHAPE: tree}
    found = {(rule, shape): row | settings for rule, settings in rules.items() for shape, row in shapes.items()}
    if "draft_logits" in tree:
        found["magicmtp (lossy)", CHAIN_SHAPE] = shapes[CHAIN_SHAPE] | {"rule": "magicmtp"}
    return found


def tokens_per_round(decode: Decode, verify: Callable[[Rows], Rows]) -> dict[tuple[str, str], float]:
    """Decode one text, and return the mean of each rule and shape over its rounds."""
    emitted: dict[tuple[str, str], list[int]] = defaultdict(list)
    while not decode.done:
        tree = decode.next_round()
        first_seed = (decode.plan.settings["seed"] * ROUNDS + decode.round + 1) * 1000
        seeds = range(first_seed, first_seed + SEEDS)
        for key, row in variants(tree).items():
            trials = [row | {"request_id": f"trial-{s}", "round": 0, "last": True, "seed": s} for s in seeds]
            for verdict in verify(trials):
                if verdict["error"] is not None:
                    raise RuntimeError(f"{key}: {verdict['error']}")
                emitted[key].append(len(verdict["tokens"]))
        decode.commit(verify([tree])[0])
    return {key: statistics.fmean(counts) for key, counts in emitted.items()}


def interval(values: list[float], sign: str = "") -> str:
    return f"{statistics.fmean(values):{sign}.2f} ± {T_95 * statistics.stdev(values) / len(values) ** 0.5:.2f}"


def main() -> None:
    engine = Engine()
    with verifier() as verify:
        for drafter, baseline in BASELINE.items():
            texts = []
            for seed, prompt in enumerate(PROMPTS):
                plan = Plan(f"{drafter}-{seed}", prompt, ROUNDS, {"seed": seed}, TREE, drafter, undrafted=())
                decode = Decode(engine, plan)
                texts.append(tokens_per_round(decode, verify))
                print(f"{plan.name}: {len(decode.text) - len(decode.prompt)} tokens", file=sys.stderr)
            for rule, shape in texts[0]:
                means = [text[rule, shape] for text in texts]
                gains = [text[rule, shape] - text[baseline, shape] for text in texts]
                gain = "" if rule == baseline else f"{interval(gains, '+')} against {baseline}"
                print(f"{rule:24}{shape}  {interval(means)}  {gain}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
