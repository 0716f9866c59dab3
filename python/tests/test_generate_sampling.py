"""The law of generate's sampled text, its seeds, and its grammars, on small random models."""

import itertools
import json
import math
import time
import warnings
from collections import Counter

import jsonschema
import pytest
import torch
import xgrammar

from draftgate.transformers import generate
from tiny_models import EOS, PAD, always, calls_of, disturbed, prompts, tiny_model

pytestmark = pytest.mark.usefixtures("library")

BATCH = prompts(9, 1, 5, 12)
SAMPLES = 3000


def compiler_for(pieces):
    vocabulary = ["", "", "", *pieces]
    return xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(vocabulary, stop_token_ids=[EOS]), max_threads=1)


def masking(grammar, prompt_length):
    """Return a logits processor for model.generate: plain constrained decoding."""

    def mask(input_ids, scores):
        bits = xgrammar.allocate_token_bitmask(*scores.shape)
        for row, output in enumerate(input_ids[:, prompt_length:].tolist()):
            matcher = xgrammar.GrammarMatcher(grammar)
            if EOS not in output:
                assert all(map(matcher.accept_token, output))
                matcher.fill_next_token_bitmask(bits, row)
        scores = scores.clone()
        xgrammar.apply_token_bitmask_inplace(scores, bits)
        return scores

    return [mask]


def exact_law(model, prompt, length, **arguments):
    """Return the probability of every output, from model.generate's own scores."""
    law = {(): 1.0}
    for _ in range(length):
        outputs = [output for output in law if EOS not in output]
        law = {(*output, PAD): chance for output, chance in law.items() if EOS in output} | {
            output: law[output] for output in outputs
        }
        texts = torch.tensor([prompt + list(output) for output in outputs])
        mask = torch.ones_like(texts)
        result = model.generate(
            texts, attention_mask=mask, max_new_tokens=1, return_dict_in_generate=True, output_scores=True, **arguments
        )
        for output, row in zip(outputs, result.scores[0].softmax(-1).tolist(), strict=True):
            chance = law.pop(output)
            law |= {(*output, token): chance * share for token, share in enumerate(row) if share > 0}
    return law


def deviation(counts, law):
    """Return chi-square in standard deviations above its mean. Rare outputs are pooled."""
    if not counts.keys() <= law.keys():
        return math.inf
    cells = [(counts[output], SAMPLES * chance) for output, chance in law.items() if SAMPLES * chance >= 5]
    rare = (SAMPLES - sum(seen for seen, _ in cells), SAMPLES - sum(expected for _, expected in cells))
    if rare[1] >= 5:
        cells.append(rare)
    assert len(cells) > 8
    statistic = sum((seen - expected) ** 2 / expected for seen, expected in cells)
    return (statistic - len(cells)) / math.sqrt(2 * len(cells))


@pytest.mark.parametrize(
    ("drafter", "rule", "has_grammar", "settings"),
    [
        ("assistant", "block", False, {"temperature": 1.5, "top_k": 4, "top_p": 0.9, "repetition_penalty": 1.3}),
        ("assistant", "token", False, {"temperature": 1.5, "top_p": 0.8, "min_p": 0.2}),
        ("assistant", "invariant", False, {"top_k": 3}),
        ("assistant", "block", False, {"temperature": 1.5, "typical_p": 0.7, "no_repeat_ngram_size": 2}),
        ("lookup", "block", False, {"temperature": 1.5, "top_k": 4}),
        ("assistant", "block", True, {"temperature": 2.0}),
        ("assistant", "block", True, {"temperature": 2.0, "top_k": 3, "epsilon_cutoff": 0.1}),
        ("none", "block", True, {"temperature": 2.0}),
    ],
)
def test_sampled_text_has_the_models_law(drafter, rule, has_grammar, settings):
    model = tiny_model(vocab_size=8)
    assistant = disturbed(model, 0.1)
    prompt = [3, 4, 5, 6, 7, 3, 4]
    settings = {"do_sample": True, **settings}
    ours = {"assistant": {"assistant_model": assistant}, "lookup": {"prompt_lookup_num_tokens": 3}, "none": {}}[drafter]
    theirs = {}
    if has_grammar:
        # Some text is forced at the start, and some after a choice. Either has several spellings.
        rules = 'root ::= "ab" ("a" "bc" [a-c]* | "c" [a-d]*)'
        ours["grammar"] = compiler_for(["a", "b", "c", "d", "ab"]).compile_grammar(rules)
        theirs["logits_processor"] = masking(ours["grammar"], len(prompt))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*before their grammar's end")
        texts = generate(
            model,
            torch.tensor([prompt]),
            max_new_tokens=5,
            num_return_sequences=SAMPLES,
            seed=1,
            rule=rule,
            **always(3),
            **settings,
            **ours,
        )
    counts = Counter(map(tuple, texts[:, len(prompt) :].tolist()))
    assert deviation(counts, exact_law(model, prompt, 5, **settings, **theirs)) < 4
    assert deviation(counts, exact_law(assistant, prompt, 5, **settings, **theirs)) > 10


def test_top_k_is_50_by_default():
    model = tiny_model(vocab_size=200, initializer_range=0.02)
    arguments = {"input_ids": torch.tensor([[5]]), "do_sample": True, "max_new_tokens": 1, "num_return_sequences": 800}
    assert len(generate(model, **arguments, seed=0)[:, 1].unique()) == 50
    assert len(generate(model, **arguments, seed=0, top_k=0)[:, 1].unique()) > 150


