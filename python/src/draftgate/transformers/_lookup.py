"""Prompt lookup: what followed the text's last tokens before is likely to follow them again."""

from collections import defaultdict, deque

# Only a token's latest places are tried, so that a long text costs no more than a short one.
_PLACES = 64


class Lookup:
    """An index of one growing text."""

    def __init__(self, max_drafts: int, max_ngram: int) -> None:
        self._max_drafts = max_drafts
        self._max_ngram = max_ngram
        self._places: dict[int, deque[int]] = defaultdict(lambda: deque(maxlen=_PLACES))
        self._indexed = 0

    def find(self, text: list[int]) -> tuple[list[int], int]:
        """Return what followed the latest of the longest matches of the text's end, and that match's length."""
        last = len(text) - 1
        for place in range(self._indexed, last):
            self._places[text[place]].append(place)
        self._indexed = last

        best_place = 0
        best_length = 0
        for place in reversed(self._places[text[last]]):
            length = 1
            while length < min(self._max_ngram, place + 1) and text[place - length] == text[last - length]:
                length += 1
            if length > best_length:
                best_place = place
                best_length = length
            if length == self._max_ngram:
                break
        if not best_length:
            return [], 0
        # A match near the end is followed by few tokens. The text is then repeating itself, and they come again.
        following = text[best_place + 1 : best_place + 1 + self._max_drafts]
        return [following[index % len(following)] for index in range(self._max_drafts)], best_length
