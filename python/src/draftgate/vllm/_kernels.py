# mypy: disable-error-code="no-untyped-def, untyped-decorator"
# Triton reads a kernel's annotations as its own types, so only its constants have any.
"""The bookkeeping around draftgate's calls, as one Triton kernel each.

In torch it would take a dozen small launches a step, which cost more than drafting and verifying one request.
"""

from vllm.triton_utils import tl, triton

ROW_BLOCK = 8192


@triton.jit
def keep_draft(
    embeddable,
    kept_drafts,
    kept_rows,
    drafts,
    logits,
    logits_stride,
    slots,
    temperatures,
    draft_step,
    most_drafts,
    width,
    BLOCK: tl.constexpr,
):
    """Keep each round's new draft, and the row that it came from, under its slot. The grid is (rounds, row blocks)."""
    round_index = tl.program_id(0).to(tl.int64)
    block = tl.program_id(1)
    slot = tl.load(slots + round_index).to(tl.int64)
    place = slot * most_drafts + tl.load(draft_step)
    if block == 0:
        draft = tl.load(drafts + round_index)
        # The draft model embeds this token, so it must be a real one. gather_rounds puts the -1 back.
        tl.store(embeddable + round_index, tl.maximum(draft, 0))
        # A slot of -1 only pads the batch of a graph.
        tl.store(kept_drafts + place, draft, mask=slot >= 0)
    if kept_rows is not None:
        temperature = tl.load(temperatures + slot, mask=slot >= 0, other=0.0)
        # A greedy round reads no q.
        if temperature != 0:
            columns = block * BLOCK + tl.arange(0, BLOCK)
            row = tl.load(logits + round_index * logits_stride + columns, mask=columns < width)
            tl.store(kept_rows + place * width + columns, row, mask=columns < width)


@triton.jit
def gather_rounds(
    tokens,
    emits,
    input_ids,
    positions,
    logits_indices,
    row_starts,
    slots,
    sequence_lengths,
    prefill_lengths,
    kept_drafts,
    most_drafts,
    BLOCK: tl.constexpr,
):
    """Write the token before each row, and whether each round's result counts. The grid is (rounds)."""
    round_index = tl.program_id(0)
    slot = tl.load(slots + round_index)
    prefill_length = tl.load(prefill_lengths + slot)
    # A request that is still in a chunked prefill has a row, whose token vLLM throws away.
    tl.store(emits + round_index, (tl.load(sequence_lengths + round_index) >= prefill_length).to(tl.int32))

    first_row = tl.load(row_starts + round_index)
    local_rows = tl.arange(0, BLOCK)
    in_round = local_rows < tl.load(row_starts + round_index + 1) - first_row
    inputs = tl.load(logits_indices + first_row + local_rows, mask=in_round, other=0)
    token = tl.load(input_ids + inputs, mask=in_round, other=0)
    # A round that begins inside its prefill has places for drafts, and nothing was drafted for them.
    is_draft = in_round & (local_rows > 0)
    first_position = tl.load(positions + inputs, mask=in_round, other=0) - local_rows
    unmade = is_draft & (first_position < prefill_length)
    if kept_drafts is not None:
        unmade |= tl.load(kept_drafts + slot * most_drafts + local_rows - 1, mask=is_draft, other=0) < 0
    tl.store(tokens + first_row + local_rows, tl.where(unmade, -1, token), mask=in_round)


@triton.jit
def finish_rounds(tokens, tokens_stride, counts, errors, rejected, emits, row_starts):
    """Turn draftgate's results into vLLM's, in place. Error codes are negated. The grid is (rounds)."""
    round_index = tl.program_id(0)
    counted = tl.load(emits + round_index)
    # vLLM needs a token from each round. It never shows this stand-in: the scheduler ends a request that has
    # failed, and has already ended one whose slot has met a stop token.
    first_token = tokens + round_index * tokens_stride
    tl.store(first_token, tl.maximum(tl.load(first_token), 0))
    count = tl.maximum(tl.load(counts + round_index), 1)
    rows = tl.load(row_starts + round_index + 1) - tl.load(row_starts + round_index)
    tl.store(counts + round_index, count * counted)
    tl.store(rejected + round_index, (rows - count) * counted)
    tl.store(errors + round_index, -tl.load(errors + round_index) * counted)
