"""Verify draft tokens with a draftgate stage, from an engine's decode loop."""

from ._client import Client, connect, start
from ._recorder import Recorder
from ._settings import Settings
from ._trees import parents_from_sglang
from ._verdicts import RoundError, Verdicts

__all__ = ["Client", "Recorder", "RoundError", "Settings", "Verdicts", "connect", "parents_from_sglang", "start"]
