import copy
import pickle
import re

import numpy as np
import pytest
import torch

import draftgate
from draftgate import Sampler, Step
from draftgate._settings import KINDS
from sampler_steps import VOCAB, listed, random_settings, random_step

pytestmark = pytest.mark.usefixtures("library")

GREEDY = {"temperature": 0}


def started(settings, vocab=VOCAB, **options):
    sampler = Sampler(len(settings) + 1, vocab, **options)
    for slot, given in enumerate(settings):
        sampler.start(slot, given)
    return sampler


def assert_same_round(step, r, verdicts):
    count = step.counts[r]
    assert Step.ERROR_CODES[step.errors[r]] == verdicts.error_code[r]
    assert step.tokens[r].tolist() == verdicts.tokens[r] + [-1] * (step.tokens.shape[1] - count)
    assert step.path[r][step.path[r] >= 0].tolist() == verdicts.path[r]
    assert Step.FINISH_REASONS[step.finish[r]] == verdicts.finish[r]
    if not verdicts.token_logprobs[r]:
        assert step.logprobs is None or (step.logprobs[r] == -np.inf).all()
        return
    assert step.logprobs[r, :count].tolist() == verdicts.token_logprobs[r]
    assert step.token_ranks[r, :count].tolist() == verdicts.token_ranks[r]
    for i in range(count):
        top = dict(zip(step.top_tokens[r, i].tolist(), step.top_logprobs[r, i].tolist(), strict=True))
        top.pop(-1, None)
        assert top == verdicts.top_logprobs[r][i]
        if verdicts.chosen_logprobs[r]:
            assert step.chosen_logprobs[r, i].tolist() == list(verdicts.chosen_logprobs[r][i].values())


def test_it_gives_a_stages_tokens_over_random_steps(client):
    random = np.random.default_rng(1)
    sampler = Sampler(6, VOCAB)
    ids, lasting, emitted, reported = {}, {}, 0, 0
    for number in range(120):
        slots = random.permutation(6)[: random.integers(1, 7)].tolist()
        sent = []
        for slot in slots:
            if slot in ids and random.random() > 0.1:
                sent.append(lasting[slot])
                continue
            settings = random_settings(random)
            sampler.start(slot, settings)
            sent.append(settings)
            ids[slot] = f"{slot} from step {number}"
            # A stage takes this setting for one round, and a slot for as long as the request lives.
            lasting[slot] = {"draft_temperature": settings.get("draft_temperature")}
        arguments = random_step(random, len(slots), trees=number % 3 == 0)
        step = sampler.verify(slots, **arguments)
        verdicts = client.verify([ids[slot] for slot in slots], **arguments, settings=sent, check=False)
        assert step.tokens.shape == (len(slots), arguments["num_draft_tokens"].max() + 1)
        for r, slot in enumerate(slots):
            assert_same_round(step, r, verdicts)
            reported += bool(verdicts.token_logprobs[r])
            if step.finish[r] or step.errors[r]:
                del ids[slot]
        emitted += step.counts.sum()
    assert emitted > 600
    assert reported > 100


def test_every_setting_of_the_client_is_taken():
    values = {"seed": 1, "integer": 2, "number": 1, "flag": True, "tokens": [1], "words": [[1]], "bias": {1: 1}}
    values |= {"rule": "Token", "filter_order": "sglang", "logprobs_mode": "tempered"}
    for name, kind in KINDS.items():
        started([{name: values[name if kind == "text" else kind]}])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top_p": 1.5, "temperature": float("nan")}, "temperature is NaN.*top_p is 1.5"),
        ({"stop_token_ids": [1]}, "called stop_tokens here"),
        ({"top_k": np.float32(1.9)}, "top_k"),
        ({"seed": 2**64}, "seed is 18446744073709551616"),
        ({"stop_tokens": [3]}, "stop_tokens holds 3"),
        ({"stop_tokens": [2**32]}, "stop_tokens is"),
        ({"append_tokens": np.array([2**32])}, "append_tokens holds a number beyond 32 bits"),
        ({"append_tokens": [-1]}, "append_tokens holds -1"),
        ({"logit_bias": {0: float("inf")}}, "logit_bias"),
        ({"vocab_size": 4}, "vocab_size is 4"),
        ({"rule": "best\0"}, "rule is"),
    ],
)
def test_bad_settings_are_refused_by_name_and_change_nothing(settings, message):
    sampler = started([GREEDY | {"allowed_tokens": [1]}], vocab=3)
    with pytest.raises(ValueError, match=message):
        sampler.start(0, settings)
    assert sampler.verify([0], [], [0], [[0, 1, 9]]).tolist() == [[1]]


