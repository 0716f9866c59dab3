"""Draft trees as other engines spell them."""

import numpy as np
from numpy.typing import NDArray

from ._matrix import Array, integers

_NO_NODE = -1


def parents_from_sglang(retrive_next_token: Array, retrive_next_sibling: Array) -> NDArray[np.int64]:
    """Convert SGLang's first-child and next-sibling arrays, of shape (requests, nodes), to `draft_parents`.

    SGLang's node 0 is the root, the token that was accepted last. So the drafts are `candidates[:, 1:]`,
    the logits keep all their rows, and entry i of a verdict's path is SGLang's node i + 1.

    Siblings may be linked in any order. The stage tries them in the order of their indices.
    """
    first_children = integers("retrive_next_token", retrive_next_token)
    next_siblings = integers("retrive_next_sibling", retrive_next_sibling)
    shape = first_children.shape
    if len(shape) != 2 or shape != next_siblings.shape or shape[1] == 0:
        raise ValueError(f"the arrays have the shapes {shape} and {next_siblings.shape}, expected (requests, nodes)")
    requests, nodes = shape
    parents = np.empty((requests, nodes - 1), np.int64)
    for request in range(requests):
        parents[request] = _parents(request, first_children[request].tolist(), next_siblings[request].tolist())
    return parents


def _parents(request: int, first_child: list[int], next_sibling: list[int]) -> list[int]:
    nodes = len(first_child)
    parent_of: dict[int, int] = {}
    for parent in range(nodes):
        child = first_child[parent]
        while child != _NO_NODE:
            if not parent < child < nodes or child in parent_of:
                raise ValueError(
                    f"request {request}: node {parent} has the child {child}, expected a later, unused node"
                )
            parent_of[child] = parent
            child = next_sibling[child]
    orphans = [node for node in range(1, nodes) if node not in parent_of]
    if orphans:
        raise ValueError(f"request {request}: node {orphans[0]} has no parent, expected every node in the tree")
    # The root is not a draft, so draft i is node i + 1, and the root is -1.
    return [parent_of[node] - 1 for node in range(1, nodes)]
