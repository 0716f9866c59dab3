"""A request's life as the client sees it: its settings, its failures, its end and its state."""

import math
import pickle
import time
from types import MappingProxyType

import numpy as np
import pytest

import draftgate
from draftgate import _client, _link

ROW = [0, 1, 9]
GREEDY = {"temperature": 0}


def step(client, row=ROW, **arguments):
    return client.verify(["a"], [], [0], [row], check=False, **arguments)


@pytest.fixture
def older_stage(monkeypatch):
    """Makes every stage describe itself as the first release did."""
    stage_info = _link._stage_info
    released = ("instance", "devices", "regions", "direct")
    monkeypatch.setattr(_link, "_stage_info", lambda described: stage_info({key: described[key] for key in released}))


def test_two_clients_with_one_id_never_share_a_token(server):
    with draftgate.connect(server.uri) as first:
        assert step(first, settings={"seed": 1}, mask=[[0b100]]).tokens == [[2]]
        with draftgate.connect(server.uri) as second:
            assert step(second, settings={"seed": 2}, mask=[[0b001]]).error_code == ["out_of_order"]
        assert step(first, mask=[[0b010]]).tokens == [[1]], "closing the second client has not cancelled the request"


def test_steps_that_look_alike_get_their_own_tokens(client):
    logits = client.empty((4, 3))
    q = client.empty((2, 3))
    q[:] = 1 / 3
    for best in (0, 1, 2, 1, 0):
        logits[:] = np.eye(3)[best]
        verdicts = client.verify(
            ["a", "b"], [best] * 2, [0, 2], logits, draft_probs=q, settings=MappingProxyType(GREEDY)
        )
        assert verdicts.tokens == [[best], [best] * 3]


def test_a_step_past_the_end(client):
    assert step(client, settings=GREEDY | {"stop_tokens": [2]}).finish == ["stop"]
    for settings in (None, {}, {"draft_temperature": 1}):
        assert step(client, settings=settings).error_code == ["finished"]
    mixed = client.verify(["b", "a", "c"], [], [0, 0, 0], [[99, 0], [99, 0], [0, 99]], check=False)
    assert (mixed.tokens, mixed.error_code) == ([[0], [], [1]], [None, "finished", None])

    again = step(client, settings=GREEDY | {"max_tokens": 1})
    assert (again.tokens, again.finish, again.batch["round"].to_pylist()) == ([[2]], ["length"], [0])
    client.cancel("a")
    for _ in range(2):
        assert step(client, [99, 0], last=True).tokens == [[0]], "after cancel or last, an id needs no settings"


def test_the_settings_of_a_failed_round_are_sent_again(client):
    nan = [0, math.nan, 9]
    assert step(client, nan, settings={"allowed_tokens": [1]}).error_code == ["bad_value"]
    assert step(client, nan, settings={"max_tokens": 3, "append_tokens": [0]}).error_code == ["bad_value"]
    verdicts = [step(client), step(client)]
    assert [(v.tokens, v.finish) for v in verdicts] == [([[1]], [None]), ([[1]], ["length"])]


def test_only_the_refused_setting_is_not_sent_again(client):
    refused = step(client, settings={"top_p": 2, "min_tokens": 9, "max_tokens": 1, "allowed_tokens": [1]})
    assert refused.error_code == ["bad_value"]
    verdicts = step(client)
    assert (verdicts.tokens, verdicts.finish) == ([[1]], ["length"])


@pytest.mark.parametrize("seed", [np.int64(-5), np.int8(-5), np.uint64(2**64 - 5), -5, -5.0])
def test_a_seed_of_any_type(client, seed):
    assert step(client, settings={"seed": seed}).seed == [2**64 - 5]


@pytest.mark.parametrize(
    "wrong",
    [{"seed": 2**64}, {"seed": -(2**63) - 1}, {"top_k": 2**63}, {"bad_words": [[2**70]]}, {"logit_bias": {2**64: 1}}],
)
def test_a_number_that_is_too_large_fails_its_round_alone(client, wrong):
    settings = [wrong | {"allowed_tokens": [0]}, GREEDY]
    with pytest.raises(draftgate.RoundError, match=f"request 'a': bad_value: {next(iter(wrong))}") as caught:
        client.verify(["a", "b"], [1], [1, 0], [ROW] * 3, settings=settings)
    assert caught.value.verdicts.tokens == [[], [2]]
    assert step(client).tokens == [[0]]


def test_results_pickle_and_print(client):
    with pytest.raises(draftgate.RoundError) as caught:
        client.verify(["a", 7], [2], [1, 0], [ROW] * 3, settings=[GREEDY | {"max_tokens": 2}, {"top_p": 2}])
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == str(caught.value)
    assert error.verdicts.tokens == [[2, 2], []]
    printed = "Verdicts('a': tokens [2, 2], accepted 1, finish length; '7': bad_value: top_p is 2"
    assert repr(error.verdicts).startswith(printed)


def test_a_preempted_request_goes_on_from_its_state(client, server, steps):
    expected = [client.verify(**steps(number), return_state=True) for number in range(70)]
    with draftgate.connect(server.uri) as other:
        # The first of these has a round number of two bytes, and the last goes back to a round that was just answered.
        for number in (68, 2, 3):
            assert other.verify(**steps(number), state=expected[number - 1].state).tokens == expected[number].tokens
            assert other.verify(**steps(number + 1)).tokens == expected[number + 1].tokens
        damaged = [None, expected[0].state[1][:-1], None]
        assert other.verify(**steps(5), state=damaged, check=False).error_code == [None, "bad_value", None]
        with pytest.raises(ValueError, match="bytes or None for each request"):
            other.verify(**steps(5), state=expected[0].state[0])


def test_a_request_outlives_the_idle_timeout_under_resume(client, serve, steps):
    expected = [client.verify(**steps(number)).tokens for number in range(3)]
    uri = serve(DRAFTGATE_TIMEOUTS_IDLE="200ms").uri
    with draftgate.connect(uri, resume=True) as resuming, draftgate.connect(uri) as witness:
        assert resuming.verify(**steps(0)).tokens == expected[0]
        for attempt in range(20):
            witness.verify([attempt + 100], [], [0], [ROW])
            time.sleep(0.5 * (attempt + 1))
            if witness.verify([attempt + 100], [], [0], [ROW], check=False).error_code == ["unknown_request"]:
                break
        else:
            pytest.fail("the stage freed no request")
        assert [resuming.verify(**steps(number)).tokens for number in (1, 2)] == expected[1:]


@pytest.mark.parametrize(
    "setting", [{"filter_order": "sglang"}, {"filter_drafts": True}, {"logprob_token_ids": [1]}, {"draft_id_map": [1]}]
)
def test_an_older_stage_is_never_sent_a_setting_that_it_would_ignore(older_stage, client, setting):
    verdicts = client.verify(["a", "b"], [], [0, 0], [ROW, ROW], settings=[setting, GREEDY], check=False)
    assert verdicts.tokens == [[], [2]]
    assert f"{next(iter(setting))} is unknown to the stage" in verdicts.error[0]


def test_an_older_stage_is_never_sent_a_round_in_doubt(older_stage, client, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_client, "send_step", interrupted)
        step(client)
    assert step(client).error_code == ["in_doubt"]


def test_columns_that_an_older_stage_lacks_read_as_none(client):
    batch = step(client, settings={"logprobs": 1}).batch
    older = draftgate.Verdicts(batch.select(batch.schema.names[: batch.schema.names.index("state") + 1]))
    assert (older.token_ranks, older.chosen_logprobs) == ([None], [None])
    assert older.token_logprobs != [None]
