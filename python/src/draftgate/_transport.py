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


class Block(NamedTuple):
    """Where a shared block lies, without keeping it alive."""

    address: int
    size: int
    fd: int
    lifetime: "finalize[Any, Any]"


def describe(block: SharedBlock) -> Block:
    return Block(block.address, block.size, block.fd, block.lifetime)


class Transport:
    """The regions of one link. `blocks` are those that the user's arrays lie in."""

    def __init__(self, link: Link, blocks: list[Block]) -> None:
        self._link, self._blocks = link, blocks
        stage = link.describe()
        self._local: bool = stage["regions"]
        self._has_gpu = any(device["name"].startswith("cuda") for device in stage["devices"])
        self._host_regions: dict[Block, str] = {}
        # None marks an allocation that cannot be shared. The least recently used comes first.
        self._gpu_regions: dict[_cuda.Allocation, str | None] = {}
        self._locator = _cuda.Locator()
        self._staging: dict[str, SharedBlock] = {}
        # What the latest step was read from in place, or None if any of its rows were copied.
        self._in_place: list[Block | _cuda.Allocation] | None = None
        self._gpus: set[int] = set()

    def columns(self, rows: dict[str, Rows]) -> tuple[dict[str, pa.Array], tuple[str, ...]]:
        """Return a column for each matrix, and the types of those that are inline."""
        self._release_freed()
        columns, kinds, self._gpus, self._in_place = {}, [], set(), []
        for name, (matrix, counts) in rows.items():
            if (place := self._place(name, matrix)) is None:
                columns[name] = inline(matrix.on_host(), counts)
                kinds.append(matrix.dtype)
                continue
            region, offset, stride = place
            columns[name + "_ref"] = reference(region, offset, matrix.width, stride, matrix.dtype, counts)
            if matrix.on_gpu:
                self._gpus.add(matrix.source.get_device())
        if len(self._in_place) < len(rows) or any(given.matrix.is_copy for given in rows.values()):
            self._in_place = None
        self.await_rows()
        return columns, tuple(kinds)

    def await_rows(self) -> None:
        """The rows must be written before the stage hears of them."""
        for gpu in self._gpus:
            import torch

            torch.cuda.current_stream(gpu).synchronize()

    def still_in_place(self) -> bool:
        """Return whether the latest step's references would do again, for rows at the same addresses."""
        return self._in_place is not None and all(
            memory.lifetime.alive if isinstance(memory, Block) else self._locator.allocation(memory.start) == memory
            for memory in self._in_place
        )

    def _place(self, name: str, matrix: Matrix) -> tuple[str, int, int] | None:
        """Return the region, offset and stride of the rows, or None to send them inline."""
        assert self._in_place is not None
        if not self._local or matrix.span == 0:
            return None
        if matrix.on_gpu and self._has_gpu:
            allocation = self._locator.allocation(matrix.address)
            if (region := self._gpu_region(allocation, matrix)) is not None:
                self._in_place.append(allocation)
                return region, matrix.address - allocation.start, matrix.stride
        elif not matrix.on_gpu:
            for block in self._blocks:
                if 0 <= matrix.address - block.address <= block.size - matrix.span:
                    self._in_place.append(block)
                    return self._host_region(block), matrix.address - block.address, matrix.stride
        return self._stage(name, matrix) if matrix.span > _INLINE_BYTES else None

    def _stage(self, name: str, matrix: Matrix) -> tuple[str, int, int]:
        stride = matrix.width * matrix.item_bytes
        size, block = matrix.rows * stride, self._staging.get(name)
        if block is None or block.size < size:
            block = self._staging[name] = SharedBlock(size + size // 2)
        room = block.bytes[:size].view(storage_type(matrix.dtype)).reshape(matrix.rows, matrix.width)
        np.copyto(room, matrix.on_host())
        return self._host_region(describe(block)), 0, stride

    def _host_region(self, block: Block) -> str:
        if (region := self._host_regions.get(block)) is None:
            region = self._host_regions[block] = self._link.action("register_region", fd=block.fd)["region"]
        return region

    def _release_freed(self) -> None:
        self._blocks[:] = [block for block in self._blocks if block.lifetime.alive]
        for block in [block for block in self._host_regions if not block.lifetime.alive]:
            self._link.action("release_region", region=self._host_regions.pop(block))

    def _gpu_region(self, allocation: _cuda.Allocation, matrix: Matrix) -> str | None:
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
            device = f"cuda:{matrix.source.get_device()}"
            region = self._link.action("register_region", cuda_handle=handle, device=device)["region"]
        except (OSError, pa.ArrowInvalid) as error:
            warnings.warn(f"a tensor cannot be shared, so its rows go through host memory: {error}", stacklevel=1)
        self._gpu_regions[allocation] = region
        return region