def test_a_bad_round_fails_alone():
    sampler = started([GREEDY] * 6, vocab=3)
    logits = np.tile(np.float32([0, 1, 9]), (7, 2, 1))
    logits[1, 0, 0] = np.nan
    drafts = [[2], [2], [5], [2], [2], [2], [-1]]
    step = sampler.verify([0, 1, 2, 6, 0, -1, 3], drafts, None, logits, draft_logits=logits[:, 1])
    codes = [Step.ERROR_CODES[code] for code in step.errors]
    assert codes == [None, "bad_value", "bad_value", "unknown_request", "out_of_order", None, None]
    assert step.tokens.tolist() == [[2, 2], *[[-1, -1]] * 5, [2, -1]]
    with pytest.raises(RuntimeError, match="4 of 7 rounds failed: round 1 with bad_value"):
        step.tolist()


def test_vllms_layout_gives_the_same_results():
    random = np.random.default_rng(2)
    settings = [random_settings(random) for _ in range(5)]
    flat, like_vllm = started(settings), started(settings)
    for _ in range(10):
        slots = random.permutation(5)[:4]
        arguments = random_step(random, 4)
        counts = arguments["num_draft_tokens"]
        ends = counts.cumsum()
        q = np.full((6, 4, VOCAB), np.nan, np.float32)
        for slot, count, end in zip(slots, counts, ends, strict=True):
            q[slot, :count] = arguments["draft_logits"][end - count : end]
        strided = torch.nn.functional.pad(torch.from_numpy(arguments["logits"]), (3, 5))[:, 3:-5]
        step = like_vllm.verify(
            torch.from_numpy(slots),
            torch.from_numpy(np.insert(arguments["draft_token_ids"], ends - counts, 77)),
            None,
            strided,
            cu_num_logits=torch.tensor([0, *(counts + 1).cumsum()], dtype=torch.int32),
            draft_logits=torch.from_numpy(q),
            by_slot=True,
            mask=torch.from_numpy(arguments["mask"]),
            has_q=torch.from_numpy(arguments["has_q"]),
        )
        assert isinstance(step.tokens, torch.Tensor)
        assert listed(step) == listed(flat.verify(slots, **arguments))


