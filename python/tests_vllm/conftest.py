"""These tests run the real vLLM on a CPU, with tiny random models. `.ci/run vllm` installs what they need."""

import contextlib
import os
import string
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent / "support"))

import engines

os.environ |= engines.ENVIRONMENT


def save_model(folder, noise):
    """Every model has the same weights, plus its own noise. Its tokens are single characters."""
    import tokenizers
    import torch
    import transformers

    characters = ["<end>", *string.ascii_lowercase, *string.digits, *"Ġ.,:!?-"]
    vocabulary = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(characters)}, []))
    vocabulary.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary, eos_token="<end>").save_pretrained(folder)

    torch.manual_seed(0)
    shape = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(characters), initializer_range=0.06, bos_token_id=None, eos_token_id=0, **shape
    )
    model = transformers.LlamaForCausalLM(config)
    head = model.lm_head.weight.data
    head.copy_(3 * (head + noise * torch.randn_like(head)))
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("target"), noise=0)


@pytest.fixture(scope="session")
def speculation(tmp_path_factory):
    """vLLM's speculative_config for each way of drafting."""
    drafter = save_model(tmp_path_factory.mktemp("drafter"), noise=0.02)
    return {
        "none": None,
        "n-grams": {"method": "ngram_gpu", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 2},
        "model": {"method": "draft_model", "model": str(drafter), "num_speculative_tokens": 3},
    }


@pytest.fixture(scope="session")
def start(target):
    """Return a function that opens an engine on the target, for a `with` block."""

    def start_engine(**arguments):
        return contextlib.closing(engines.Engine(target, logits_processors=["processors:Scale"], **arguments))

    return start_engine


@pytest.fixture(scope="session")
def stock(start):
    with start() as engine:
        yield engine


@pytest.fixture(scope="session")
def stock_processed(start):
    with start(logprobs_mode="processed_logprobs") as engine:
        yield engine