def test_invariant_text_does_not_depend_on_the_drafts_or_the_batch():
    model = tiny_model()
    arguments = {"max_new_tokens": 24, "min_new_tokens": 24, "do_sample": True, "top_p": 0.9, "rule": "invariant"}
    expected = generate(model, **BATCH, **arguments, seed=[5, 6, 7, 8])
    for drafting in (
        {"assistant_model": disturbed(model), **always(1)},
        {"assistant_model": disturbed(model, 0.1), **always(4)},
        {"prompt_lookup_num_tokens": 3, **always(3)},
    ):
        assert torch.equal(generate(model, **BATCH, **arguments, **drafting, seed=[5, 6, 7, 8]), expected)
    alone = generate(model, BATCH["input_ids"][2:3, -5:], **arguments, seed=7)
    assert torch.equal(alone[0], expected[2, -29:])


@pytest.mark.parametrize("seed", [4, None])
def test_seeds_repeat_whatever_the_clock_says(monkeypatch, seed):
    model = tiny_model(num_hidden_layers=6, initializer_range=0.05)
    assistant = tiny_model(num_hidden_layers=1, initializer_range=0.05)

    def sample(torch_seed, seed):
        torch.manual_seed(torch_seed)
        with calls_of(assistant) as calls:
            texts = generate(model, **BATCH, max_new_tokens=20, do_sample=True, assistant_model=assistant, seed=seed)
        assert calls
        return texts

    first = sample(1, seed)
    # By this clock the assistant costs as much as the model. A greedy call leaves such timings behind.
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    generate(model, **BATCH, max_new_tokens=20, assistant_model=assistant, **always(2))
    generate(model, **BATCH, max_new_tokens=5)
    assert torch.equal(sample(1, seed), first)
    assert torch.equal(sample(2, seed), first) == (seed is not None)
    assert not torch.equal(sample(1, 5), first)


SCHEMA = {
    "type": "object",
    "properties": {
        "pet": {"enum": ["cat", "cattle", "ant"]},
        "age": {"type": "integer", "minimum": 1, "maximum": 300},
        "tag": {"type": "array", "items": {"type": "boolean"}, "maxItems": 3},
    },
    "required": ["pet", "age", "tag"],
}
PIECES = [
    *'{}[]":, 0123456789acefglnprstu',
    '{"',
    '":',
    '": ',
    ' "',
    '",',
    ', "',
    "pet",
    "age",
    "tag",
    "cat",
    "true",
    "false",
    "]}",
]


@pytest.fixture(scope="module")
def grammar():
    return compiler_for(PIECES).compile_json_schema(SCHEMA, any_whitespace=False)


@pytest.mark.parametrize("drafter", ["none", "assistant", "lookup"])
def test_constrained_text_is_plain_constrained_decoding(grammar, drafter):
    # Its vocabulary is wider than the tokenizer's, as most are.
    model = tiny_model()
    drafting = {
        "none": {},
        "assistant": {"assistant_model": disturbed(model)},
        "lookup": {"prompt_lookup_num_tokens": 3},
    }[drafter]
    ours = {**BATCH, "max_new_tokens": 70, "grammar": grammar, **drafting, **always(4)}
    scored = {"return_dict_in_generate": True, "output_scores": True}
    expected = model.generate(**BATCH, max_new_tokens=70, logits_processor=masking(grammar, 12), **scored)
    found = generate(model, **ours, **scored)
    assert torch.equal(found.sequences, expected.sequences)
    torch.testing.assert_close(found.scores[:20], expected.scores[:20], atol=1e-3, rtol=0)

    # The grammar must be able to end before min_new_tokens.
    sampled = {"do_sample": True, "num_return_sequences": 4, "min_new_tokens": 70, "seed": 2}
    for tokens in generate(model, **ours, **sampled)[:, 12:].tolist():
        jsonschema.validate(json.loads("".join(PIECES[token - 3] for token in tokens if token > EOS)), SCHEMA)
    invariant = {**sampled, "rule": "invariant"}
    assert torch.equal(
        generate(model, **ours, **invariant), generate(model, **BATCH, max_new_tokens=70, grammar=grammar, **invariant)
    )


def test_forced_tokens_need_no_drafter():
    model = tiny_model(vocab_size=8)
    assistant = disturbed(model)
    grammar = compiler_for("abcde").compile_grammar('root ::= "abcdeabcdeab"')
    arguments = {"input_ids": torch.tensor([[3]]), "max_new_tokens": 13, "grammar": grammar, "seed": 0}
    expected = [[3, *[3, 4, 5, 6, 7] * 2, 3, 4, EOS]]
    with calls_of(model) as calls:
        assert generate(model, **arguments).tolist() == expected
    assert len(calls) <= 3
    with calls_of(assistant) as calls:
        assert (
            generate(model, **arguments, assistant_model=assistant, do_sample=True, **always(12)).tolist() == expected
        )
    assert calls == []


def test_a_text_that_is_cut_short_of_its_grammar_warns(grammar):
    with pytest.warns(UserWarning, match=r"sequences \[0, 1, 2, 3\] were stopped before their grammar's end"):
        generate(tiny_model(), **BATCH, max_new_tokens=3, grammar=grammar)
    with pytest.raises(ValueError, match="eos_token_id"):
        generate(tiny_model(), **BATCH, max_new_tokens=3, grammar=grammar, eos_token_id=None)
