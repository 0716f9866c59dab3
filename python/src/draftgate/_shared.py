"""Host memory that a stage on this machine can map."""

import fcntl
import mmap
import os
import weakref

import numpy as np


class SharedBlock:
    """A sealed memfd. It lives as long as any array that views `bytes`."""

    def __init__(self, size: int) -> None:
        self.fd = os.memfd_create("draftgate", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        try:
            self.size = max(size, 1)
            os.ftruncate(self.fd, self.size)
            fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            memory = mmap.mmap(self.fd, self.size)
        except BaseException:
            os.close(self.fd)
            raise
        self.lifetime = weakref.finalize(memory, os.close, self.fd)
        self.bytes = np.frombuffer(memory, np.uint8)
        self.address: int = self.bytes.ctypes.data
