"""The parts of vLLM 0.35's layout that differ from a step's: draft rows by slot, and places that were never drafted."""

import numpy as np

from ._matrix import Array, integers, is_tensor
from ._step import PADDING, Step, indices_of, starts_of


def rows_by_draft(name: str, by_slot: Array | None, slots: Array, counts: tuple[int, ...]) -> Array | None:
    """Gather a row for each draft from an array of shape (slots, drafts, vocabulary)."""
    if by_slot is None:
        return None
    if not is_tensor(by_slot) and not isinstance(by_slot, np.ndarray):
        by_slot = np.asarray(by_slot, np.float32)
    longest = max(counts, default=0)
    if by_slot.ndim != 3 or by_slot.shape[1] < longest:
        raise ValueError(f"{name} has the shape {tuple(by_slot.shape)}, expected (slots, {longest} or more, tokens)")
    chosen = integers("slots", slots)
    if chosen.shape != (len(counts),) or np.any((chosen < 0) | (chosen >= len(by_slot))):
        raise ValueError(f"slots is {chosen.tolist()}, expected one of the {len(by_slot)} in {name} for each request")
    slot_of_each_draft = np.repeat(chosen, counts)
    position_of_each_draft = indices_of([0] * len(counts), counts)
    return by_slot[slot_of_each_draft, position_of_each_draft]


def without_undrafted(step: Step) -> Step:
    """Cut each chain at its first -1. From there on a slot's rows are left over from earlier steps."""
    if step.parents is not None:
        raise ValueError("slots and draft_parents are both given, expected chains when rows come by slot")
    starts = starts_of(step.draft_counts)
    kept = []
    for start, count in zip(starts, step.draft_counts, strict=True):
        chain = step.drafts[start : start + count].tolist()
        kept.append(chain.index(PADDING) if PADDING in chain else count)
    dropped = np.subtract(step.draft_counts, kept)
    rows = {}
    for name, given in step.rows.items():
        counts = np.maximum(np.subtract(given.counts, dropped), 0)
        rows[name] = given._replace(counts=tuple(counts.tolist()))
    return step._replace(draft_counts=tuple(kept), drafts=step.drafts[indices_of(starts, kept)], rows=rows)
