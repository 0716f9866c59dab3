"""These tests run the real vLLM on a CPU, with tiny random models. `.ci/run vllm` installs what they need."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent / "support"))

import engines

os.environ |= engines.ENVIRONMENT

# torch and transformers read that environment as they are imported.
import tiny_models


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    return tiny_models.save_llama(tmp_path_factory.mktemp("target"), noise=0)


@pytest.fixture(scope="session")
def speculation(tmp_path_factory):
    """vLLM's speculative_config for each way of drafting."""
    drafter = tiny_models.save_llama(tmp_path_factory.mktemp("drafter"), noise=0.02)
    eagle3 = tiny_models.save_eagle3(tmp_path_factory.mktemp("eagle3"))
    return {
        "none": None,
        "n-grams": {"method": "ngram_gpu", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 2},
        "model": {"method": "draft_model", "model": str(drafter), "num_speculative_tokens": 3},
        "EAGLE-3": {"method": "eagle3", "model": str(eagle3), "num_speculative_tokens": 3},
    }


@pytest.fixture(scope="session")
def start(target):
    """Return a function that opens an engine, by default on the target, for a `with` block."""

    def start_engine(model=target, **arguments):
        return contextlib.closing(engines.Engine(model, logits_processors=["processors:Scale"], **arguments))

    return start_engine


@pytest.fixture(scope="session")
def stock(start):
    with start() as engine:
        yield engine


@pytest.fixture(scope="session")
def stock_processed(start):
    with start(logprobs_mode="processed_logprobs") as engine:
        yield engine
