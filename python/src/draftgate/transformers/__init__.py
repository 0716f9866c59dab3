"""Speculative decoding for Hugging Face transformers. docs/transformers.md is the guide."""

from ._generate import generate

__all__ = ["generate"]
