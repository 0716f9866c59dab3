"""Verify draft tokens from an engine's decode loop: in its own process, or with a draftgate stage."""

from ._bitmask import apply_bitmask
from ._client import Client, connect, start
from ._recorder import Recorder
from ._results import Step
from ._sampler import Sampler
from ._settings import Settings
from ._start import Generator
from ._trees import parents_from_sglang
from ._verdicts import RoundError, Verdicts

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
