"""Picks the cheapest way for each matrix to reach the stage."""

from contextlib import suppress

import numpy as np

from ._columns import Columns, inline, reference
from ._flight import LOST
from ._gpu_regions import GpuRegions, Place
from ._link import Link
from ._matrix import Matrix, storage_type
from ._shared import Block, SharedBlock
from ._step import Rows

# Below this, sending the bytes costs less than copying them to shared memory and describing where.
_INLINE_BYTES = 16 << 10


class Transport:
    """A link, and the regions of memory that are registered on it. `blocks` are those that the user's arrays lie in."""

    def __init__(self, link: Link, blocks: list[Block]) -> None:
        self.link = link
        self._blocks = blocks
        self._host_regions: dict[Block, str] = {}
        self._gpu_regions = GpuRegions(link)
        # For each column, the shared memory that its rows are copied to if they lie in none.
        self._staging: dict[str, SharedBlock] = {}

    def columns(self, rows: dict[str, Rows]) -> Columns:
        """Return a column for each matrix of a step. The rows that they refer to are written by the time it returns."""
        self._release_freed()
        columns = {}
        for name, given in rows.items():
            matrix = given.matrix
            place = self._place(name, matrix)
            if place is None:
                columns[name] = inline(matrix.on_host(), given)
            else:
                columns[name + "_ref"] = reference(
                    place.region, place.offset, matrix.width, place.stride, matrix.dtype, given.starts, given.counts
                )
        self._gpu_regions.end_step()
        return columns

    def _place(self, name: str, matrix: Matrix) -> Place | None:
        """Return where the stage finds the rows, after copying them there if need be, or None to send them inline."""
        span = matrix.span
        if not self.link.stage.takes_regions or span == 0:
            return None
        if matrix.gpu is None:
            for block in self._blocks:
                if block.holds(matrix.address, span):
                    return Place(self._host_region(block), matrix.address - block.address, matrix.stride)
        elif self.link.stage.has_gpu:
            place = self._gpu_regions.place(name, matrix, matrix.gpu)
            if place is not None:
                return place
        if span <= _INLINE_BYTES:
            return None
        return self._copy_to_staging(name, matrix)

    def _copy_to_staging(self, name: str, matrix: Matrix) -> Place:
        stride = matrix.width * matrix.item_bytes
        size = matrix.rows * stride
        if name not in self._staging or self._staging[name].block.size < size:
            self._staging[name] = SharedBlock(size + size // 2)  # With room to spare, a growing batch seldom moves.
        staging = self._staging[name]
        room = staging.bytes[:size].view(storage_type(matrix.dtype)).reshape(matrix.rows, matrix.width)
        np.copyto(room, matrix.on_host())
        return Place(self._host_region(staging.block), 0, stride)

    def _host_region(self, block: Block) -> str:
        if block not in self._host_regions:
            self._release_freed()
            self._host_regions[block] = self.link.action("register_region", fd=block.fd)["region"]
        return self._host_regions[block]

    def _release_freed(self) -> None:
        self._blocks[:] = [block for block in self._blocks if block.is_alive]
        freed = [block for block in self._host_regions if not block.is_alive]
        for block in freed:
            self.link.action("release_region", region=self._host_regions.pop(block))

    def close(self) -> None:
        """Host regions end with the link. Those on a GPU must be unmapped before their memory is let go."""
        with suppress(*LOST):
            self._gpu_regions.release_all()
        self.link.close()