def unaligned(values):
    memory = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    memory[:] = values
    return memory


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        unaligned,
        lambda rows: rows.astype(np.float64),
        lambda rows: rows.astype(np.float16),
        lambda rows: (rows.view(np.uint32) >> 16).astype(np.uint16),
        lambda rows: rows[::-1].copy()[::-1],
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: rows.reshape(3, 2, -1),
        lambda rows: torch.from_numpy(rows).bfloat16().requires_grad_(),
        lambda rows: torch.from_numpy(rows).T.contiguous().T,
        lambda rows: torch.from_numpy(rows).reshape(3, 2, -1),
        lambda rows: torch.from_numpy(rows).reshape(3, 2, -1).repeat(1, 2, 1)[:, :2],
        lambda rows: torch.from_numpy(rows).reshape(3, 2, -1).transpose(0, 1).contiguous().transpose(0, 1),
    ],
)
def test_every_form_of_the_same_logits_gives_the_same_results(form):
    # All three float types hold these exactly.
    logits = np.random.default_rng(3).integers(-8, 8, (6, VOCAB)).astype(np.float32)
    settings = [{"seed": seed, "logprobs": 2} for seed in range(3)]
    drafts = logits[::2].argmax(1)
    plain, other = started(settings), started(settings)
    # The second step takes the fast way, since the type has been met.
    for _ in range(2):
        assert listed(other.verify([0, 1, 2], drafts, 1, form(logits))) == listed(
            plain.verify([0, 1, 2], drafts, 1, logits)
        )


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
def test_results_go_to_the_callers_arrays(kind):
    random = np.random.default_rng(4)
    settings = [{"seed": 1, "logprobs": 2}, {"seed": 2, "logprob_token_ids": [3]}, {"seed": 3}]
    plain, reusing, owning = started(settings), started(settings), started(settings)
    out = reusing.outputs(3, 2, logprobs=2, chosen=1, token_type="int64", like=kind([0]))
    table = kind(np.full((4, 6), 99, np.int32))
    own = Step(table[:3, :3], table[:3, 3], table[:3, 4], skip_logprobs=True)
    for rounds in (3, 2, 2, 3):
        logits = random.standard_normal((rounds, 3, VOCAB), np.float32) * 9
        arguments = (range(rounds), logits[:, :2].argmax(2), 2, logits)
        expected = plain.verify(*arguments)
        assert listed(reusing.verify(*arguments, out=out)) == listed(expected)
        assert out.tokens[:rounds].tolist() == expected.tokens.tolist()
        assert owning.verify(*arguments, out=own).logprobs is None
        assert (
            table[:rounds].tolist() == np.c_[expected.tokens, expected.counts, expected.errors, [99] * rounds].tolist()
        )
    assert table[3].tolist() == [99] * 6
    for copied in (copy.deepcopy(out), pickle.loads(pickle.dumps(out))):
        before = listed(out)
        reusing.verify([2], [], 0, logits[0, :1], out=copied)
        assert listed(out) == before != listed(copied)


ROWS = np.zeros((4, 3), np.float32)
FEW = np.zeros(2, np.int32)
READ_ONLY = np.broadcast_to(np.int32(0), (2, 2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"slots": [0.5, 1]}, "slots is float64"),
        ({"slots": [0, 1, 2, 0], "draft_token_ids": [], "num_draft_tokens": 0}, "at most the 3 slots"),
        ({"slots": None, "num_draft_tokens": None}, "logits has 4 rows"),
        ({"logits": ROWS[:, :2]}, "logits is 2 wide"),
        ({"logits": ROWS[0]}, "logits has the shape (3,)"),
        ({"logits": ROWS.astype(np.int32)}, "logits is int32"),
        ({"logits": ROWS.astype(">f4")}, "logits is >f4"),
        ({"logits": [[0, 1], [2]]}, "logits is no array"),
        ({"logits": torch.zeros(4, 3, device="meta")}, "logits is on meta"),
        ({"num_draft_tokens": [1, 0]}, "logits has 4 rows, expected 3"),
        ({"num_draft_tokens": [3]}, "draft_counts has 1 rows, expected 2"),
        ({"num_draft_tokens": 2}, "logits has 4 rows"),
        ({"cu_num_logits": [0, 2, 4]}, "both num_draft_tokens and cu_num_logits"),
        ({"draft_token_ids": [1]}, "draft_token_ids has 1 entries"),
        ({"draft_token_ids": [[1, 2], [-1, -1]], "num_draft_tokens": [2, 0]}, "draft_token_ids has 2 entries for each"),
        ({"draft_logits": ROWS.reshape(2, 2, 3), "num_draft_tokens": [2, 0]}, "draft_logits has 2 entries for each"),
        ({"draft_probs": ROWS.reshape(2, 2, 3), "num_draft_tokens": None, "cu_num_logits": [0, 3, 4]}, "for each"),
        ({"draft_parents": [-1]}, "parents has 1 rows"),
        ({"draft_logits": ROWS[:3]}, "draft_logits has 3 entries"),
        ({"draft_logits": ROWS, "draft_probs": ROWS}, "both draft_logits and draft_probs"),
        ({"draft_probs": ROWS, "by_slot": True}, "expected (slots, drafts, width)"),
        ({"mask": np.ones((3, 1), np.int32)}, "mask has 3 rows"),
        ({"mask": np.ones((4, 3), bool)}, "mask is bool"),
        ({"mask": np.ones((4, 100), np.int32), "logits": np.zeros((4, 100))}, None),
        ({"commit": [True]}, "commit has 1 rows"),
        ({"out": FEW}, "expected a Step"),
        ({"out": Step(ROWS[:2], FEW, FEW)}, "tokens is float32"),
        ({"out": Step(READ_ONLY, FEW, FEW)}, "tokens cannot be written to"),
        ({"out": Step(torch.zeros(1, 2).int().expand(2, 2), FEW, FEW)}, "since it is written"),
        ({"out": Step(FEW[None], FEW, FEW)}, "room for 1 rounds"),
        ({"out": Step(READ_ONLY.copy(), FEW[:1], FEW)}, "counts has 1 rows"),
        ({"out": Step(READ_ONLY.copy(), FEW, FEW, token_ranks=READ_ONLY.copy())}, "logprobs is absent"),
    ],
)
def test_arguments_that_do_not_fit_are_refused_and_change_nothing(changes, message):
    sampler = started([{"seed": 1}] * 2, vocab=3 if message else 100)
    arguments = {"slots": [0, 1], "draft_token_ids": [1, 2], "num_draft_tokens": [1, 1], "logits": ROWS}
    with pytest.raises(ValueError, match=re.escape(message or "masks are packed")):
        sampler.verify(**arguments | changes)
    assert sampler.generator(0) == (1, 0, 0)


