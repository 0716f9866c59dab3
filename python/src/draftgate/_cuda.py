"""The few calls to the CUDA driver that sharing a tensor takes."""

import ctypes
from functools import cache
from typing import NamedTuple

# From CUpointer_attribute.
_ATTRIBUTES = (ctypes.c_int * 3)(7, 11, 12)  # BUFFER_ID, RANGE_START_ADDR, RANGE_SIZE
_HANDLE_BYTES = 64


class Allocation(NamedTuple):
    """The driver's allocation, which may hold many tensors. No later one gets the same serial."""

    serial: int
    start: int
    size: int


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


class Locator:
    """Keeps its arguments between calls, as one is made for every tensor of every step."""

    def __init__(self) -> None:
        self._values = (ctypes.c_uint64 * 3)()
        self._targets = (ctypes.c_void_p * 3)(*(ctypes.addressof(self._values) + 8 * i for i in range(3)))

    def allocation(self, address: int) -> Allocation:
        if status := _driver().cuPointerGetAttributes(3, _ATTRIBUTES, self._targets, ctypes.c_uint64(address)):
            raise OSError(f"cuPointerGetAttributes failed with CUDA error {status}")
        return Allocation(*self._values)


def export(allocation: Allocation) -> bytes:
    handle = ctypes.create_string_buffer(_HANDLE_BYTES)
    if status := _driver().cuIpcGetMemHandle(handle, ctypes.c_uint64(allocation.start)):
        raise OSError(f"cuIpcGetMemHandle failed with CUDA error {status}, as it does under expandable_segments")
    return handle.raw
