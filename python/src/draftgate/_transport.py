"""Picks the cheapest way for each matrix to reach the stage."""

import base64
import warnings
from typing import Any, NamedTuple
from weakref import finalize

import numpy as np
import pyarrow as pa

from . import _cuda
from ._link import Link
from ._matrix import Matrix, storage_type
from ._shared import SharedBlock
from ._step import Rows, inline, reference

# Below this, sending the bytes costs less than copying them to shared memory and describing where.
_INLINE_BYTES = 16 << 10
_MOST_ALLOCATIONS = 64

# A region, and an offset and a stride in bytes.
Place = tuple[str, int, int]


class Block(NamedTuple):
    """Where a shared block lies, without keeping it alive."""

    address: int
    size: int
    fd: int
    lifetime: "finalize[Any, Any]"


def describe(block: SharedBlock) -> Block:
    return Block(block.address, block.size, block.fd, block.lifetime)


def await_gpu(gpu: int) -> None:
    """The rows must be written before the stage hears of them."""
    import torch

    torch.cuda.current_stream(gpu).synchronize()


class Transport:
    """The regions of one link. `blocks` are those that the user's arrays lie in."""

    def __init__(self, link: Link, blocks: list[Block]) -> None:
        self._link, self._blocks = link, blocks
        self._local: bool = link.describe()["regions"]
        self._host_regions: dict[Block, str] = {}
        # None marks an allocation that cannot be shared. The least recently used comes first.
        self._gpu_regions: dict[_cuda.Allocation, str | None] = {}
        self._locator = _cuda.Locator()
        self._staging: dict[str, SharedBlock] = {}

    def columns(self, rows: dict[str, Rows]) -> tuple[dict[str, pa.Array], tuple[str, ...]]:
        """Return a column for each matrix, and the types of those that are inline."""
        self._release_freed()
        columns, kinds = {}, []
        for name, (matrix, counts) in rows.items():
            if (place := self.place(name, matrix)) is None:
                columns[name] = inline(matrix.on_host(), counts)
                kinds.append(matrix.dtype)
                continue
            region, offset, stride = place
            columns[name + "_ref"] = reference(region, offset, matrix.width, stride, matrix.dtype, counts)
        for gpu in {given.matrix.gpu for given in rows.values() if given.matrix.gpu is not None}:
            await_gpu(gpu)
        return columns, tuple(kinds)

    def place(self, name: str, matrix: Matrix) -> Place | None:
        """Return where the stage finds the rows, after copying them there if need be, or None to send them inline."""
        span = matrix.span
        if not self._local or span == 0:
            return None
        if (found := self.in_place(matrix.address, span, matrix.gpu)) is not None:
            return *found, matrix.stride
        return self._stage(name, matrix) if span > _INLINE_BYTES else None

    def in_place(self, address: int, span: int, gpu: int | None) -> tuple[str, int] | None:
        """Return a region and an offset, if the stage can read these bytes where they lie."""
        if gpu is None:
            for block in self._blocks:
                if 0 <= address - block.address <= block.size - span and block.lifetime.alive:
                    return self._host_region(block), address - block.address
        elif self._link.has_gpu:
            allocation = self._locator.allocation(address)
            if (region := self._gpu_region(allocation, gpu)) is not None:
                return region, address - allocation.start
        return None

    def _stage(self, name: str, matrix: Matrix) -> Place:
        stride = matrix.width * matrix.item_bytes
        size, block = matrix.rows * stride, self._staging.get(name)
        if block is None or block.size < size:
            block = self._staging[name] = SharedBlock(size + size // 2)
        room = block.bytes[:size].view(storage_type(matrix.dtype)).reshape(matrix.rows, matrix.width)
        np.copyto(room, matrix.on_host())
        return self._host_region(describe(block)), 0, stride

    def _host_region(self, block: Block) -> str:
        if (region := self._host_regions.get(block)) is None:
            self._release_freed()
            region = self._host_regions[block] = self._link.action("register_region", fd=block.fd)["region"]
        return region

    def _release_freed(self) -> None:
        self._blocks[:] = [block for block in self._blocks if block.lifetime.alive]
        for block in [block for block in self._host_regions if not block.lifetime.alive]:
            self._link.action("release_region", region=self._host_regions.pop(block))

    def _gpu_region(self, allocation: _cuda.Allocation, gpu: int) -> str | None:
        if allocation in self._gpu_regions:
            region = self._gpu_regions[allocation] = self._gpu_regions.pop(allocation)
            return region
        # The stage's mapping would keep memory from the card that torch has given back.
        for old in list(self._gpu_regions):
            crowded = len(self._gpu_regions) >= _MOST_ALLOCATIONS
            if (crowded or self._locator.allocation(old.start) != old) and (name := self._gpu_regions.pop(old)):
                self._link.action("release_region", region=name)
        region = None
        try:
            handle = base64.b64encode(_cuda.export(allocation)).decode()
            region = self._link.action("register_region", cuda_handle=handle, device=f"cuda:{gpu}")["region"]
        except (OSError, pa.ArrowInvalid) as error:
            warnings.warn(f"a tensor cannot be shared, so its rows go through host memory: {error}", stacklevel=1)
        self._gpu_regions[allocation] = region
        return region
