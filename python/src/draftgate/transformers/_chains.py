"""The drafts of one round, with the grammar's mask for each row that they lead to."""

import torch

from ._guesses import Draft
from ._request import Request


class Chains:
    """Each request has a chain of up to `length` drafts, and `length` + 1 rows. It ends early at a stop token."""

    def __init__(self, requests: list[Request], length: int, stop_tokens: frozenset[int]) -> None:
        self.requests = requests
        self.length = length
        self.drafts: list[list[Draft]] = [[] for _ in requests]
        self.is_open = [True] * len(requests)
        # This has the rows that the drafts were sampled from, if the rule reads them.
        self.q: torch.Tensor | None = None
        self.masks: torch.Tensor | None = None
        self._stop_tokens = stop_tokens
        if requests[0].matcher is not None:
            # A row that no chain reaches is never read. It allows every token.
            shape = (len(requests) * (length + 1), requests[0].matcher.mask_words)
            self.masks = torch.full(shape, -1, dtype=torch.int32, device="cpu")
            for index in range(len(requests)):
                self._fill_mask(index)

    def add(self, index: int, draft: Draft) -> None:
        """Add a draft as it is. Leaving out a sampled one because of its value would bend the law."""
        self.drafts[index].append(draft)
        matcher = self.requests[index].matcher
        is_allowed = matcher is None or matcher.accept_draft(draft.token)
        self.is_open[index] = is_allowed and draft.token not in self._stop_tokens
        if self.is_open[index]:
            self._fill_mask(index)

    def _fill_mask(self, index: int) -> None:
        matcher = self.requests[index].matcher
        if matcher is not None and self.masks is not None:
            matcher.fill_mask(self.masks, index * (self.length + 1) + len(self.drafts[index]))

    def rewind_grammars(self) -> None:
        for request in self.requests:
            if request.matcher is not None:
                request.matcher.drop_drafts()

    def tokens(self, index: int) -> list[int]:
        return [draft.token for draft in self.drafts[index]]

    def padded(self, length: int, padding: int) -> list[list[int]]:
        return [self.tokens(index) + [padding] * (length - len(chain)) for index, chain in enumerate(self.drafts)]
