"""How generate chooses its drafts, by a clock that only the models' calls move."""

import copy
import time
from types import SimpleNamespace

import pytest
import torch

from draftgate.transformers import generate
from draftgate.transformers._draft_length import DraftLength, Outlook
from draftgate.transformers._guesses import FORCED, Draft
from draftgate.transformers._lookup import Lookup
from tiny_models import VOCAB, calls_of, disturbed, prompts, tiny_model

pytestmark = pytest.mark.usefixtures("library")

TOKENS = 120


@pytest.fixture
def charge(monkeypatch):
    """Returns a function that makes a model's calls take so many seconds, and so many more for each token."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def charge_model(model, per_call, per_token=0.0):
        def advance(module, arguments, keywords):
            now[0] += per_call + per_token * keywords["input_ids"].numel()

        model.register_forward_pre_hook(advance, with_kwargs=True)
        return lambda: now[0]

    return charge_model


def pair(noise):
    """Return a model and a drafter that looks far cheaper: it lacks the model's last layers, which do nothing."""
    model = tiny_model(num_hidden_layers=5)
    for layer in model.model.layers[1:]:
        layer.self_attn.o_proj.weight.data.zero_()
        layer.mlp.down_proj.weight.data.zero_()
    assistant = tiny_model(num_hidden_layers=1)
    assistant.load_state_dict(copy.deepcopy(model.state_dict()), strict=False)
    return model, disturbed(assistant, noise)


def run(model, **arguments):
    defaults = {**prompts(6), "max_new_tokens": TOKENS, "eos_token_id": None, "prompt_lookup_num_tokens": 0}
    return generate(model, **(defaults | arguments))


@pytest.mark.parametrize(
    ("noise", "draft_seconds", "token_seconds", "most"),
    [
        pytest.param(0.0, 0.05, 0.0, 0.3, id="a cheap and good drafter saves most of the time"),
        pytest.param(1.0, 0.2, 0.0, 1.1, id="a bad drafter is given up"),
        pytest.param(0.0, 2.0, 0.0, 1.1, id="a slow drafter is given up"),
        pytest.param(0.0, 0.2, 5.0, 1.1, id="drafts are given up if verifying them is slow"),
    ],
)
def test_time_against_plain_decoding(charge, noise, draft_seconds, token_seconds, most):
    model, assistant = pair(noise)
    clock = charge(model, 1.0, token_seconds)
    charge(assistant, draft_seconds)
    expected = run(model)
    plain = clock()
    assert torch.equal(run(model, assistant_model=assistant), expected)
    assert clock() - plain < most * plain


def test_lookup_stands_in_for_an_assistant_that_does_not_pay(charge):
    model, assistant = pair(0.0)
    clock = charge(model, 1.0)
    charge(assistant, 2.0)
    # With so few tokens to choose from, the text soon repeats itself.
    arguments = {"suppress_tokens": list(range(VOCAB - 2))}
    expected = run(model, **arguments)
    plain = clock()
    assert torch.equal(run(model, **arguments, assistant_model=assistant, prompt_lookup_num_tokens=None), expected)
    assert clock() - plain < 0.7 * plain


def test_timings_outlive_a_call(charge):
    model, assistant = pair(0.0)
    charge(model, 1.0)
    charge(assistant, 2.0)
    for is_tried in (True, False):
        with calls_of(assistant) as calls:
            run(model, assistant_model=assistant, max_new_tokens=20)
        assert bool(calls) == is_tried


@pytest.mark.parametrize(("prompt_length", "pays"), [(6, True), (1500, False)])
def test_the_assistant_reads_a_prompt_only_if_that_pays_back(prompt_length, pays):
    # The estimates count the weights, and with a wide vocabulary reading a token is not free.
    model = tiny_model(num_hidden_layers=24, vocab_size=8000)
    assistant = tiny_model(num_hidden_layers=1, vocab_size=8000)
    with calls_of(assistant) as calls:
        run(model, **prompts(prompt_length), assistant_model=assistant, max_new_tokens=6, seed=0)
    assert bool(calls) == pays


@pytest.mark.parametrize(("tokens", "goes_on"), [([5] * 8, True), (range(8), False)], ids=["the same", "different"])
def test_drafts_that_fall_in_every_sequence_count_once_if_they_are_the_same(tokens, goes_on):
    costs = SimpleNamespace(
        verifying=lambda rows, drafts: 1 + 0.3 * drafts, target=SimpleNamespace(lacks_plain_timing=lambda rows: False)
    )
    draft_length = DraftLength(SimpleNamespace(assistant_tokens=0, is_constant=False), costs)
    draft_length.record([[Draft(token, FORCED)] for token in tokens], [0] * 8)
    outlook = Outlook([[Draft(9, FORCED)] * 4] * 8, produced=1, remaining=50, room=49, assistant_room=0, unread=0)
    assert (draft_length.choose(outlook).drafts > 0) == goes_on


def test_lookup_prefers_the_longest_match_and_then_the_latest():
    lookup = Lookup(max_drafts=3, max_ngram=2)
    text = [1, 2, 3, 4, 9, 2, 5, 1]
    assert lookup.find(text) == ([2, 3, 4], 1)
    assert lookup.find([*text, 2]) == ([3, 4, 9], 2)
    assert lookup.find([*text, 2, 7]) == ([], 0)
    assert lookup.find([*text, 2, 7, 2]) == ([7, 2, 7], 1)
