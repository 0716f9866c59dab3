"""A stage as a child process."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

_BINARY_VARIABLE = "DRAFTGATE_BINARY"


class LocalStage:
    """`pipeline serve` on a private socket. It ends when this process does, however that happens."""

    def __init__(self, binary: str | os.PathLike[str] | None, flags: Sequence[str]) -> None:
        wanted = os.fspath(binary or os.environ.get(_BINARY_VARIABLE) or "pipeline")
        if (found := shutil.which(wanted)) is None:
            raise FileNotFoundError(
                f"no program {wanted!r}: run `go install github.com/draftgate/draftgate/cmd/pipeline@latest`, "
                f"and put it on the PATH, or name it with binary= or {_BINARY_VARIABLE}"
            )
        self._folder = tempfile.TemporaryDirectory(prefix="draftgate-")
        self.address = f"unix:{Path(self._folder.name) / 'socket'}"
        self._command = [found, "serve", "--listen", self.address, "--json", "--exit-with-stdin", *flags]
        self.process = self._launch()

    def _launch(self) -> "subprocess.Popen[bytes]":
        environment = {"DRAFTGATE_LOG_LEVEL": "warn", **os.environ}
        pipe = subprocess.PIPE
        # In a session of its own, it outlasts a Ctrl-C that the engine survives.
        process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)
        assert process.stdout is not None
        if not process.stdout.readline():
            process.communicate()
            raise RuntimeError(f"pipeline serve ended with status {process.returncode}; standard error has the reason")
        return process

    def revive(self) -> None:
        if self.process.poll() is not None:
            self.process.communicate()
            self.process = self._launch()

    def close(self) -> None:
        asked = self.process.poll() is None
        self.process.terminate()
        self.process.communicate()
        self._folder.cleanup()
        if asked and self.process.returncode > 0:
            raise RuntimeError(
                f"pipeline serve ended with status {self.process.returncode}, as standard error explains"
            )
