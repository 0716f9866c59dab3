"""Tokens a second of a whole vLLM engine on one GPU: as it comes, with its best options, and with draftgate.

    python python/benchmarks/vllm_engine.py

The target has the shape of Qwen3-8B, and its weights are made up. Its layers cost what real ones do, but change almost
nothing, so its logits depend on the last token alone. The drafter has one layer, and the target's head plus noise. At
temperature 1 their laws overlap by about 0.73, as those of SmolLM2's 360M and 135M do.

A cell has the median time of a step, and the tokens a round. The three engines share the card, and
take turns. They need about 75 GB.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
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
REQUESTS = (64, 1)
TOKENS = 150
# Each figure is over so many batches, for which the engines take turns.
BATCHES = 3

_engine: Any = None


class Batch(NamedTuple):
    """The steps of one batch in which every request was decoding."""

    step_seconds: list[float]
    tokens: int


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
        for requests in REQUESTS:
            decode(preset, requests, batch=0, tokens=12)


def decode(preset: str, requests: int, batch: int, tokens: int = TOKENS) -> Batch:
    from vllm import SamplingParams
    from vllm.sampling_params import RequestOutputKind

    settings = {"max_tokens": tokens, "ignore_eos": True, "detokenize": False} | PRESETS[preset]
    for request in range(batch * requests, (batch + 1) * requests):
        prompt = {"prompt_token_ids": list(range(16 * request, 16 * (request + 1)))}
        _engine.add_request(str(request), prompt, SamplingParams(output_kind=RequestOutputKind.FINAL_ONLY, **settings))
    running = _engine.engine_core.engine_core.scheduler.requests
    marks = []
    while _engine.has_unfinished_requests():
        if any(result.outputs[0].finish_reason != "length" for result in _engine.step()):
            raise RuntimeError("a request ended early")
        lengths = [request.num_output_tokens for request in running.values()]
        if len(lengths) == requests and min(lengths) > 0:
            marks.append((time.perf_counter(), sum(lengths)))
    steps = [(after[0] - before[0], after[1] - before[1]) for before, after in itertools.pairwise(marks)]
    return Batch([seconds for seconds, emitted in steps if emitted], sum(emitted for _, emitted in steps))


def engine_arguments(name: str, drafter: str, extra: dict[str, Any]) -> dict[str, Any]:
    speculation, own = ENGINES[name]
    speculation = speculation | {"method": "draft_model", "model": drafter, "num_speculative_tokens": DRAFTS}
    arguments = {
        "load_format": "dummy",
        "skip_tokenizer_init": True,
        "max_model_len": 1024,
        "max_num_seqs": max(REQUESTS),
        "gpu_memory_utilization": 0.2,
        "kv_cache_memory_bytes": 3 << 30,
        "enable_prefix_caching": False,
    }
    speculation |= extra.get("speculative_config", {})
    return arguments | own | extra | {"speculative_config": speculation}


def compare(processes: dict[str, ProcessPoolExecutor], preset: str) -> None:
    """Print a row for each number of requests. Tokens a round do not depend on it, so the largest batch gives them."""
    tokens_a_round: dict[str, float] = {}
    for requests in REQUESTS:
        batches: dict[str, list[Batch]] = {name: [] for name in ENGINES}
        for batch, name in itertools.product(range(BATCHES if requests > 1 else 1), ENGINES):
            batches[name].append(processes[name].submit(decode, preset, requests, batch).result())
        cells = [preset, str(requests)]
        rates = {}
        for name, done in batches.items():
            steps = [seconds for batch in done for seconds in batch.step_seconds]
            tokens_a_round.setdefault(name, sum(batch.tokens for batch in done) / len(steps) / requests)
            rates[name] = requests * tokens_a_round[name] / statistics.median(steps)
            cells.append(f"{1000 * statistics.median(steps):.2f} ms, {tokens_a_round[name]:.2f}")
        cells.append(f"{rates['draftgate']:,.0f}")
        cells += [f"{rates['draftgate'] / rates[name]:.3f}" for name in ("default", "best options")]
        print(f"| {' | '.join(cells)} |", flush=True)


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
    for preset in PRESETS:
        compare(processes, preset)


if __name__ == "__main__":
    main()