@pytest.mark.parametrize("rule", ["block", "token", "invariant"])
def test_a_drafter_that_equals_the_target_is_always_right(rule):
    settings = [
        {"seed": seed, "rule": rule, "top_k": 20, "filter_drafts": True, "presence_penalty": 2} for seed in range(8)
    ]
    sampler = started(settings)
    slots = np.arange(8)
    logits = np.random.default_rng(5).standard_normal((8, 4, VOCAB), np.float32)
    drafts = np.full((8, 3), -7)
    for depth in range(3):
        alone = sampler.draft(slots, logits[:, depth], drafts[:, :depth])
        sampler.draft(slots, logits[:, depth], drafts, num_earlier=[depth] * 8, out=drafts[:, depth])
        assert alone.tolist() == drafts[:, depth].tolist()
    assert (drafts != logits[:, :3].argmax(2)).mean() > 0.5
    step = sampler.verify(slots, drafts, None, logits, draft_logits=logits[:, :3])
    assert step.tokens[:, :3].tolist() == drafts.tolist()


def test_drafts_of_a_tree_differ_from_their_siblings():
    sampler = started([GREEDY], vocab=3)
    errors = np.zeros(2, np.int32)
    rows = [[0, 1, 9]] * 2
    assert sampler.draft([0], rows[:1], []).tolist() == [2]
    assert sampler.draft([0, 0], rows, [[2], [2]], draft_parents=[[-1, -1], [-1, 0]]).tolist() == [1, 2]
    assert sampler.draft([0, 1], rows, errors=errors).tolist() == [2, -1]
    assert [Step.ERROR_CODES[code] for code in errors] == [None, "unknown_request"]


def plain_tokens(sampler, count, slot=0, **options):
    """With flat rows, a token is nothing but its draw."""
    flat = np.zeros((1, VOCAB), np.float32)
    return [sampler.verify([slot], None, None, flat, **options).tolist()[0][0] for _ in range(count)]


def test_a_round_that_is_thrown_away_changes_nothing():
    expected = plain_tokens(started([{"seed": 1}]), 3)
    sampler = started([{"seed": 1}])
    assert plain_tokens(sampler, 2, commit=False) + plain_tokens(sampler, 1, commit=[False]) == expected[:1] * 3
    assert plain_tokens(sampler, 1, commit=np.False_) == expected[:1]
    assert plain_tokens(sampler, 3) == expected


