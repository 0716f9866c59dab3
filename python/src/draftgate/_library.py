"""The C library, as libdraftgate/draftgate.h declares it. It is loaded at first use, for the sake of forks."""

import ctypes
import functools
import operator
import os
import struct
from typing import NoReturn

from . import _bundled

ABI_VERSION = 1
_LIBRARY_VARIABLE = "DRAFTGATE_LIBRARY"

# The types of elements, and the layouts.
FLOAT32, FLOAT16, BFLOAT16, INT32, INT64 = range(1, 6)
BY_DRAFT, BY_ROW, BY_SLOT = range(3)

# The statuses from here on are no fault of the arguments' values.
_DEVICE_FAILED = 100
MISUSE = 101

# A draftgate_array: address, rows, width, stride and type.
View = tuple[int, int, int, int, int]
ABSENT: View = (0, 0, 0, 0, 0)

# Calls are packed as bytes, which is several times quicker than filling a ctypes structure.
_ARRAY = "QqqqI4x"
DRAFT_CALL = struct.Struct("=" + 7 * _ARRAY)
VERIFY_INPUTS = struct.Struct("=" + 10 * _ARRAY + "4I")
VERIFY_RESULTS = struct.Struct("=" + 10 * _ARRAY)
BITMASK_CALL = struct.Struct("=" + 3 * _ARRAY)


class Config(ctypes.Structure):
    _fields_ = (
        ("abi_version", ctypes.c_uint32),
        ("threads", ctypes.c_int32),
        ("device", ctypes.c_char_p),
        ("slots", ctypes.c_int64),
        ("vocab_size", ctypes.c_int64),
        ("max_drafts", ctypes.c_int64),
    )


class GeneratorFields(ctypes.Structure):
    _fields_ = (("seed", ctypes.c_uint64), ("draft_rounds", ctypes.c_uint64), ("plain_rounds", ctypes.c_uint64))


class Request(ctypes.Structure):
    _fields_ = (
        ("settings", ctypes.c_char_p),
        ("prompt_tokens", ctypes.c_char_p),
        ("prompt_length", ctypes.c_size_t),
        ("append_tokens", ctypes.c_char_p),
        ("append_length", ctypes.c_size_t),
        ("state", ctypes.c_char_p),
        ("state_bytes", ctypes.c_size_t),
        ("generator", ctypes.POINTER(GeneratorFields)),
        ("resumed", ctypes.c_uint32),
    )


class Room(ctypes.Structure):
    _fields_ = (("alternatives", ctypes.c_int32), ("chosen", ctypes.c_int32))


@functools.cache
def load() -> ctypes.CDLL:
    """The library itself refuses a forked child, a closed sampler, and calls that overlap."""
    path = os.environ.get(_LIBRARY_VARIABLE) or _bundled.LIBRARY
    if not os.path.isfile(path):
        raise FileNotFoundError(
            f"there is no library at {path}, and Sampler needs it.{_bundled.why_missing()} "
            "Install one of draftgate's wheels for Linux, or install from source where Go and a C compiler "
            f"are on the PATH, or name a build with {_LIBRARY_VARIABLE}."
        )
    library = ctypes.CDLL(os.path.abspath(path))
    sampler, slot, stream, packed = ctypes.c_uint64, ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p
    library.draftgate_last_error.restype = ctypes.c_char_p
    library.draftgate_open.argtypes = (ctypes.POINTER(Config), ctypes.POINTER(sampler))
    library.draftgate_close.argtypes = (sampler,)
    library.draftgate_start.argtypes = (sampler, slot, ctypes.POINTER(Request), ctypes.POINTER(Room), stream)
    library.draftgate_get_generator.argtypes = (sampler, slot, ctypes.POINTER(GeneratorFields), stream)
    for function in (library.draftgate_draft, library.draftgate_verify, library.draftgate_apply_bitmask):
        function.argtypes = (sampler, packed, stream)
    return library


def raise_failure(status: int) -> NoReturn:
    """Raise the error of this thread's latest call."""
    message = load().draftgate_last_error().decode(errors="replace")
    raise ValueError(message) if status < _DEVICE_FAILED else RuntimeError(message)


def checked_integer(name: str, value: int, bits: int = 64) -> int:
    """Refuse a number that ctypes would cut down to its field without a word."""
    value = operator.index(value)
    if value.bit_length() >= bits:
        raise ValueError(f"{name} is {value}, expected a number that fits {bits} bits")
    return value


def open_sampler(device: str, threads: int = 0, slots: int = 0, vocab_size: int = 0, max_drafts: int = 0) -> int:
    """Return the handle of a new sampler."""
    config = Config(
        ABI_VERSION,
        checked_integer("threads", threads, 32),
        device.encode(),
        checked_integer("slots", slots),
        checked_integer("vocab_size", vocab_size),
        checked_integer("max_drafts", max_drafts),
    )
    handle = ctypes.c_uint64()
    status = load().draftgate_open(config, handle)
    if status:
        raise_failure(status)
    return handle.value
