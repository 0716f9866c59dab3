"""The grammar mask alone, on the caller's own logits."""

import os
import threading
from typing import Any

from . import _library
from ._library import raise_failure
from ._places import FLOATS, MASK_WORDS, Array, open_place


class _Masker:
    """A sampler without slots, which serves all the threads of a process."""

    def __init__(self, device: str) -> None:
        self.library = _library.load()
        self.place = open_place(device)
        self.handle = _library.open_sampler(self.place.name)
        self.turn = threading.Lock()


_maskers: dict[Any, _Masker] = {}
# A fork must not wait for a lock that a thread of its parent held.
os.register_at_fork(after_in_child=_maskers.clear)


def apply_bitmask(logits: Array, mask: Array, rows: Array = None) -> None:
    """Set the logits that a mask of XGrammar's int32 bits forbids to -inf, in place, on the current stream.

    Row i of the mask governs row i of the logits. `rows` lists the rows to mask, if not all, and an entry that is not
    a row of both is skipped. `Sampler.verify` reads masks itself, and does not need this.
    """
    device = getattr(logits, "device", "cpu")
    masker = _maskers.get(device) or _maskers.setdefault(device, _Masker(device))
    place = masker.place
    held: list[Array] = []
    call = _library.BITMASK_CALL.pack(
        *place.written("logits", logits, FLOATS, False),
        *place.matrix("mask", mask, MASK_WORDS, held),
        *place.vector("rows", rows, held),
    )
    with masker.turn:
        status = masker.library.draftgate_apply_bitmask(masker.handle, call, place.stream())
    if status:
        raise_failure(status)
