"""Small random models and prompts for the tests of generate."""

import contextlib
import copy

import torch
from transformers import AutoConfig, AutoModelForCausalLM

VOCAB = 48
PAD, EOS = 1, 2

_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_GROUPED = {**_SIZES, "intermediate_size": 48, "num_key_value_heads": 2}
ARCHITECTURES = {
    "llama": _GROUPED,
    "gpt2": _SIZES,
    "mistral": {**_GROUPED, "sliding_window": 5},
    "gemma2": {**_GROUPED, "head_dim": 8, "sliding_window": 4},
    "gpt_neo": {**_SIZES, "attention_types": [[["global", "local"], 1]], "window_size": 4},
    "opt": {**_SIZES, "ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.3},
    "falcon": {**_SIZES, "alibi": True},
    "bloom": _SIZES,
}


def tiny_model(architecture="llama", **changes):
    """Its weights are large enough for every token of the text to matter to the logits."""
    settings = {"vocab_size": VOCAB, "pad_token_id": PAD, "eos_token_id": EOS, "bos_token_id": 0}
    settings |= {"initializer_range": 0.3, "tie_word_embeddings": False}
    settings |= ARCHITECTURES.get(architecture, {}) | changes
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **settings)).eval()


def disturbed(model, noise=0.02):
    """Return a drafter that agrees with a model often, but not always."""
    drafter = copy.deepcopy(model)
    random = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in drafter.parameters():
            parameter += noise * torch.randn(parameter.shape, generator=random).to(parameter.device)
    return drafter


def prompts(*lengths):
    """Return the arguments for a left-padded batch."""
    random = torch.Generator().manual_seed(sum(lengths))
    mask = (torch.arange(max(lengths)).flip(0) < torch.tensor(lengths)[:, None]).long()
    input_ids = torch.randint(3, VOCAB, mask.shape, generator=random).masked_fill(mask == 0, PAD)
    return {"input_ids": input_ids, "attention_mask": mask}


def always(drafts):
    """Return the arguments that make every round draft, since drafts never pay with models this small."""
    return {"num_assistant_tokens": drafts, "num_assistant_tokens_schedule": "constant"}


@contextlib.contextmanager
def calls_of(model):
    """Collect the (sequences, tokens) that each call of a model reads."""
    shapes = []

    def note(module, arguments, keywords):
        shapes.append(tuple(keywords["input_ids"].shape))

    with model.register_forward_pre_hook(note, with_kwargs=True):
        yield shapes
