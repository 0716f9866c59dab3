"""Steps in the forms that engines have them in."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import draftgate
from draftgate._link import Link


def test_siblings_may_be_linked_in_any_order():
    assert draftgate.parents_from_sglang([[2, -1, -1]], [[-1, -1, 1]]).tolist() == [[-1, -1]]


@pytest.mark.parametrize(
    ("first_child", "next_sibling", "message"),
    [
        ([1, -1, -1], [-1, 2, 1], "has the child 1"),
        ([2, -1, 1], [-1, -1, -1], "node 2 has the child 1"),
        ([3, -1, -1], [-1, -1, -1], "has the child 3"),
        ([1, -1, -1], [-1, -1, -1], "node 2 has no parent"),
    ],
)
def test_links_that_make_no_tree_are_refused(first_child, next_sibling, message):
    with pytest.raises(ValueError, match=message):
        draftgate.parents_from_sglang([first_child], [next_sibling])


@pytest.mark.parametrize("temperature", [0, 0.01])
def test_a_batch_of_sglang_trees(client, temperature):
    """The root of the first tree links to its later child first. `candidates` is passed whole, with each root."""
    candidates = [[9, 1, 2, 3, 4], [9, 5, 6, 7, 8]]
    first_child = [[3, 2, -1, 4, -1], [1, -1, 3, 4, -1]]
    next_sibling = [[-1, -1, -1, 1, -1], [-1, 2, -1, -1, -1]]
    best = [1, 2, 0, 4, 9, 6, 0, 7, 1, 0]
    verdicts = client.verify(
        ["a", "b"],
        candidates,
        [4, 4],
        9 * np.eye(10)[best],
        draft_parents=draftgate.parents_from_sglang(first_child, next_sibling),
        settings={"temperature": temperature},
    )
    assert (verdicts.tokens, verdicts.path) == ([[1, 2, 0], [6, 7, 1]], [[0, 1], [1, 2]])


def test_a_padded_matrix_of_drafts_does_not_pass_for_an_id_for_each_row(client):
    with pytest.raises(ValueError, match="expected the drafts packed"):
        client.verify(["a", "b"], [[1, 2], [-1, -1]], [2, 0], np.zeros((4, 3)))


def test_a_tree_that_sglang_has_padded(client):
    """It fills a small tree up with copies of token 0 under the root."""
    parents = draftgate.parents_from_sglang([[1, -1, -1, -1]], [[-1, 2, 3, -1]])
    logits = [[0, 1, 9], [0, 9, 0], [0, 1, 9], [0, 1, 9]]
    verdicts = client.verify(["a"], [2, 0, 0], [3], logits, draft_parents=parents, settings={"temperature": 0})
    assert verdicts.tokens == [[2, 1]]


def test_a_narrow_drafter_sends_its_map_once(client, replay, tmp_path, monkeypatch):
    sent = []
    exchange = Link.exchange

    def watched(link, batch):
        sent.append("draft_id_map" in batch.schema.names)
        return exchange(link, batch)

    monkeypatch.setattr(Link, "exchange", watched)
    random = np.random.default_rng(0)
    id_map = np.empty(20, np.int64)
    expected = []
    with draftgate.Recorder(tmp_path / "steps.arrow") as recorder:
        for number in range(8):
            changes = number % 4 == 0
            if changes:
                id_map[:] = random.permutation(50)[:20]
            narrow = random.standard_normal((3, 20), np.float32)
            wide = np.full((3, 50), -np.inf, np.float32)
            wide[:, id_map] = narrow
            step = (id_map[narrow.argmax(1)], [3], random.standard_normal((4, 50), np.float32))
            seed = {"seed": 1}
            expected += client.verify(["wide"], *step, draft_logits=wide, settings=seed).tokens

            setting = seed | {"draft_id_map": id_map} if changes else None
            by_setting = client.verify(["setting"], *step, draft_logits=narrow, settings=setting)
            by_argument = client.verify(["argument"], *step, draft_logits=narrow, draft_ids=id_map, settings=seed)
            assert by_setting.tokens == by_argument.tokens == expected[-1:]
            assert sent[-1] == changes
            recorder.record(["a"], *step, draft_logits=narrow, draft_ids=id_map, settings=seed)
    assert [verdict["tokens"] for verdict in replay(tmp_path / "steps.arrow")] == expected
    assert pa.ipc.open_file(tmp_path / "steps.arrow").read_all()["draft_id_map"].null_count == 6


@pytest.mark.parametrize("vocab", [40, 5000])
def test_some_requests_have_q_and_others_none(client, steps, replay, tmp_path, vocab):
    def alone(name, step, drafts, rows, **q):
        arguments = (step["draft_token_ids"][drafts], [drafts.stop - drafts.start], step["logits"][rows])
        return client.verify([name], *arguments, settings={"seed": 1}, **q).tokens[0]

    expected = []
    got = []
    with draftgate.Recorder(tmp_path / "steps.arrow") as recorder:
        for number in range(8):
            step = steps(number, vocab) | {"mask": None, "settings": {"seed": 1}, "has_q": [False, False, True]}
            step["draft_logits"][:4] = np.nan
            expected.append(alone("n-grams", step, slice(0, 4), slice(0, 5)))
            expected.append(alone("none", step, slice(4, 4), slice(5, 6)))
            expected.append(alone("model", step, slice(4, 6), slice(6, 9), draft_logits=step["draft_logits"][4:]))
            got += client.verify(**step).tokens
            recorder.record(**step)
    assert got == expected
    assert [verdict["tokens"] for verdict in replay(tmp_path / "steps.arrow")] == expected


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_the_layout_of_vllm_is_recorded_as_the_flat_one_is(tmp_path, convert):
    random = np.random.default_rng(0)
    logits = random.standard_normal((9, 6), np.float32)
    by_slot = random.standard_normal((5, 3, 6), np.float32)
    with draftgate.Recorder(tmp_path / "vllm.arrow") as recorder:
        recorder.record(
            ["whole", "none", "cut short"],
            convert([5, 1, 2, 3, 5, 5, 4, -1, 2]),
            convert([3, 0, 3]),
            convert(logits),
            draft_logits=convert(by_slot),
            slots=convert([4, 0, 2]),
            emitted=convert([[1, 2, 0, 5], [3, 5, 5, 5], [4, 1, 5, 5]]),
            num_emitted=convert([3, 1, 2]),
        )
    with draftgate.Recorder(tmp_path / "flat.arrow") as recorder:
        recorder.record(
            ["whole", "none", "cut short"],
            [1, 2, 3, 4],
            [3, 0, 1],
            logits[:7],
            draft_logits=np.concatenate([by_slot[4], by_slot[2, :1]]),
            emitted=[[1, 2, 0], [3], [4, 1]],
        )
    vllm, flat = (pa.ipc.open_file(tmp_path / name).read_all() for name in ("vllm.arrow", "flat.arrow"))
    assert vllm.to_pylist() == flat.to_pylist()
