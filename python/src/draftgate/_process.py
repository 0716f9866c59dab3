"""A stage as a child process."""

import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence

from . import _bundled

_BINARY_VARIABLE = "DRAFTGATE_BINARY"
# The driver may have to compile the kernels first.
_START_SECONDS = 120
# Twice the default of serve.drain.
_STOP_SECONDS = 60


def _find_program(binary: str | os.PathLike[str] | None) -> str:
    name = os.fspath(binary or os.environ.get(_BINARY_VARIABLE) or _bundled.program() or "pipeline")
    path = shutil.which(name)
    if path is None:
        raise FileNotFoundError(
            f"no program {name!r}: run `go install github.com/draftgate/draftgate/cmd/pipeline@latest`, "
            f"and put it on the PATH, or name it with binary= or {_BINARY_VARIABLE}.{_bundled.why_missing()}"
        )
    return path


def stage_environment(flags: Sequence[str], inherited: Mapping[str, str]) -> dict[str, str]:
    """Left to choose, a stage opens every CUDA card that it sees, and takes memory on each. So it is shown only one."""
    environment = {"DRAFTGATE_LOG_LEVEL": "warn", **inherited}
    if "DRAFTGATE_DEVICE" in inherited or any(flag.startswith(("--device", "--config")) for flag in flags):
        return environment
    card = _current_card()
    visible = inherited.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        environment["CUDA_VISIBLE_DEVICES"] = str(card)
    elif card < len(visible.split(",")):
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[card]
    return environment


def _current_card() -> int:
    """Return the card that torch puts tensors on, without importing torch or making it initialise CUDA."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return 0
    return int(torch.cuda.current_device())


class LocalStage:
    """`pipeline serve` on a private socket. It ends when this process does, however that happens."""

    def __init__(self, binary: str | os.PathLike[str] | None, flags: Sequence[str]) -> None:
        program = _find_program(binary)
        folder = tempfile.mkdtemp(prefix="draftgate-")
        self._remove_folder = weakref.finalize(self, _remove_folder, folder, os.getpid())
        self.address = "unix:" + os.path.join(folder, "socket")
        self._command = [program, "serve", "--listen", self.address, "--json", "--exit-with-stdin", *flags]
        self._environment = stage_environment(flags, os.environ)
        self.process = self._launch()

    def _launch(self) -> "subprocess.Popen[bytes]":
        # In a session of its own, it outlasts a Ctrl-C that the engine survives.
        process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._environment, start_new_session=True
        )
        _children.add(process)
        try:
            _await_listening(process)
        except BaseException:
            process.kill()
            _reap(process)
            raise
        return process

    def revive(self) -> None:
        """Start the stage again if it has died."""
        if self.process.poll() is not None:
            _reap(self.process)
            self.process = self._launch()

    def close(self) -> None:
        was_running = self.process.poll() is None
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)  # A stopped process would never see the first signal.
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise RuntimeError(f"pipeline serve did not end within {_STOP_SECONDS} s, and was killed") from None
        finally:
            _reap(self.process)
            self._remove_folder()
        status = self.process.returncode
        if was_running and status > 0:
            raise RuntimeError(f"pipeline serve ended with status {status}, as standard error explains")


def _await_listening(process: "subprocess.Popen[bytes]") -> None:
    """The stage prints one line once it serves."""
    assert process.stdout is not None
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        if not selector.select(_START_SECONDS):
            raise RuntimeError(f"pipeline serve was not ready within {_START_SECONDS} s")
    if not process.stdout.readline():
        raise RuntimeError(f"pipeline serve ended with status {process.wait()}; standard error has the reason")


def _close_pipes(process: "subprocess.Popen[bytes]") -> None:
    for pipe in (process.stdin, process.stdout):
        if pipe is not None:
            pipe.close()


def _reap(process: "subprocess.Popen[bytes]") -> None:
    _close_pipes(process)
    process.wait()


def _remove_folder(folder: str, owner: int) -> None:
    """A forked child runs its parent's finalizers too, when it exits."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


_children: "weakref.WeakSet[subprocess.Popen[bytes]]" = weakref.WeakSet()


def _close_inherited_pipes() -> None:
    """A stage ends when its standard input closes, which a fork's copy of that pipe would prevent."""
    for process in list(_children):
        _close_pipes(process)


os.register_at_fork(after_in_child=_close_inherited_pipes)
