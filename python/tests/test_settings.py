"""Settings and verdict columns, from Python to the rules and back."""

import re
from pathlib import Path

import numpy as np
import pytest

import draftgate
from draftgate._settings import KINDS, normalize


def test_the_typed_dict_and_the_stage_know_every_setting(client):
    assert list(draftgate.Settings.__annotations__) == list(KINDS)
    client.cancel("connect")
    assert KINDS.keys() <= client._transport.link.stage.columns


def test_other_engines_names_get_the_advice_that_a_stage_gives():
    source = (Path(__file__).parents[2] / "arrowio/foreign.go").read_text()
    renamed = re.findall(r'"(\w+)": +{isOn: [\w()]+, instead: "(\w+)', source)
    assert len(renamed) >= 30
    for theirs, ours in renamed:
        with pytest.raises(ValueError, match=f"{theirs} is called {ours} here"):
            normalize({theirs: 1})


@pytest.mark.parametrize(
    "settings",
    [{"allowed_tokens": np.array([False, True])}, {"stop_tokens": [True]}, {"logprobs": False}],
)
def test_a_boolean_is_no_token_and_no_count(settings):
    with pytest.raises(ValueError, match="boolean"):
        normalize(settings)


def test_invariant_text_does_not_depend_on_the_drafts(client):
    logits = np.random.default_rng(0).standard_normal((40, 4), np.float32)

    def text(name, drafts):
        tokens = []
        while len(tokens) < 30:
            rows = logits[len(tokens) :][: len(drafts) + 1]
            tokens += client.verify(
                [name], drafts, [len(drafts)], rows, settings={"seed": 3, "rule": "invariant"}
            ).tokens[0]
        return tokens[:30]

    assert text("plain", []) == text("speculative", [1, 2, 0])


@pytest.mark.parametrize(("order", "law"), [("vllm", [0.615, 0.385]), ("sglang", [0.471, 0.294, 0.235])])
def test_filter_order(client, order, law):
    settings = {"top_k": 3, "top_p": 0.7, "filter_order": order, "logprobs": 4, "logprobs_mode": "processed"}
    verdicts = client.verify(["a"], [], [0], np.log([[0.4, 0.25, 0.2, 0.15]]), settings=settings)
    assert np.exp(list(verdicts.top_logprobs[0][0].values())) == pytest.approx(law, abs=1e-3)


def test_tempered_logprobs_of_chosen_ids_and_ranks(client):
    settings = {"temperature": 0.5, "top_p": 0.8, "logprobs_mode": "tempered", "logprob_token_ids": np.int32([0])}
    verdicts = client.verify(["a", "b"], [], [0, 0], [[0, 1], [0, 1]], settings=[settings, None])
    assert verdicts.token_logprobs == [[pytest.approx(-0.1269, abs=1e-3)], None]
    assert verdicts.chosen_logprobs == [[{0: pytest.approx(-2.1269, abs=1e-3)}], None]
    assert verdicts.token_ranks == [[1], None]


def test_filter_drafts(client):
    """p gives the draft 0.33. q gives it 0.35 or, once top_k applies to q too, 0.51."""
    requests = 64
    accepted = {}
    for filter_drafts in (False, True):
        verdicts = client.verify(
            range(requests),
            [1] * requests,
            [1] * requests,
            [[0, -0.7, -9]] * 2 * requests,
            draft_logits=[[-0.1, 0, -0.05]] * requests,
            settings=[{"seed": seed, "top_k": 2, "filter_drafts": filter_drafts} for seed in range(requests)],
            last=True,
        )
        accepted[filter_drafts] = verdicts.accepted.mean()
    assert accepted[False] > 0.85
    assert accepted[True] == pytest.approx(0.65, abs=0.15)
