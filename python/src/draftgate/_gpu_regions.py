"""Shares CUDA tensors with a stage on this machine.

The stage maps a whole allocation of the driver's, and it is undefined what happens if torch frees one that is mapped.
So each mapping holds a tensor's storage, which keeps torch from freeing the allocation, until it is unmapped.

Holding a tensor that the engine makes anew for each step would force torch to find other memory each time. So only a
storage that comes back in a later step is mapped. Any other is copied, on the card, to a buffer that stays mapped.
"""

import base64
import warnings
import weakref
from typing import Any, NamedTuple

import pyarrow as pa

from . import _cuda
from ._link import Link
from ._matrix import Matrix, matrix

# A mapping that this many steps have not used is released, and its memory goes back to torch.
_IDLE_STEPS = 16


class Place(NamedTuple):
    """Where a matrix lies in a region. Offset and stride are in bytes."""

    region: str
    offset: int
    stride: int


class _Mapping(NamedTuple):
    # None if the allocation cannot be shared.
    region: str | None
    storage: Any
    last_step: int


class GpuRegions:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._step = 0
        self._cards_in_step: set[int] = set()
        self._mappings: dict[_cuda.Allocation, _Mapping] = {}
        # The step in which each storage that is still alive was first seen.
        self._first_steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        # A tensor of bytes for each column and card.
        self._staging: dict[tuple[str, int], Any] = {}

    def place(self, name: str, rows: Matrix, card: int) -> Place | None:
        """Return where the stage finds the rows, or None if they must go through host memory."""
        self._cards_in_step.add(card)
        first_step = self._first_steps.setdefault(rows.source.untyped_storage(), self._step)
        if first_step == self._step:
            rows = self._copy_to_staging(name, rows, card)

        allocation = _cuda.allocation_at(rows.address, card)
        known = self._mappings.get(allocation)
        region = self._register(allocation, card) if known is None else known.region
        storage = None if region is None else rows.source.untyped_storage()
        self._mappings[allocation] = _Mapping(region, storage, self._step)
        if region is None:
            return None
        return Place(region, rows.address - allocation.start, rows.stride)

    def end_step(self) -> None:
        """Wait until the step's rows are written, since the stage knows nothing of this process's streams."""
        for card in self._cards_in_step:
            _cuda.synchronize(card)
        self._cards_in_step.clear()
        self._step += 1
        for allocation, mapping in list(self._mappings.items()):
            if self._step - mapping.last_step > _IDLE_STEPS:
                self._release(allocation)

    def release_all(self) -> None:
        for allocation in list(self._mappings):
            self._release(allocation)

    def _copy_to_staging(self, name: str, rows: Matrix, card: int) -> Matrix:
        import torch

        size = rows.rows * rows.width * rows.item_bytes
        key = (name, card)
        # A buffer that was made under inference mode could not be written outside it.
        with torch.inference_mode():
            if key not in self._staging or len(self._staging[key]) < size:
                self._staging[key] = torch.empty(size + size // 2, dtype=torch.uint8, device=rows.source.device)
            room = self._staging[key][:size].view(rows.source.dtype).view(rows.rows, rows.width)
            room.copy_(rows.source)
        return matrix(name, room)

    def _register(self, allocation: _cuda.Allocation, card: int) -> str | None:
        try:
            arguments = {"cuda_handle": base64.b64encode(_cuda.export(allocation, card)).decode()}
            if self._link.stage.protocol >= 2:
                arguments["uuid"] = _cuda.card_uuid(card)  # The stage may number the cards differently.
            else:
                arguments["device"] = f"cuda:{card}"
            return str(self._link.action("register_region", **arguments)["region"])
        except (OSError, pa.ArrowInvalid) as error:
            warnings.warn(f"a tensor cannot be shared, so its rows go through host memory: {error}", stacklevel=1)
            return None

    def _release(self, allocation: _cuda.Allocation) -> None:
        region = self._mappings[allocation].region
        if region is not None:
            arguments = {"wait": True} if self._link.stage.protocol >= 2 else {}
            self._link.action("release_region", region=region, **arguments)
        del self._mappings[allocation]
