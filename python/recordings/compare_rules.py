"""Print the tokens per round of each rule on a real decode of GPT-2 with DistilGPT-2.

Every rule that shares a drafter is run on the same rounds, so their differences
are not those of different texts. The chain is the tree's first branch.
"""

import statistics
from collections import defaultdict

from decode import Decode, Engine, Plan, Row
from piped import verifier

PROMPTS = [
    "The history of the bicycle begins in",
    "Once upon a time, in a small village by the sea,",
    "The study, published on Monday, found that",
    "To install the program, first",
    "Dear neighbours, I am writing to",
    "The final minutes of the match were",
    "A good soup starts with",
    "The central bank said on Friday that",
]
ROUNDS = 30
# Several seeds on each round take most of the verifier's own noise out of the mean.
SEEDS = 4
TREE = [-1, -1, -1, -1, 0, 0, 0, 1, 1, 2, 3, 4, 4, 5, 7, 11]
FIRST_BRANCH = [0, 4, 11, 15]

SAMPLED_DRAFTS: dict[str, Row] = {"token": {"rule": "token"}, "block": {"rule": "block"}}
BEST_DRAFTS: dict[str, Row] = {
    "greedy": {"temperature": 0},
    "target-only": {},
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
    shapes = {"chain of 4": first_branch(tree), "tree of 16": tree}
    found = {(rule, shape): row | settings for rule, settings in rules.items() for shape, row in shapes.items()}
    if "draft_logits" in tree:
        found["magicmtp (lossy)", "chain of 4"] = shapes["chain of 4"] | {"rule": "magicmtp"}
    return found


def main() -> None:
    engine = Engine()
    emitted: dict[tuple[str, str], list[float]] = defaultdict(list)
    plans = [
        Plan(f"{drafter}-{seed}", prompt, ROUNDS, {"seed": seed}, TREE, drafter, undrafted=())
        for drafter in ("logits", "best")
        for seed, prompt in enumerate(PROMPTS)
    ]
    with verifier() as verify:
        for plan in plans:
            decode = Decode(engine, plan)
            while not decode.done:
                tree = decode.next_round()
                for key, row in variants(tree).items():
                    seeds = range(SEEDS * len(emitted[key]), SEEDS * (len(emitted[key]) + 1))
                    trials = [row | {"request_id": f"trial-{s}", "round": 0, "last": True, "seed": s} for s in seeds]
                    emitted[key].append(statistics.fmean(len(verdict["tokens"]) for verdict in verify(trials)))
                decode.commit(verify([tree])[0])
    for (rule, shape), means in emitted.items():
        margin = 1.96 * statistics.stdev(means) / len(means) ** 0.5
        print(
            f"{rule:24} {shape}  {statistics.fmean(means):.2f} ± {margin:.2f} tokens a round, over {len(means)} rounds"
        )


if __name__ == "__main__":
    main()
