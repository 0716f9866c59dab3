"""Sampler on a CUDA card, beside one on the CPU. These are skipped without a card."""

import pytest
import torch

import draftgate
from sampler_steps import VOCAB, listed, random_step
from sampler_twins import DRAFTS, SLOTS, Twins, random_inputs, whole_step

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA card"),
    pytest.mark.usefixtures("library"),
]


def on_card(array):
    return None if array is None else torch.from_numpy(array).cuda()


def test_the_card_gives_the_cpus_results():
    twins = Twins(1, "cuda")
    for number in range(40):
        twins.restart()
        slots = twins.random.permutation(SLOTS)[: twins.random.integers(1, SLOTS + 1)]
        arguments = random_step(twins.random, len(slots), trees=number % 3 == 0)
        expected = twins.host.verify(slots, **arguments)
        # In every other step the integers come from the host.
        moved = ("logits", "draft_logits") if number % 2 else arguments.keys() - {"num_draft_tokens"}
        step = twins.card.verify(slots, **arguments | {name: on_card(arguments[name]) for name in moved})
        assert step.tokens.is_cuda
        assert listed(step) == listed(expected)
    assert [twins.card.generator(slot) for slot in range(SLOTS)] == [
        twins.host.generator(slot) for slot in range(SLOTS)
    ]


def test_a_graph_is_replayed_with_other_requests():
    twins = Twins(2, "cuda")
    host_out, card_out = (s.outputs(SLOTS, DRAFTS, logprobs=3, chosen=2) for s in (twins.host, twins.card))
    captured = [on_card(array) for array in random_inputs(twins.random)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        whole_step(twins.card, *captured, card_out)
        with pytest.raises(RuntimeError, match="start cannot be captured"):
            twins.card.start(0)
        with pytest.raises(RuntimeError, match="uploading slots"):
            twins.card.draft([0], captured[1][0, :1])
    kept = 0
    for _ in range(30):
        twins.restart()
        inputs = random_inputs(twins.random)
        for tensor, array in zip(captured, inputs, strict=True):
            tensor.copy_(torch.from_numpy(array))
        graph.replay()
        whole_step(twins.host, *inputs, host_out)
        assert captured[3].tolist() == inputs[3].tolist()
        assert listed(card_out) == listed(host_out)
        kept += (host_out.path >= 0).sum()
    assert kept > 50


def test_no_call_waits_for_the_stream():
    twins = Twins(3, "cuda")
    steps = [random_inputs(twins.random) for _ in range(5)]
    tensors = [[on_card(array) for array in inputs] for inputs in steps]
    # torch allocates, and loads its kernels, at the first use of a stream.
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        whole_step(twins.card, steps[0][0].tolist(), *tensors[0][1:], None).tokens.tolist()
        whole_step(twins.host, *steps[0], None)
        seconds_of_cycles = 4 * 10**9
        torch.cuda._sleep(seconds_of_cycles)
        slept = stream.record_event()
        results = []
        for inputs, moved in zip(steps[1:], tensors[1:], strict=True):
            twins.restart()
            results.append((whole_step(twins.card, *moved, None), whole_step(twins.host, *inputs, None)))
        assert not slept.query()
        for step, expected in results:
            assert listed(step) == listed(expected)


def test_rows_on_another_device_are_refused():
    twins = Twins(4, "cuda")
    with pytest.raises(ValueError, match="logits is on cpu"):
        twins.card.verify([0], [], 0, torch.zeros(1, VOCAB))
    with pytest.raises(ValueError, match="logits is on cuda"):
        twins.host.verify([0], [], 0, torch.zeros(1, VOCAB, device="cuda"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_bitmask_alone_is_captured(dtype):
    generator = torch.Generator().manual_seed(5)
    expected = torch.randn(4, 50_257, generator=generator).to(dtype)
    mask = torch.randint(-(2**31), 2**31, (4, 1571), generator=generator).int()
    logits, card_mask, rows = expected.cuda(), mask.cuda(), torch.tensor([3, -1, 0], device="cuda")
    draftgate.apply_bitmask(logits.clone(), card_mask)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        draftgate.apply_bitmask(logits, card_mask, rows)
    graph.replay()
    draftgate.apply_bitmask(expected, mask, [0, 3])
    assert torch.equal(logits.cpu(), expected)
