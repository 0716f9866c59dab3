"""The last call's Sampler is kept for the next, since opening one on a GPU loads kernels and allocates memory."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from .._sampler import Sampler


class _Idle(NamedTuple):
    sampler: Sampler
    slots: int
    setup: tuple[Any, ...]


# A call takes the sampler out, so no two threads share it. One that is dropped closes itself.
_idle: deque[_Idle] = deque(maxlen=1)


@contextmanager
def borrow_sampler(slots: int, vocab_size: int, device: torch.device) -> Iterator[Sampler]:
    threads = torch.get_num_threads()
    setup = (vocab_size, device, threads)
    try:
        held = _idle.pop()
    except IndexError:
        held = None
    if held is None or held.setup != setup or held.slots < slots:
        held = _Idle(Sampler(slots, vocab_size, device, threads=threads), slots, setup)
    yield held.sampler
    _idle.append(held)
