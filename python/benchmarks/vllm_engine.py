"""Tokens a second of a whole vLLM engine on one GPU: as it comes, with its best options, and with draftgate.

    python python/benchmarks/vllm_engine.py

The target has the shape of Qwen3-8B, and its weights are made up. Its layers cost what real ones do, but change almost
nothing, so its logits depend on the last token alone. The drafter has one layer, and the target's head plus noise. At
temperature 1 their laws overlap by about 0.73, as those of SmolLM2's 360M and 135M do.

The three engines share the card, and take turns. They need about 85 GB.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

VOCAB = 151_936
WIDTH = 4096
DRAFTS = 3
PRESETS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "temp": {"temperature": 1},
    "nucleus": {"temperature": 0.6, "top_p": 0.9},
    "top-k": {"temperature": 0.6, "top_k": 20, "top_p": 0.95},
    "penalised": {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "repetition_penalty": 1.05},
    "rollout": {"temperature": 1, "logprobs": 0},
    "logprobs": {"temperature": 1, "logprobs": 5},
}
# For each engine: what it adds to the speculative configuration, and to its own.
ENGINES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "default": ({}, {}),
    "best options": ({"draft_sample_method": "probabilistic", "rejection_sample_method": "block"}, {}),
    "draftgate": ({}, {"additional_config": {"draftgate": True}}),
}
# The steps that are timed, by the number of requests. A lone request needs more for a steady mean.
STEPS = {1: 400, 64: 100}
UNTIMED_STEPS = 10

_engine: Any = None


class Speed(NamedTuple):
    step_ms: float
    tokens_a_round: float

    def tokens_a_second(self, requests: int) -> float:
        return requests * self.tokens_a_round / self.step_ms * 1000


def save_config(folder: Path, layers: int) -> str:
    folder.mkdir()
    config = {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "vocab_size": VOCAB,
        "hidden_size": WIDTH,
        "intermediate_size": 3 * WIDTH,
        "num_hidden_layers": layers,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 4096,
        "tie_word_embeddings": False,
        "torch_dtype": "bfloat16",
    }
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def make_up_weights() -> None:
    """Give vLLM's dummy models, whose weights are tiny, an embedding and a head that make realistic logits."""
    import torch
    from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

    load_tiny_weights = DummyModelLoader.load_weights

    @torch.no_grad()
    def load_weights(loader: Any, model: Any, config: Any) -> None:
        load_tiny_weights(loader, model, config)
        torch.manual_seed(0)
        model.model.embed_tokens.weight.normal_()
        model.model.norm.weight.fill_(1)
        head = model.lm_head.weight
        head.normal_(std=7 / WIDTH**0.5)
        is_drafter = len(model.model.layers) == 1
        if is_drafter:
            head.add_(torch.randn_like(head), alpha=1 / WIDTH**0.5)

    DummyModelLoader.load_weights = load_weights


def start(target: str, arguments: dict[str, Any]) -> None:
    from vllm import LLM

    global _engine
    make_up_weights()
    _engine = LLM(target, **arguments).llm_engine
    for preset in PRESETS:
        for requests in STEPS:
            measure(preset, requests, steps=2)


def measure(preset: str, requests: int, steps: int) -> Speed:
    """Time steps in which every request is decoding."""
    from vllm import SamplingParams
    from vllm.sampling_params import RequestOutputKind

    ids = [str(request) for request in range(requests)]
    for request, name in enumerate(ids):
        settings = {"max_tokens": 2000, "ignore_eos": True, "detokenize": False} | PRESETS[preset]
        prompt = {"prompt_token_ids": list(range(16 * request, 16 * request + 16))}
        _engine.add_request(name, prompt, SamplingParams(output_kind=RequestOutputKind.DELTA, **settings))
    for _ in range(UNTIMED_STEPS):
        _engine.step()
    rounds = tokens = 0
    began = time.perf_counter()
    while rounds < steps * requests:
        for result in _engine.step():
            rounds += 1
            tokens += len(result.outputs[0].token_ids)
            if result.finished:
                raise RuntimeError(f"a request ended early: {result.outputs[0].finish_reason}")
    seconds = time.perf_counter() - began
    _engine.abort_request(ids)
    # Steps that were already queued must not run into the next measurement.
    for _ in range(3):
        _engine.step()
    return Speed(seconds * 1000 * requests / rounds, tokens / rounds)


def engine_arguments(name: str, drafter: str, extra: dict[str, Any]) -> dict[str, Any]:
    speculation, own = ENGINES[name]
    speculation = speculation | {"method": "draft_model", "model": drafter, "num_speculative_tokens": DRAFTS}
    arguments = {
        "load_format": "dummy",
        "skip_tokenizer_init": True,
        "max_model_len": 2048,
        "max_num_seqs": max(STEPS),
        "gpu_memory_utilization": 0.2,
        "kv_cache_memory_bytes": 6 << 30,
        "enable_prefix_caching": False,
    }
    speculation |= extra.get("speculative_config", {})
    return arguments | own | extra | {"speculative_config": speculation}


def report(preset: str, requests: int, speeds: dict[str, Speed]) -> None:
    rates = {name: speed.tokens_a_second(requests) for name, speed in speeds.items()}
    cells = [f"{speed.step_ms:.2f} ms, {speed.tokens_a_round:.2f}" for speed in speeds.values()]
    ratios = [f"{rates['draftgate'] / rates[name]:.2f}" for name in ("default", "best options")]
    print("|", " | ".join([preset, str(requests), *cells, f"{rates['draftgate']:,.0f}", *ratios]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine-arguments", type=json.loads, default={}, help="more arguments of LLM, as JSON")
    extra = parser.parse_args().engine_arguments
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    processes = {name: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for name in ENGINES}
    with tempfile.TemporaryDirectory() as folder:
        target = save_config(Path(folder, "target"), layers=36)
        drafter = save_config(Path(folder, "drafter"), layers=1)
        starts = [processes[name].submit(start, target, engine_arguments(name, drafter, extra)) for name in ENGINES]
        try:
            for started in as_completed(starts):
                started.result()
        except BaseException:
            for child in multiprocessing.active_children():
                child.kill()
            raise
    print(f"| Preset | Requests | {' | '.join(ENGINES)} | draftgate, tokens a second | ÷ default | ÷ best options |")
    for requests, steps in reversed(STEPS.items()):
        for preset in PRESETS:
            speeds = {name: each.submit(measure, preset, requests, steps).result() for name, each in processes.items()}
            report(preset, requests, speeds)


if __name__ == "__main__":
    main()
