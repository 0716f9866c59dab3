"""Stands in for torch and torch_npu, as far as draftgate uses them, over the emulated NPU's memory and streams.

The emulator runs a stream's work only when that stream is waited for. So if draftgate used another stream than the
current one, it would read inputs that have not arrived, and its results would not be there.
"""

import contextlib
import ctypes
import math
import os
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
CHIP = 1

_acl = ctypes.CDLL(os.path.join(os.environ["ASCEND_HOME_PATH"], "lib64/libacl_rt.so"), ctypes.RTLD_GLOBAL)
_current_stream = SimpleNamespace(npu_stream=0)


def _call(name, *arguments):
    assert getattr(_acl, name)(*arguments) == 0, name


def _allocate(name, size, *more):
    address = c_void_p()
    _call(name, byref(address), c_size_t(size), *more)
    return address.value


class Device(NamedTuple):
    type: str
    index: int

    def __str__(self):
        return f"{self.type}:{self.index}"


class Tensor:
    """A view of one allocation on the NPU. Its layout is kept as a NumPy view of a mirror on the host."""

    device = Device("npu", CHIP)
    is_cpu = False

    def __init__(self, address, mirror, view):
        self._address = address
        self._mirror = mirror
        self._view = view
        self.dtype = view.dtype
        self.shape = view.shape
        self.ndim = view.ndim

    def data_ptr(self):
        return self._address + self._view.ctypes.data - self._mirror.ctypes.data

    def stride(self):
        return tuple(step // self._view.itemsize for step in self._view.strides)

    def numel(self):
        return self._view.size

    def is_contiguous(self):
        return self._view.flags.c_contiguous

    def view(self, dtype):
        return Tensor(self._address, self._mirror, self._view.view(dtype))

    def as_strided(self, shape, strides, offset):
        steps = [stride * self._view.itemsize for stride in strides]
        return Tensor(self._address, self._mirror, np.lib.stride_tricks.as_strided(self._view[offset:], shape, steps))

    def __getitem__(self, index):
        return Tensor(self._address, self._mirror, self._view[index])

    def tolist(self):
        _call("aclrtSynchronizeStream", c_void_p(_current_stream.npu_stream))
        size = c_size_t(self._mirror.nbytes)
        _call("aclrtMemcpy", c_void_p(self._mirror.ctypes.data), size, c_void_p(self._address), size, DEVICE_TO_HOST)
        return self._view.tolist()


def empty(shape, dtype, device=Tensor.device):
    assert device == Tensor.device
    dtype = np.dtype(dtype)
    size = math.prod(np.atleast_1d(shape)) * dtype.itemsize
    # ACL allocates no empty memory.
    mirror = np.zeros(max(size, 1), np.uint8)
    return Tensor(_allocate("aclrtMalloc", mirror.nbytes, 0), mirror, mirror[:size].view(dtype).reshape(shape))


def on_npu(array):
    """Enqueue the upload of an array on the current stream."""
    tensor = empty(array.shape, array.dtype)
    if array.size:
        pinned = _allocate("aclrtMallocHost", array.nbytes)
        ctypes.memmove(pinned, array.tobytes(), array.nbytes)
        size = c_size_t(array.nbytes)
        stream = c_void_p(_current_stream.npu_stream)
        _call("aclrtMemcpyAsync", c_void_p(tensor.data_ptr()), size, c_void_p(pinned), size, HOST_TO_DEVICE, stream)
    return tensor


class HostTensor(NamedTuple):
    array: np.ndarray

    def pin_memory(self):
        return self

    def to(self, device, non_blocking=False):
        assert device == Tensor.device
        tensor = on_npu(self.array)
        if not non_blocking:
            _call("aclrtSynchronizeStream", c_void_p(_current_stream.npu_stream))
        return tensor


@contextlib.contextmanager
def new_stream():
    handle = c_void_p()
    _call("aclrtCreateStream", byref(handle))
    _current_stream.npu_stream = handle.value
    yield
    _call("aclrtSynchronizeStream", handle)
    _current_stream.npu_stream = 0


def take_launches_and_waits():
    counters = (c_uint64 * 7)()
    _acl.emulatorTakeCounters(CHIP, counters)
    return counters[0], counters[1]


def install():
    _call("aclInit", None)
    _call("aclrtSetDevice", CHIP)
    types = {name: np.dtype(name) for name in ("int32", "int64", "float32")}
    sys.modules["torch"] = SimpleNamespace(Tensor=Tensor, device=Device, empty=empty, from_numpy=HostTensor, **types)
    sys.modules["torch_npu"] = SimpleNamespace(
        npu=SimpleNamespace(
            current_device=lambda: CHIP,
            current_stream=lambda chip: {CHIP: _current_stream}[chip],
            is_current_stream_capturing=lambda: False,
        )
    )