def test_a_preempted_request_goes_on(client):
    settings = {"seed": 1, "frequency_penalty": 1}
    expected = plain_tokens(started([settings]), 20)
    sampler = started([settings])
    so_far = {"append_tokens": plain_tokens(sampler, 10)}
    sampler.start(1, settings | so_far, generator=sampler.generator(0))
    assert plain_tokens(sampler, 10, slot=1) == expected[10:]

    sampler.start(1, settings | so_far, resumed=True)
    assert sampler.generator(1) == (1, 10, 10)
    assert plain_tokens(sampler, 10, slot=1) == expected[10:]

    flat = np.zeros((1, VOCAB), np.float32)
    [state] = client.verify(["a"], [], [0], flat, settings=settings | {"logprobs": 1}, return_state=True).state
    sampler.start(1, state=state)
    assert plain_tokens(sampler, 19, slot=1) == expected[1:]
    assert sampler.verify([1], [], 0, flat).top_tokens.shape == (1, 1, 1)
    with pytest.raises(ValueError, match="seed is 2"):
        sampler.start(1, {"seed": 2}, state=state)
    with pytest.raises(ValueError, match="checksum"):
        sampler.start(1, state=state[:-1])


@pytest.mark.parametrize(("given", "token"), [({}, 1), ({"prompt_tokens": []}, 2), ({"prompt_tokens": [1, 2]}, 2)])
def test_a_state_keeps_its_prompt_unless_another_is_given(client, given, token):
    settings = GREEDY | {"repetition_penalty": 2, "prompt_tokens": [2]}
    [state] = client.verify(["a"], [], [0], [[9, 0, 0]], settings=settings, return_state=True).state
    sampler = Sampler(1, 3)
    sampler.start(0, given, state=state)
    assert sampler.verify([0], [], 0, [[0, 2, 3]]).tolist() == [[token]]


def test_log_probabilities_are_skipped_only_on_request():
    sampler = started([GREEDY], vocab=3)
    step = ([0], [], 0, [[0, 1, 9]])
    early = sampler.outputs(2, 0)
    first_round = sampler.verify(*step, out=early)
    assert first_round.logprobs is None
    sampler.start(0, GREEDY | {"logprobs": 2, "logprob_token_ids": [1]})
    for out in (early, first_round, Step(early.tokens, early.counts, early.errors)):
        with pytest.raises(ValueError, match="out has no room"):
            sampler.verify(*step, out=out)
    assert sampler.verify(*step, out=sampler.outputs(2, 0, logprobs=None)).logprobs is None
    roomy = sampler.verify(*step, out=sampler.outputs(1, 0))
    assert (roomy.top_tokens.tolist(), roomy.chosen_logprobs.shape) == ([[[2, 1]]], (1, 1, 1))


def test_requests_without_a_seed_differ():
    sampler = started([None, None])
    assert sampler.generator(0).seed != sampler.generator(1).seed


def test_an_empty_step_is_no_error():
    step = started([None]).verify([], [], [], np.zeros((0, VOCAB), np.float32))
    assert step.tolist() == []


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_the_bitmask_alone(kind):
    logits = kind(np.ones((3, 5), np.float32))
    draftgate.apply_bitmask(logits[:, :4], [[0b0101], [0], [2**32 - 2]], rows=[2, -1, 0])
    forbidden = -np.inf
    assert logits.tolist() == [[1, forbidden, 1, forbidden, 1], [1] * 5, [forbidden, 1, 1, 1, 1]]
    with pytest.raises(ValueError, match="written where they lie"):
        draftgate.apply_bitmask(logits.T, [[1]] * 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"slots": 0}, "slots is 0"),
        ({"slots": 2**64 + 1}, "slots is"),
        ({"vocab_size": 0}, "vocab_size is 0"),
        ({"max_drafts": 257}, "max_drafts is 257"),
        ({"threads": -1}, "threads is -1"),
        ({"device": "tpu"}, "device is 'tpu'"),
        ({"device": "cpu:fast"}, "unknown device"),
    ],
)
def test_bad_sizes_and_devices_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Sampler(**{"slots": 1, "vocab_size": 3} | arguments)
