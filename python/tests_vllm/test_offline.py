import math

import pytest
import torch
import transformers
from scipy import stats

import tiny_models

PROMPTS = ["the cat sat on the mat. the cat sat on the", "abc abc abc abc ab", "1, 2, 3, 4,", "z"]

# Each changes the text, or the test below would say so.
EDITS = [
    {"repetition_penalty": 1.5},
    {"frequency_penalty": 0.7, "presence_penalty": 0.4},
    {"logit_bias": {5: 4.0, 9: 3.0}},
    {"allowed_token_ids": [3, 4, 5, 6]},
    {"logit_bias": {1: 6.0, 2: 6.0}, "bad_words": ["aa", "bb", "abab"]},
    {"logit_bias": {0: 20.0}, "min_tokens": 7},
    {"logit_bias": {0: 20.0}, "min_tokens": 4, "ignore_eos": True},
    {"logit_bias": {7: 20.0}, "min_tokens": 3, "stop_token_ids": [7]},
    {"regex": "[a-e]{3}-[0-9]{4}"},
    {"regex": "[a-e]{2}", "min_tokens": 8},
    {"extra_args": {"scale": -1}, "presence_penalty": 0.5},
]
GREEDY = [
    (PROMPTS[i % len(PROMPTS)], {"temperature": 0, "max_tokens": 14} | edit)
    for i, edit in enumerate(EDITS + [{}] * len(PROMPTS))
]

# A cache of few blocks makes vLLM preempt, a small budget makes it chunk prefills, and few slots are soon reused.
CROWDED = {"block_size": 32, "num_gpu_blocks_override": 7, "max_model_len": 96, "max_num_batched_tokens": 24}
CROWDED |= {"max_num_seqs": 5}


@pytest.fixture(scope="module")
def ours(start, speculation):
    with start(additional_config={"draftgate": True}, speculative_config=speculation["model"]) as engine:
        yield engine


@pytest.fixture(scope="module")
def greedy_text(stock):
    return stock.generate(GREEDY)


def test_greedy_text_is_stock_vllms(ours, greedy_text):
    assert ours.generate(GREEDY) == greedy_text
    assert ours.counter("vllm:spec_decode_num_accepted_tokens") > 0
    plain = {prompt: done.tokens for (prompt, _), done in zip(GREEDY, greedy_text, strict=True)}
    for (prompt, edit), done in zip(GREEDY[: len(EDITS)], greedy_text, strict=False):
        assert done.tokens != plain[prompt], edit


def assert_same_logprobs(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        assert ours.tokens == theirs.tokens
        for our_place, their_place in zip(ours.logprobs or [], theirs.logprobs or [], strict=True):
            possible = {token for token, (logprob, _) in their_place.items() if logprob > -math.inf}
            assert {token for token, (logprob, _) in our_place.items() if logprob > -math.inf} == possible
            for token in possible:
                assert our_place[token] == pytest.approx(their_place[token], abs=1e-4)


def greedy(*edits):
    return [(PROMPTS[i], {"temperature": 0, "max_tokens": 8} | edit) for i, edit in enumerate(edits)]


@pytest.mark.parametrize(
    "requests",
    [
        greedy({"logprobs": 0, "repetition_penalty": 2}, {"logprobs": 5, "logit_bias": {4: 5}}, {}),
        greedy({"logprobs": 30}, {"logprobs": 2}, {"logprob_token_ids": [3, 9]}),
        greedy({"logprobs": 4, "regex": "[ab]{5}"}, {"logprobs": 1, "extra_args": {"scale": -1}}),
    ],
    ids=["draftgate's own", "more than draftgate gives", "a grammar and a processor"],
)
def test_logprobs_and_ranks_are_stock_vllms(ours, stock, requests):
    assert_same_logprobs(ours.generate(requests), stock.generate(requests))


def test_processed_logprobs_are_stock_vllms(start, speculation, stock_processed):
    # Only the best token passes this top_p, so the text is known although it is sampled.
    certain = {"temperature": 0.7, "top_p": 0.001}
    batches = [
        greedy({"logprobs": 0, "repetition_penalty": 2}, {"logprobs": 0} | certain),
        greedy({"logprobs": 3, "repetition_penalty": 2}, {"logprobs": 3} | certain),
    ]
    plugged = {"additional_config": {"draftgate": {"rule": "token"}}, "speculative_config": speculation["model"]}
    with start(logprobs_mode="processed_logprobs", **plugged) as engine:
        for batch in batches:
            assert_same_logprobs(engine.generate(batch), stock_processed.generate(batch))


def target_law(target, prompt, length, temperature, top_k, repetition_penalty):
    """The law of the first tokens, from transformers' own model and processors."""
    model = transformers.AutoModelForCausalLM.from_pretrained(target)
    prompt = transformers.AutoTokenizer.from_pretrained(target).encode(prompt)
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(repetition_penalty),
            transformers.TemperatureLogitsWarper(temperature),
            transformers.TopKLogitsWarper(top_k),
        ]
    )
    law = {(): 1.0}
    for _ in range(length):
        ids = torch.tensor([prompt + list(text) for text in law])
        with torch.no_grad():
            rows = processors(ids, model(ids).logits[:, -1]).softmax(-1).tolist()
        law = {
            (*text, token): chance * p
            for (text, chance), row in zip(law.items(), rows, strict=True)
            for token, p in enumerate(row)
            if p > 0
        }
    return law


