"""Host memory that a stage on this machine can map."""

import fcntl
import mmap
import os
import weakref
from typing import Any, NamedTuple

import numpy as np


class Block(NamedTuple):
    """Where shared memory lies. It does not keep that memory alive."""

    address: int
    size: int
    fd: int
    lifetime: "weakref.finalize[Any, Any]"

    @property
    def is_alive(self) -> bool:
        return self.lifetime.alive

    def holds(self, address: int, size: int) -> bool:
        return self.is_alive and self.address <= address and address + size <= self.address + self.size


class SharedBlock:
    """A sealed memfd. It lives as long as any array that views `bytes`."""

    def __init__(self, size: int) -> None:
        size = max(size, 1)  # Nothing empty can be mapped.
        fd = os.memfd_create("draftgate", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        try:
            os.ftruncate(fd, size)
            # The stage accepts only memory that cannot shrink, because reading past the end would kill it.
            fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            memory = mmap.mmap(fd, size)
        except BaseException:
            os.close(fd)
            raise
        lifetime = weakref.finalize(memory, os.close, fd)
        self.bytes = np.frombuffer(memory, np.uint8)
        self.block = Block(self.bytes.ctypes.data, size, fd, lifetime)
