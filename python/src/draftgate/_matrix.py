"""One view of NumPy arrays and torch tensors, which never imports torch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A NumPy array, a torch tensor on any device, or nested lists.
Array = Any

_NAMES: dict[Any, str] = {}
_STORAGE = {"float32": np.float32, "float16": np.float16, "bfloat16": np.uint16, "int32": np.int32}
_ALIASES = {"uint16": "bfloat16", "uint32": "int32"}


def dtype_name(dtype: Any) -> str:
    if (name := _NAMES.get(dtype)) is None:
        spelled = str(dtype).removeprefix("torch.")
        name = _NAMES[dtype] = _ALIASES.get(spelled, spelled)
    return name


def storage_type(name: str) -> np.dtype[Any]:
    return np.dtype(_STORAGE[name])


class Matrix(NamedTuple):
    """Rows whose elements are adjacent. Address and stride are in bytes."""

    source: Array
    address: int
    rows: int
    width: int
    stride: int
    dtype: str
    item_bytes: int
    gpu: int | None

    @property
    def span(self) -> int:
        return (self.rows - 1) * self.stride + self.width * self.item_bytes if self.rows else 0

    def on_host(self) -> NDArray[Any]:
        """Return the rows in NumPy, with bfloat16 as its bits."""
        if isinstance(self.source, np.ndarray):
            return self.source.view(_STORAGE[self.dtype])
        import torch

        tensor = self.source.detach().cpu()
        bits: NDArray[Any] = (tensor.view(torch.int16) if self.dtype == "bfloat16" else tensor).numpy()
        return bits.view(_STORAGE[self.dtype])


def matrix(name: str, array: Array) -> Matrix:
    """View an array of two dimensions. It is copied only if the stage could not read it as it lies."""
    is_tensor = hasattr(array, "data_ptr")
    if not is_tensor and not isinstance(array, np.ndarray):
        array = np.asarray(array, np.int32 if name == "mask" else np.float32)
    dtype = dtype_name(array.dtype)
    if dtype == "float64" and name != "mask":
        array, dtype = array.float() if is_tensor else array.astype(np.float32), "float32"
    if array.ndim != 2 or dtype not in _STORAGE or (dtype == "int32") != (name == "mask"):
        expected = "int32" if name == "mask" else "floats"
        raise ValueError(f"{name} is {dtype} of shape {tuple(array.shape)}, expected two dimensions of {expected}")
    rows, width = array.shape
    if not is_tensor:
        if array.strides[1] != array.itemsize or array.strides[0] < width * array.itemsize or not array.flags.aligned:
            array = np.array(array, order="C")
        stride = max(array.strides[0], width * array.itemsize)
        return Matrix(array, array.ctypes.data, rows, width, stride, dtype, array.itemsize, None)
    gpu = array.get_device() if array.is_cuda else None
    if gpu is None and not array.is_cpu:
        array = array.cpu()
    pitch, step = array.stride()
    if step != 1 or pitch < width:
        array, pitch = array.contiguous(), width
    size = array.element_size()
    return Matrix(array, array.data_ptr(), rows, width, pitch * size, dtype, size, gpu)


def glance(array: Array) -> tuple[int, tuple[Any, ...] | None]:
    """Return an array's address and its form, which together decide its Matrix. Lists have neither."""
    if type(array) is np.ndarray:
        return array.__array_interface__["data"][0], (array.shape, array.strides, array.dtype, array.flags.aligned)
    if hasattr(array, "data_ptr"):
        return array.data_ptr(), (array.shape, array.stride(), array.dtype, array.device)
    return 0, None


def listed(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def integers(name: str, values: Array) -> NDArray[np.int64]:
    array = np.asarray(values.cpu() if hasattr(values, "data_ptr") else values)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} holds {array.dtype}, expected integers")
    return np.ascontiguousarray(array, np.int64)
