"""One view of NumPy arrays and torch tensors. torch is imported only once a tensor has been seen."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A NumPy array, a torch tensor on any device, or nested lists.
Array = Any

# NumPy has no bfloat16, so its bits travel as uint16.
_STORAGE = {"float32": np.float32, "float16": np.float16, "bfloat16": np.uint16, "int32": np.int32}
_ALIASES = {"uint16": "bfloat16", "uint32": "int32"}


def is_tensor(array: Array) -> bool:
    return hasattr(array, "data_ptr")


@cache
def dtype_name(dtype: Any) -> str:
    """Return the stage's name for one of NumPy's or torch's types."""
    name = str(dtype).removeprefix("torch.")
    return _ALIASES.get(name, name)


def storage_type(name: str) -> np.dtype[Any]:
    return np.dtype(_STORAGE[name])


class Matrix(NamedTuple):
    """Rows whose elements are adjacent. Address and stride are in bytes."""

    # The array or tensor that keeps the memory alive.
    source: Array
    address: int
    rows: int
    width: int
    stride: int
    dtype: str
    item_bytes: int
    # This process's ordinal of the CUDA card that holds the rows, or None for host memory.
    gpu: int | None

    @property
    def span(self) -> int:
        """The number of bytes from the first element to the end of the last."""
        if self.rows == 0:
            return 0
        return (self.rows - 1) * self.stride + self.width * self.item_bytes

    def on_host(self) -> NDArray[Any]:
        """Return the rows in NumPy, with bfloat16 as its bits."""
        if isinstance(self.source, np.ndarray):
            return self.source.view(_STORAGE[self.dtype])
        import torch

        tensor = self.source.detach().cpu()
        if self.dtype == "bfloat16":
            tensor = tensor.view(torch.int16)
        values: NDArray[Any] = tensor.numpy()
        return values.view(_STORAGE[self.dtype])


def matrix(name: str, array: Array) -> Matrix:
    """View the argument `name`, which has two dimensions. It is copied only if it could not be read as it lies."""
    is_mask = name == "mask"
    if not is_tensor(array) and not isinstance(array, np.ndarray):
        array = np.asarray(array, np.int32 if is_mask else np.float32)
    if dtype_name(array.dtype) == "float64" and not is_mask:
        array = array.float() if is_tensor(array) else array.astype(np.float32)

    dtype = dtype_name(array.dtype)
    allowed = ("int32",) if is_mask else ("float32", "float16", "bfloat16")
    if array.ndim != 2 or dtype not in allowed:
        expected = "int32" if is_mask else "floats"
        raise ValueError(f"{name} is {dtype} of shape {tuple(array.shape)}, expected two dimensions of {expected}")
    return _view_tensor(array, dtype) if is_tensor(array) else _view_ndarray(array, dtype)


def _view_ndarray(array: NDArray[Any], dtype: str) -> Matrix:
    rows, width = array.shape
    row_bytes = width * array.itemsize
    row_stride, element_stride = array.strides
    if element_stride != array.itemsize or row_stride < row_bytes or not array.flags.aligned:
        array = np.array(array, order="C")
        row_stride = row_bytes
    return Matrix(array, array.ctypes.data, rows, width, row_stride, dtype, array.itemsize, None)


def _view_tensor(tensor: Any, dtype: str) -> Matrix:
    if not tensor.is_cuda and not tensor.is_cpu:
        tensor = tensor.cpu()
    rows, width = tensor.shape
    row_stride, element_stride = tensor.stride()  # torch counts these in elements.
    if element_stride != 1 or row_stride < width:
        tensor = tensor.contiguous()
        row_stride = width
    item_bytes = tensor.element_size()
    gpu = tensor.get_device() if tensor.is_cuda else None
    return Matrix(tensor, tensor.data_ptr(), rows, width, row_stride * item_bytes, dtype, item_bytes, gpu)


def as_float32(matrix: Matrix) -> NDArray[np.float32]:
    """Return rows of floats in NumPy, widened."""
    values = matrix.on_host()
    if matrix.dtype == "bfloat16":
        return (values.astype(np.uint32) << 16).view(np.float32)  # A bfloat16 is the upper half of a float32.
    return values.astype(np.float32, copy=False)


def integers(name: str, values: Array) -> NDArray[np.int64]:
    """Return the argument `name` as contiguous integers on the host."""
    array = np.asarray(values.cpu() if is_tensor(values) else values)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} holds {array.dtype}, expected integers")
    return np.ascontiguousarray(array, np.int64)
