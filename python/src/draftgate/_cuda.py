"""The few calls to the CUDA driver that sharing a tensor takes. A card is this process's ordinal for it."""

import ctypes
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

# From CUpointer_attribute, in the order of Allocation's fields.
_BUFFER_ID = 7
_RANGE_START_ADDR = 11
_RANGE_SIZE = 12
_ALLOCATION_ATTRIBUTES = (ctypes.c_int * 3)(_BUFFER_ID, _RANGE_START_ADDR, _RANGE_SIZE)

_HANDLE_BYTES = 64
_UUID_BYTES = 16


class Allocation(NamedTuple):
    """The driver's allocation, which may hold many tensors. No later one gets the same serial."""

    serial: int
    start: int
    size: int


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: Any) -> None:
    status = getattr(_driver(), function)(*arguments)
    if status != 0:
        raise OSError(f"{function} failed with CUDA error {status}")


def _device(card: int) -> ctypes.c_int:
    device = ctypes.c_int()
    _call("cuDeviceGet", ctypes.pointer(device), card)
    return device


@cache
def _primary_context(card: int) -> ctypes.c_void_p:
    """Return the context that torch uses. It exists already, as a tensor lies on the card."""
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.pointer(context), _device(card))
    return context


@contextmanager
def _current(card: int) -> Iterator[None]:
    """A thread that has not used CUDA has no current context, and one that has may have another card's."""
    _call("cuCtxPushCurrent_v2", _primary_context(card))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.pointer(ctypes.c_void_p()))


@cache
def card_uuid(card: int) -> str:
    """Return the name that a card has in every process, as nvidia-smi spells it."""
    raw = ctypes.create_string_buffer(_UUID_BYTES)
    _call("cuDeviceGetUuid_v2", raw, _device(card))
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"


def allocation_at(address: int, card: int) -> Allocation:
    values = [ctypes.c_uint64() for _ in _ALLOCATION_ATTRIBUTES]
    targets = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    with _current(card):
        _call("cuPointerGetAttributes", len(values), _ALLOCATION_ATTRIBUTES, targets, ctypes.c_uint64(address))
    return Allocation(*(value.value for value in values))


def export(allocation: Allocation, card: int) -> bytes:
    """Return the handle by which another process maps an allocation."""
    handle = ctypes.create_string_buffer(_HANDLE_BYTES)
    with _current(card):
        try:
            _call("cuIpcGetMemHandle", handle, ctypes.c_uint64(allocation.start))
        except OSError as error:
            raise OSError(f"{error}, as it does under expandable_segments") from None
    return handle.raw


def synchronize(card: int) -> None:
    """Wait for the work that this thread has queued on a card."""
    import torch

    torch.cuda.current_stream(card).synchronize()
