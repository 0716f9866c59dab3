"""Draft trees as other engines spell them."""

import numpy as np
from numpy.typing import NDArray

from ._matrix import Array, integers


def parents_from_sglang(retrive_next_token: Array, retrive_next_sibling: Array) -> NDArray[np.int64]:
    """Convert SGLang's first-child and next-sibling arrays, of shape (requests, nodes), to `draft_parents`.

    SGLang's node 0 is the root, the token that was accepted last. So the drafts are `candidates[:, 1:]`,
    the logits keep all their rows, and entry i of a verdict's path is SGLang's node i + 1.
    """
    children = integers("retrive_next_token", retrive_next_token)
    siblings = integers("retrive_next_sibling", retrive_next_sibling)
    if children.ndim != 2 or children.shape != siblings.shape or children.shape[1] == 0:
        raise ValueError(
            f"the arrays have the shapes {children.shape} and {siblings.shape}, expected (requests, nodes)"
        )
    trees = enumerate(zip(children.tolist(), siblings.tolist(), strict=True))
    parents = [_parents(request, first, following) for request, (first, following) in trees]
    return np.array(parents, np.int64).reshape(len(children), children.shape[1] - 1)


def _parents(request: int, first_child: list[int], next_sibling: list[int]) -> list[int]:
    nodes = len(first_child)
    parents: dict[int, int] = {}
    for parent in range(nodes):
        previous, node = parent, first_child[parent]
        while node != -1:
            # The stage tries siblings in the order of their indices, so any other order would change the rule.
            if not previous < node < nodes or node in parents:
                raise ValueError(f"request {request}: node {previous} links to {node}, expected a later, unused node")
            parents[node], previous, node = parent - 1, node, next_sibling[node]
    if missing := [node for node in range(1, nodes) if node not in parents]:
        raise ValueError(f"request {request}: node {missing[0]} has no parent, expected every node in the tree")
    return [parents[node] for node in range(1, nodes)]
