"""Random settings and steps for the tests of Sampler."""

import numpy as np

VOCAB = 300
FAVOURITES = [3, 17, 40, 41, 299]


def random_settings(random):
    """Every setting but the lossy ones turns up, in any mix."""

    def some(count):
        return random.choice(FAVOURITES, count, replace=False).tolist()

    choices = {
        "temperature": random.choice([0, 0.7, 1.3]),
        "top_k": random.choice([2, 50]),
        "top_p": random.choice([0.5, 0.95]),
        "min_p": 0.02,
        "filter_order": random.choice(["vllm", "sglang", "transformers", "llama.cpp"]),
        "filter_drafts": True,
        "draft_temperature": random.choice([0, 0.9]),
        "draft_id_map": random.permutation(VOCAB),
        "repetition_penalty": 1.4,
        "frequency_penalty": 0.3,
        "presence_penalty": -0.5,
        "prompt_tokens": [*some(2), -200],
        "append_tokens": np.array(some(3)),
        "logit_bias": dict(zip(some(3), [2.5, -np.inf, -1e300], strict=True)),
        "allowed_tokens": [*FAVOURITES, *range(100, 200)],
        "bad_words": [some(2), some(3)],
        "stop_tokens": some(1),
        "min_tokens": 5,
        "max_tokens": 12,
        "logprobs": random.choice([0, 3]),
        "logprobs_mode": random.choice(["raw", "tempered", "processed"]),
        "logprob_token_ids": some(2),
    }
    settings = {name: value for name, value in choices.items() if random.random() < 0.3}
    rule = random.choice(["block", "token", "invariant"])
    return settings | {"seed": random.integers(-(2**63), 2**63), "rule": rule}


def random_step(random, rounds, most_drafts=4, trees=False):
    """Return the arguments of `verify` that Sampler and Client have in common."""
    counts = random.integers(0, most_drafts + 1, rounds)
    logits = random.standard_normal((counts.sum() + rounds, VOCAB), np.float32)
    logits[:, FAVOURITES] += 7
    drafts, parents, q_rows = [], [], []
    first_row = 0
    for count in counts:
        tokens = random.permutation(FAVOURITES)[:count]
        own_parents = [random.integers(-1, i) if trees else i - 1 for i in range(count)]
        logits[first_row + np.array(own_parents, int) + 1, tokens] += 3
        drafts += tokens.tolist()
        parents += own_parents
        q_rows += range(first_row, first_row + count + trees)
        first_row += count + 1
    mask = random.integers(-(2**31), 2**31, (3, len(logits), (VOCAB + 31) // 32)).astype(np.int32)
    return {
        "draft_token_ids": np.array(drafts, np.int32),
        "num_draft_tokens": counts,
        "logits": logits,
        "draft_logits": logits[q_rows] + random.standard_normal((len(q_rows), VOCAB), np.float32),
        "draft_parents": np.array(parents, np.int64) if trees else None,
        "mask": mask[0] | mask[1] | mask[2],
        "has_q": random.random(rounds) < 0.8,
    }


RESULTS = ["tokens", "counts", "errors", "path", "finish"]
RESULTS += ["logprobs", "token_ranks", "top_tokens", "top_logprobs", "chosen_logprobs"]


def listed(step):
    """All the results of a step, for comparing."""
    return {name: None if getattr(step, name) is None else getattr(step, name).tolist() for name in RESULTS}
