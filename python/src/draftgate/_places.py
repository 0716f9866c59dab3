"""Where a Sampler's arrays lie, and their views for the C library.

These methods run for every argument of every step, within a budget of some microseconds for all. So each takes
a well-formed array in as few statements as it can, and leaves every other to the slow methods that follow it.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._library import ABSENT, BFLOAT16, FLOAT16, FLOAT32, INT32, INT64, View

# A NumPy array, a torch tensor, or nested lists.
Array = Any

# One more than the most drafts in a round. Every count from here on fails alike.
TOO_MANY_DRAFTS = 257


class Elements(NamedTuple):
    """The types that an argument may have."""

    description: str
    # The library's code for each type that is read as it lies, by its name.
    codes: dict[str, int]
    # The type that each of the others is converted to.
    conversions: dict[str, str]
    # The codes by the dtype objects that have been met so far.
    known: dict[Any, int]


_SMALL_INTEGERS = ("bool", "int8", "uint8", "int16", "uint16")

FLOATS = Elements(
    "floats",
    # NumPy has no bfloat16, so uint16 holds its bits.
    {"float32": FLOAT32, "float16": FLOAT16, "bfloat16": BFLOAT16, "uint16": BFLOAT16},
    {"float64": "float32"},
    {},
)
INTEGERS = Elements(
    "integers",
    {"int32": INT32, "int64": INT64},
    {"uint32": "int64", "uint64": "int64", **dict.fromkeys(_SMALL_INTEGERS, "int32")},
    {},
)
MASK_WORDS = Elements("int32", {"int32": INT32, "uint32": INT32}, {}, {})


def _type_name(array: Array) -> str:
    return str(array.dtype).removeprefix("torch.")


def _is_tensor(array: Array) -> bool:
    return hasattr(array, "data_ptr")


def _code_of(array: Array, elements: Elements) -> int | None:
    code = elements.codes.get(_type_name(array))
    if code is not None:
        elements.known[array.dtype] = code
    return code


def _as_rows(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the length and stride of the one dimension that these can be merged into, or None if there is none."""
    length, stride = 1, 1
    for size, step in zip(reversed(shape), reversed(strides), strict=True):
        if size == 1:
            continue
        if length == 1:
            stride = step
        elif step != length * stride:
            return None
        length *= size
    return length, stride


