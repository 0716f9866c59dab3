"""One sequence of the batch, as it grows."""

from itertools import compress

from ._grammar import Matcher
from ._lookup import Lookup


class Request:
    """The slot is the sequence's row in the batch that was given, and its slot in the Sampler."""

    def __init__(self, slot: int, padded_prompt: list[int], is_visible: list[bool]) -> None:
        self.slot = slot
        # transformers' logits processors see the padding, and the models do not.
        self.padded_prompt = padded_prompt
        self.left_padding = is_visible.index(True)
        self.text = list(compress(padded_prompt, is_visible))
        self.output: list[int] = []
        self.is_finished = False
        self.matcher: Matcher | None = None
        self.lookup: Lookup | None = None

    def extend(self, tokens: list[int]) -> None:
        self.text += tokens
        self.output += tokens
        if self.matcher is not None:
            self.matcher.accept(tokens)
