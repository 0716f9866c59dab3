"""Drafts that cost nothing to make: the text that a grammar forces, and what prompt lookup finds."""

from typing import NamedTuple

from ._request import Request

# A draft's source names the drafts that are about equally likely to stand.
ASSISTANT = "assistant"
FORCED = "forced"
# A draft of prompt lookup continues a match of 1, 2, 3 or more tokens. The longer the match, the likelier it is.
MATCHES = ("match of 1", "match of 2", "match of 3", "longer match")


class Draft(NamedTuple):
    token: int
    source: str


def forced(request: Request) -> list[Draft]:
    if request.matcher is None:
        return []
    return [Draft(token, FORCED) for token in request.matcher.forced_tokens()]


def guess(request: Request) -> list[Draft]:
    """Return the drafts that follow from a request's text alone, as far as its grammar allows them."""
    drafts = forced(request)
    if request.lookup is None:
        return drafts
    tokens, matched = request.lookup.find(request.text)
    if tokens[: len(drafts)] != [draft.token for draft in drafts]:
        return drafts
    if request.matcher is not None:
        tokens = request.matcher.allowed_prefix(tokens)
    for index in range(len(drafts), len(tokens)):
        drafts.append(Draft(tokens[index], MATCHES[min(matched + index, len(MATCHES)) - 1]))
    return drafts