def _layout(array: Array, is_vector: bool) -> tuple[int, int, int, int] | None:
    """Return an array's address, rows, width and stride, or None if the library cannot read it as it lies."""
    shape = tuple(array.shape)
    if _is_tensor(array):
        address, strides = array.data_ptr(), array.stride()
    else:
        address, strides = array.ctypes.data, tuple(step // array.itemsize for step in array.strides)
        if not array.flags.aligned:
            return None
    if is_vector:
        shape, strides = (*shape, 1), (*strides, 1)
    width = shape[-1]
    if 0 in shape:
        return address, math.prod(shape[:-1]), width, width
    merged = _as_rows(shape[:-1], strides[:-1])
    if merged is None or (width > 1 and strides[-1] != 1):
        return None
    rows, stride = merged
    if rows == 1:
        return address, 1, width, width
    return (address, rows, width, stride) if stride == 0 or stride >= width else None


class Place:
    """The memory of one device. This class is the host's, where arrays are NumPy's or torch's."""

    def __init__(self, name: str) -> None:
        # This is the library's name for the device.
        self.name = name
        self.stream: Callable[[], int] = lambda: 0
        # Only a tensor whose device equals this takes the fast way.
        self._device: Any = None
        self._tensor: Any = None
        self._counts: Array = np.arange(TOO_MANY_DRAFTS + 1, dtype=np.int32)
        self._counts_address: int = self._counts.ctypes.data

    def vector(self, name: str, array: Array, held: list[Array]) -> View:
        """View optional integers as a vector. `held` keeps any copy alive until the call has been made."""
        if array is None:
            return ABSENT
        if type(array) is self._tensor and array.device == self._device:
            code = INTEGERS.known.get(array.dtype)
            strides = array.stride()
            if code and len(strides) == 1:
                return array.data_ptr(), array.numel(), 1, strides[0], code
            if code and len(strides) == 2 and array.is_contiguous():
                return array.data_ptr(), array.numel(), 1, 1, code
        return self._view_slowly(name, array, INTEGERS, True, held)

    def flags(self, name: str, flags: Array, rounds: int, held: list[Array]) -> View:
        """View a flag for each round, or one for all."""
        if flags is True:
            return ABSENT
        if isinstance(flags, bool | np.bool_):
            return ABSENT if flags else self.same_count(0, rounds)
        return self.vector(name, flags, held)

    def matrix(self, name: str, array: Array, elements: Elements, held: list[Array]) -> View:
        """View an optional matrix. One of three dimensions has its first two merged."""
        if array is None:
            return ABSENT
        if type(array) is self._tensor and array.device == self._device:
            code = elements.known.get(array.dtype)
            strides = array.stride()
            if code and len(strides) == 2:
                rows, width = array.shape
                if strides[1] == 1 and strides[0] >= width:
                    return array.data_ptr(), rows, width, strides[0], code
            if code and len(strides) == 3:
                groups, rows, width = array.shape
                if strides[2] == 1 and strides[1] >= width and strides[0] == rows * strides[1]:
                    return array.data_ptr(), groups * rows, width, strides[1], code
        return self._view_slowly(name, array, elements, False, held)

    def _view_slowly(self, name: str, array: Array, elements: Elements, is_vector: bool, held: list[Array]) -> View:
        if not _is_tensor(array) and not isinstance(array, np.ndarray):
            array = _from_lists(name, array, elements)
        dimensions = (1, 2) if is_vector else (2, 3)
        if array.ndim not in dimensions:
            raise ValueError(f"{name} has the shape {tuple(array.shape)}, expected {dimensions[0]} dimensions")
        code = _code_of(array, elements)
        if code is None:
            array = _converted(name, array, elements)
            code = elements.codes[_type_name(array)]
        if not self._holds(array):
            array = self._fetch(name, array, elements)
        layout = _layout(array, is_vector)
        if layout is None:
            array = array.contiguous() if _is_tensor(array) else np.array(array, order="C")
            layout = _layout(array, is_vector)
        assert layout is not None
        held.append(array)
        return *layout, code

    def written(self, name: str, array: Array, elements: Elements, is_vector: bool) -> View:
        """View an optional array that the call writes to, and that therefore cannot be copied."""
        if array is None:
            return ABSENT
        if type(array) is self._tensor and array.device == self._device:
            code = elements.known.get(array.dtype)
            strides = array.stride()
            if code and is_vector and len(strides) == 1:
                return array.data_ptr(), array.numel(), 1, strides[0], code
            if code and not is_vector and len(strides) == 2 and strides[1] == 1:
                rows, width = array.shape
                return array.data_ptr(), rows, width, strides[0], code
        is_writable = _is_tensor(array) or (isinstance(array, np.ndarray) and array.flags.writeable)
        if not is_writable:
            raise ValueError(f"{name} cannot be written to, expected a tensor or a writeable NumPy array")
        if not self._holds(array):
            raise self._misplaced(name, array)
        code = _code_of(array, elements)
        layout = _layout(array, is_vector) if array.ndim in ((1, 2) if is_vector else (2, 3)) else None
        if code is None or layout is None:
            expected = "a vector" if is_vector else "rows of adjacent elements"
            raise ValueError(
                f"{name} is {_type_name(array)} of shape {tuple(array.shape)}, "
                f"expected {elements.description} as {expected}, which can be written where they lie"
            )
        return *layout, code

    def same_count(self, count: int, rounds: int) -> View:
        """View one count of drafts for all rounds. It lies in a table of every count, so nothing is uploaded."""
        return self._counts_address + 4 * min(count, TOO_MANY_DRAFTS), rounds, 1, 0, INT32

    def allocate(self, words: int, like: Array) -> tuple[Array, int]:
        """Return a new vector of int32 of the same kind as another array, and its address."""
        if _is_tensor(like):
            torch = sys.modules["torch"]
            tensor = torch.empty(words, dtype=torch.int32, device="cpu")
            return tensor, tensor.data_ptr()
        array = np.empty(words, np.int32)
        return array, array.ctypes.data

    def on_host(self, array: Array) -> Any:
        """Return integers in NumPy, or None if reading them would mean waiting for a device."""
        if _is_tensor(array):
            return array.numpy() if array.is_cpu else None
        return np.asarray(array)

    def refuse_capture(self, what: str) -> None:
        """Raise if the stream is being captured in a graph, which the host's never is."""

    def _holds(self, array: Array) -> bool:
        if not _is_tensor(array):
            return True
        if array.is_cpu and self._tensor is None:
            self._device = array.device
            self._tensor = sys.modules["torch"].Tensor
        return bool(array.is_cpu)

    def _fetch(self, name: str, array: Array, elements: Elements) -> Array:
        raise self._misplaced(name, array)

    def _misplaced(self, name: str, array: Array) -> ValueError:
        where = array.device if _is_tensor(array) else "cpu"
        return ValueError(f"{name} is on {where}, expected it on {self._device or 'cpu'}, where the sampler is")


class Accelerator(Place):
    """The memory of a CUDA card or an Ascend NPU, where arrays are torch's."""

    def __init__(self, name: str, device: Any, stream: Callable[[], int], backend: Any) -> None:
        super().__init__(name)
        import torch

        self.stream = stream
        self._torch = torch
        self._backend = backend
        self._device = device
        self._tensor = torch.Tensor
        self._counts = torch.from_numpy(self._counts).to(device)
        self._counts_address = self._counts.data_ptr()

    def allocate(self, words: int, like: Array) -> tuple[Array, int]:
        tensor = self._torch.empty(words, dtype=self._torch.int32, device=self._device)
        return tensor, tensor.data_ptr()

    def refuse_capture(self, what: str) -> None:
        if self._backend.is_current_stream_capturing():
            raise RuntimeError(f"{what} cannot be captured in a graph, whose replays would not repeat it")

    def _holds(self, array: Array) -> bool:
        return _is_tensor(array) and array.device == self._device

    def _fetch(self, name: str, array: Array, elements: Elements) -> Array:
        """Upload integers without waiting. They go through a pinned copy, so the caller's are free at once."""
        on_host = self.on_host(array) if elements is not FLOATS else None
        if on_host is None:
            raise self._misplaced(name, array)
        self.refuse_capture(f"uploading {name} from the host")
        signed = on_host.view(np.int32) if on_host.dtype == np.uint32 else on_host
        pinned = self._torch.from_numpy(np.array(signed, order="C")).pin_memory()
        return pinned.to(self._device, non_blocking=True)


def _from_lists(name: str, values: Any, elements: Elements) -> Array:
    try:
        array = np.asarray(values, np.float32 if elements is FLOATS else None)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name} is no array of {elements.description}: {error}") from error
    # A word of a mask may be written signed or not.
    if elements is MASK_WORDS and array.dtype.kind == "i" and ((array >= -(2**31)) & (array < 2**32)).all():
        return array.astype(np.int32)
    return array