def assert_follows_the_target(engine, target):
    trials, length = 384, 4
    settings = {"temperature": 1.5, "top_k": 2, "repetition_penalty": 1.3}
    law = target_law(target, PROMPTS[1], length, **settings)
    request = {"n": trials, "seed": 1, "max_tokens": length, "ignore_eos": True} | settings
    texts = [tuple(done.tokens) for done in engine.generate([(PROMPTS[1], request)])]
    assert set(texts) <= set(law)
    due = torch.tensor(list(law.values()), dtype=torch.float64)
    assert stats.chisquare([texts.count(text) for text in law], due / due.sum() * trials).pvalue > 1e-3


def test_sampled_text_follows_the_target(ours, target):
    assert_follows_the_target(ours, target)


def test_an_eagle3_head_with_fewer_tokens_changes_nothing(start, speculation, target, stock, greedy_text):
    # These bans leave the drafter no token at all.
    beyond = [token for token in range(len(tiny_models.CHARACTERS)) if token not in tiny_models.EAGLE3_TOKENS]
    banned = greedy({"allowed_token_ids": beyond}, {"allowed_token_ids": beyond, "temperature": 1, "top_p": 0.001})
    with start(additional_config={"draftgate": True}, speculative_config=speculation["EAGLE-3"]) as engine:
        assert engine.generate(GREEDY) == greedy_text
        assert engine.generate(banned) == stock.generate(banned)
        assert_follows_the_target(engine, target)
        assert engine.counter("vllm:spec_decode_num_accepted_tokens") > 0


BAD = [
    (PROMPTS[0], {"extra_args": {"scale": math.nan}}),
    (PROMPTS[1], {"regex": "[a-c]{9}", "allowed_token_ids": [30]}),
]


def test_a_bad_request_ends_alone(ours, greedy_text):
    done = ours.generate(BAD + GREEDY)
    assert [(failed.finish, failed.tokens) for failed in done[:2]] == [("error", [])] * 2
    assert done[2:] == greedy_text


def test_a_crowded_engine_gives_the_same_greedy_text(start, speculation, stock):
    long = [(prompt, edit | {"max_tokens": 40}) for prompt, edit in GREEDY[:6]]
    with start(additional_config={"draftgate": True}, speculative_config=speculation["model"], **CROWDED) as engine:
        assert engine.generate(long) == stock.generate(long)
        assert engine.counter("vllm:num_preemptions") > 0


SEEDED = [
    (prompt, {"seed": seed, "max_tokens": 40, "ignore_eos": True} | edit)
    for seed, prompt in enumerate(PROMPTS)
    for edit in [{"temperature": 0.6}, {"top_p": 0.8, "frequency_penalty": 0.3}]
] + [(PROMPTS[0], {"seed": 5, "max_tokens": 12, "regex": "[a-m]{12}", "n": 2})]


@pytest.fixture(scope="module")
def invariant_text(start):
    with start(additional_config={"draftgate": {"rule": "invariant"}}) as engine:
        return engine.generate(SEEDED)


@pytest.mark.parametrize(
    ("drafter", "arguments"),
    [("n-grams", {}), ("model", CROWDED), ("EAGLE-3", {})],
    ids=["n-grams", "a draft model in a crowded engine", "EAGLE-3"],
)
def test_invariant_text_is_the_same_with_speculation(start, speculation, invariant_text, drafter, arguments):
    plugged = {"additional_config": {"draftgate": {"rule": "invariant"}}, "speculative_config": speculation[drafter]}
    with start(**plugged, **arguments) as engine:
        assert engine.generate(SEEDED) == invariant_text
        assert engine.counter("vllm:spec_decode_num_accepted_tokens") > 0
        assert (engine.counter("vllm:num_preemptions") > 0) == bool(arguments)
    assert len({done.text for done in invariant_text}) == len(invariant_text)


def test_asynchronous_scheduling_changes_no_text(start, speculation, invariant_text, greedy_text):
    # The grammar leaves this one no token once it has three.
    failing_later = (PROMPTS[1], {"regex": "[a-c]{3}[0-9]{6}", "allowed_token_ids": [1, 2, 3]})
    plugged = {"additional_config": {"draftgate": {"rule": "invariant"}}, "speculative_config": speculation["model"]}
    with start(**plugged, **CROWDED, async_scheduling=True) as engine:
        assert engine.scheduler_class().endswith(".AsyncScheduler")
        done = engine.generate([*BAD, failing_later, *SEEDED])
        assert [failed.finish for failed in done[:3]] == ["error"] * 3
        assert done[3:] == invariant_text
        assert engine.generate(GREEDY) == greedy_text
        assert engine.counter("vllm:spec_decode_num_accepted_tokens") > 0
        assert engine.counter("vllm:num_preemptions") > 0


def test_invariant_text_is_the_same_with_a_models_own_mtp_layer(start, tmp_path):
    plugged = {"model": tiny_models.save_mimo(tmp_path), "additional_config": {"draftgate": {"rule": "invariant"}}}
    with start(**plugged) as engine:
        plain_text = engine.generate(SEEDED)
    with start(**plugged, speculative_config={"method": "mtp", "num_speculative_tokens": 2}) as engine:
        assert engine.generate(SEEDED) == plain_text
        assert engine.counter("vllm:spec_decode_num_accepted_tokens") > 0


def test_tensor_parallel_ranks_agree_without_seeds(start, speculation, greedy_text):
    plugged = {"additional_config": {"draftgate": True}, "speculative_config": speculation["model"]}
    with start(**plugged, tensor_parallel_size=2, worker_extension_cls="watcher.Watcher") as engine:
        engine.on_each_rank("watch_steps")
        unseeded = engine.generate([(PROMPTS[0], {"n": 6, "max_tokens": 20, "ignore_eos": True, "top_p": 0.95})])
        first, second = engine.on_each_rank("watched_steps")
        assert engine.generate(GREEDY) == greedy_text
    assert first
    assert first == second
    assert len({done.text for done in unseeded}) == len(unseeded)
