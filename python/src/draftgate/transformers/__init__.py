"""Speculative decoding for Hugging Face transformers. docs/transformers.md is the guide."""

from . import _version  # noqa: F401
from ._generate import generate
from ._record import record

__all__ = ["generate", "record"]