def _converted(name: str, array: Array, elements: Elements) -> Array:
    # An empty array has no elements to be of the wrong type, and NumPy makes floats of an empty list.
    target = next(iter(elements.codes)) if 0 in array.shape else elements.conversions.get(_type_name(array))
    if target is None:
        raise ValueError(f"{name} is {_type_name(array)}, expected {elements.description}")
    return array.to(getattr(sys.modules["torch"], target)) if _is_tensor(array) else array.astype(target)


def open_place(device: Any) -> Place:
    """Return the place for torch's name of a device, or for the library's."""
    name = str(device)
    family, _, detail = name.partition(":")
    if family == "cpu":
        return Place("cpu" if detail.isdigit() else name)
    if family not in ("cuda", "npu", "ascend") or not (detail.isdigit() or name == family):
        raise ValueError(f"device is {name!r}, expected cpu, cuda:N or npu:N")
    import torch

    if family == "cuda":
        if not torch.cuda.is_available():
            raise RuntimeError(f"device is {name}, and torch finds no CUDA card")
        torch.cuda.init()  # type: ignore[no-untyped-call]
        card = int(detail) if detail else torch.cuda.current_device()
        # The public current_stream() builds an object, which takes longer than all the rest of a step's arguments.
        raw_stream = torch._C._cuda_getCurrentRawStream
        return Accelerator(f"cuda:{card}", torch.device("cuda", card), lambda: raw_stream(card), torch.cuda)
    import torch_npu

    npu = torch_npu.npu
    chip = int(detail) if detail else npu.current_device()
    # Reading npu_stream drains torch_npu's own queue of launches, so it must be read at every call.
    return Accelerator(f"ascend:{chip}", torch.device("npu", chip), lambda: npu.current_stream(chip).npu_stream, npu)
