"""Sharing CUDA tensors: against a stand-in for the driver and the stage, and on a real card if there is one."""

import ctypes
import gc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

import draftgate
from draftgate import _cuda, _gpu_regions, _process
from draftgate._matrix import matrix

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
CARD = 3
UUID = "GPU-03030303-0303-0303-0303-030303030303"


class Driver:
    """Every address starts an allocation of its own. Calls that need a context fail without one."""

    def __init__(self):
        self.contexts = []

    def cuDeviceGet(self, device, ordinal):
        device[0] = ordinal
        return 0

    def cuDeviceGetUuid_v2(self, raw, device):
        raw.raw = bytes([device.value] * 16)
        return 0

    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = 100 + device.value
        return 0

    def cuCtxPushCurrent_v2(self, context):
        self.contexts.append(context.value)
        return 0

    def cuCtxPopCurrent_v2(self, _):
        self.contexts.pop()
        return 0

    def cuPointerGetAttributes(self, _count, _attributes, targets, address):
        for target, value in zip(targets, (address.value, address.value, 1 << 20), strict=True):
            ctypes.c_uint64.from_address(target).value = value
        return self._needs_context()

    def cuIpcGetMemHandle(self, _handle, _address):
        return self._needs_context()

    def _needs_context(self):
        invalid_context = 201
        return 0 if self.contexts == [100 + CARD] else invalid_context


class Link:
    def __init__(self, protocol):
        self.stage = SimpleNamespace(protocol=protocol)
        self.actions = []

    def action(self, name, **arguments):
        arguments.pop("cuda_handle", None)
        self.actions.append((name, arguments))
        return {"region": f"region {len(self.actions)}"}


@pytest.fixture
def driver(monkeypatch):
    stand_in = Driver()
    monkeypatch.setattr(_cuda, "_driver", lambda: stand_in)
    monkeypatch.setattr(_cuda, "synchronize", lambda card: None)
    yield stand_in
    _cuda.card_uuid.cache_clear()
    _cuda._primary_context.cache_clear()


def send(regions, tensor):
    place = regions.place("logits", matrix("logits", tensor), CARD)
    regions.end_step()
    return place


@pytest.mark.parametrize(("protocol", "card"), [(2, {"uuid": UUID}), (1, {"device": "cuda:3"})])
def test_a_card_is_named_by_its_uuid_and_its_context_is_made_current(driver, protocol, card):
    link = Link(protocol)
    assert send(_gpu_regions.GpuRegions(link), torch.ones(2, 4)) is not None
    assert link.actions == [("register_region", card)]
    assert driver.contexts == []


def test_a_new_tensor_is_copied_and_not_held(driver):
    link = Link(2)
    regions = _gpu_regions.GpuRegions(link)
    for value in range(40):
        tensor = torch.full((2, 6), float(value))[:, 1:5]
        storage = weakref.ref(tensor.untyped_storage())
        assert send(regions, tensor) == ("region 1", 0, 16)
        assert regions._staging["logits", CARD][:32].view(torch.float32).tolist() == [value] * 8
        del tensor
        assert storage() is None
    assert len(link.actions) == 1


def test_a_mapped_tensor_is_held_until_the_stage_has_unmapped_it(driver):
    link = Link(2)
    regions = _gpu_regions.GpuRegions(link)
    tensor = torch.ones(2, 4)
    assert [send(regions, tensor).region for _ in range(3)] == ["region 1", "region 2", "region 2"]
    weakref.finalize(tensor.untyped_storage(), link.actions.append, "freed")
    del tensor
    for _ in range(20):
        send(regions, torch.ones(2, 4))
    assert link.actions[2:] == [("release_region", {"region": "region 2", "wait": True}), "freed"]
    regions.release_all()
    assert link.actions[-1] == ("release_region", {"region": "region 1", "wait": True})


def test_memory_that_cannot_be_exported_goes_through_the_host(driver):
    driver.cuIpcGetMemHandle = lambda *_: 1
    with pytest.warns(UserWarning, match="through host memory.*expandable_segments"):
        assert send(_gpu_regions.GpuRegions(Link(2)), torch.ones(2, 4)) is None


@pytest.mark.parametrize(
    ("current", "flags", "inherited", "visible"),
    [
        (None, [], {}, "0"),
        (5, [], {}, "5"),
        (1, [], {"CUDA_VISIBLE_DEVICES": "6,4"}, "4"),
        (None, [], {"CUDA_VISIBLE_DEVICES": ""}, ""),
        (1, ["--device=cuda:0"], {"CUDA_VISIBLE_DEVICES": "6,4"}, "6,4"),
        (1, [], {"DRAFTGATE_DEVICE": "auto"}, None),
    ],
)
def test_a_started_stage_sees_one_card(monkeypatch, current, flags, inherited, visible):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: current is not None)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    assert _process.stage_environment(flags, inherited).get("CUDA_VISIBLE_DEVICES") == visible


@needs_gpu
def test_the_uuid_of_a_real_card():
    assert _cuda.card_uuid(0) == f"GPU-{torch.cuda.get_device_properties(0).uuid}"


@needs_gpu
def test_real_tensors_from_a_new_thread_while_torch_frees_memory(binary):
    def one_hot(best, rows):
        logits = torch.zeros(rows, 1 << 20, device="cuda")
        logits[:, best] = 99
        return logits

    def token(logits):
        with ThreadPoolExecutor(1) as new_thread:
            return new_thread.submit(client.verify, ["a"], [], [0], logits[-1:]).result().tokens[0][0]

    gc.collect()
    allocated = torch.cuda.memory_allocated()
    with warnings.catch_warnings(), draftgate.start(binary=binary) as client:
        warnings.filterwarnings("error", "a tensor cannot be shared")
        for best in range(24):
            logits = one_hot(best, rows=6 + best)
            assert [token(logits), token(logits)] == [best, best]
            del logits
            torch.cuda.empty_cache()
        mapped = client._transport._gpu_regions._mappings
        assert 1 < len(mapped) <= 10
        assert all(mapping.region is not None for mapping in mapped.values())
        del mapped
    gc.collect()
    assert torch.cuda.memory_allocated() == allocated
