"""A vLLM plug-in that lets its GPU wheel run small Llama models on a CPU.

That wheel lacks the CPU's compiled operations, so plain torch does their work here. The scheduler, the model runner
and the sampler are vLLM's own, and its Triton kernels run in Triton's interpreter.
"""

import functools

import torch


def store_keys_and_values(key, value, key_cache, value_cache, slots, *_, **__):
    """The caches are (blocks, heads, tokens of a block, head size). A slot below 0 is padding."""
    tokens = torch.nonzero(slots[: len(key)] >= 0)[:, 0]
    blocks = slots[tokens] // key_cache.shape[2]
    places = slots[tokens] % key_cache.shape[2]
    key_cache[blocks, :, places] = key[tokens]
    value_cache[blocks, :, places] = value[tokens]


def paged_attention(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_):
    """Causal attention for each request in turn. A request's queries are the last of its tokens."""
    block_tokens = key_cache.shape[2]
    for request, length in enumerate(seq_lens.tolist()):
        rows = slice(*query_start_loc[request : request + 2].tolist())
        queries = query[rows].transpose(0, 1)
        if queries.shape[1] == 0:
            continue
        positions = torch.arange(length)
        blocks = block_table[request, positions // block_tokens].long()
        keys = key_cache[blocks, :, positions % block_tokens].transpose(0, 1)
        values = value_cache[blocks, :, positions % block_tokens].transpose(0, 1)
        visible = positions <= positions[length - queries.shape[1] :, None]
        attended = torch.nn.functional.scaled_dot_product_attention(
            queries, keys, values, visible, scale=scale, enable_gqa=True
        )
        output[rows] = attended.transpose(0, 1)


def allow_asynchronous_scheduling():
    """It is the default on a GPU. vLLM switches it off on a CPU, where it works but gains nothing."""
    from vllm.platforms.cpu import CpuPlatform

    update = CpuPlatform.check_and_update_config

    def update_but_for_scheduling(_, config):
        asked = config.scheduler_config.async_scheduling
        update(config)
        config.scheduler_config.async_scheduling = asked

    CpuPlatform.check_and_update_config = classmethod(update_but_for_scheduling)


@functools.cache
def register():
    from vllm import _cpu_ops
    from vllm.triton_utils import tl, tldevice
    from vllm.v1.sample.ops import topk_topp_sampler

    allow_asynchronous_scheduling()
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    _cpu_ops.cpu_attn_reshape_and_cache = store_keys_and_values
    _cpu_ops.cpu_attention_with_kv_cache = paged_attention

    def filter_in_torch(logits, k, p, **_):
        return topk_topp_sampler.apply_top_k_top_p_pytorch(logits, k, p)

    # These two are beyond the interpreter.
    topk_topp_sampler.apply_top_k_top_p_triton = filter_in_torch
    tldevice.log1p = lambda x: tl.log(x.to(tl.float64) + 1).to(x.dtype)

    library = torch.library.Library("_C", "FRAGMENT")
    library.define("init_cpu_memory_env(int[] nodes) -> ()")
    library.impl("init_cpu_memory_env", lambda _: None, "CompositeExplicitAutograd")
    return library  # The cache keeps it alive, and with it the operation.
