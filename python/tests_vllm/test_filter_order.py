import numpy as np
import torch
import transformers

import draftgate


def law_of(logits, settings):
    with draftgate.Sampler(1, len(logits)) as sampler:
        sampler.start(0, settings | {"logprobs_mode": "processed", "logprob_token_ids": range(len(logits))})
        return np.exp(sampler.verify([0], [], 0, [logits]).chosen_logprobs[0, 0])


def test_the_default_order_is_that_of_vllms_own_sampler(stock_processed, target):
    model = transformers.AutoModelForCausalLM.from_pretrained(target)
    random = np.random.default_rng(0)
    tokens = range(1, 31)
    settings = [
        {
            "temperature": random.uniform(0.5, 1.5),
            "top_k": int(random.integers(2, 20)),
            "top_p": random.uniform(0.5, 0.95),
            "min_p": random.uniform(0, 0.3),
        }
        for _ in tokens
    ]
    requests = [
        ({"prompt_token_ids": [token]}, own | {"max_tokens": 1, "logprobs": 20})
        for token, own in zip(tokens, settings, strict=True)
    ]
    with torch.no_grad():
        rows = model(torch.tensor(tokens)[:, None]).logits[:, 0].numpy()
    others_differ = dict.fromkeys(["sglang", "transformers", "llama.cpp"], False)
    for logits, own, done in zip(rows, settings, stock_processed.generate(requests), strict=True):
        theirs = np.zeros(len(logits))
        for token, (logprob, _) in done.logprobs[0].items():
            theirs[token] = np.exp(logprob)
        np.testing.assert_allclose(law_of(logits, own), theirs, atol=1e-4)
        for order in others_differ:
            others_differ[order] |= not np.allclose(law_of(logits, own | {"filter_order": order}), theirs, atol=1e-4)
    assert all(others_differ.values())
