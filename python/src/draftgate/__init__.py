"""Verify draft tokens from an engine's decode loop: in its own process, or with a draftgate stage."""

import importlib
from typing import TYPE_CHECKING, Any

# Each name is imported at first use. An engine loads its plug-ins in every one of its
# processes, and pyarrow, which Sampler does not need, is slow to import and starts a thread.
_MODULES = {
    "Client": "_client",
    "Generator": "_start",
    "Recorder": "_recorder",
    "RoundError": "_verdicts",
    "Sampler": "_sampler",
    "Settings": "_settings",
    "Step": "_results",
    "Verdicts": "_verdicts",
    "apply_bitmask": "_bitmask",
    "connect": "_client",
    "parents_from_sglang": "_trees",
    "start": "_client",
}

if TYPE_CHECKING:
    from ._bitmask import apply_bitmask
    from ._client import Client, connect, start
    from ._recorder import Recorder
    from ._results import Step
    from ._sampler import Sampler
    from ._settings import Settings
    from ._start import Generator
    from ._trees import parents_from_sglang
    from ._verdicts import RoundError, Verdicts
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})


__all__ = [
    "Client",
    "Generator",
    "Recorder",
    "RoundError",
    "Sampler",
    "Settings",
    "Step",
    "Verdicts",
    "apply_bitmask",
    "connect",
    "parents_from_sglang",
    "start",
]
