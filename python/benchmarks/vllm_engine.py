"""Tokens a second of a whole vLLM engine on one GPU: as it comes, with its best options, and with draftgate.

    python python/benchmarks/vllm_engine.py

The target has the shape of Qwen3-8B, and its weights are made up. Its layers cost what real ones do, but change almost
nothing, so its logits depend on the last token alone. The drafter has one layer, and the target's head plus noise. At
temperature 1 their laws overlap by about 0.73, as those of SmolLM2's 360M and 135M do.

A cell has the median time of a step, and the tokens a round. The three engines share the card, on which they need about
75 GB. The host's speed drifts by more than they differ, so they also share a core, and take turns of a few steps.
"""

import argparse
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
# So many batches settle the time of a step. They leave the tokens a round with a standard error of about 0.5%.
BATCHES = 3
# The first steps of a turn are not timed, since the host has yet to get ahead of the card.
TURN_STEPS, UNTIMED_STEPS = 12, 2

_engine: Any = None


class Turn(NamedTuple):
    """The steps of a turn in which every request was decoding."""

    timed_seconds: list[float]
    steps: int
    tokens: int
    is_last: bool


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
            add_batch(preset, requests, batch=0, tokens=12)
            while not take_turn(requests).is_last:
                pass
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def add_batch(preset: str, requests: int, batch: int, tokens: int = TOKENS) -> None:
    from vllm import SamplingParams
    from vllm.sampling_params import RequestOutputKind

    settings = {"max_tokens": tokens, "ignore_eos": True, "detokenize": False} | PRESETS[preset]
    for request in range(batch * requests, (batch + 1) * requests):
        prompt = {"prompt_token_ids": list(range(16 * request, 16 * (request + 1)))}
        _engine.add_request(str(request), prompt, SamplingParams(output_kind=RequestOutputKind.FINAL_ONLY, **settings))


def take_turn(requests: int) -> Turn:
    running = _engine.engine_core.engine_core.scheduler.requests
    timed_seconds = []
    steps = tokens = 0
    for step in range(TURN_STEPS):
        if not _engine.has_unfinished_requests():
            break
        before = [request.num_output_tokens for request in running.values()]
        began = time.perf_counter()
        results = _engine.step()
        seconds = time.perf_counter() - began
        if any(result.outputs[0].finish_reason != "length" for result in results):
            raise RuntimeError("a request ended early")
        emitted = sum(request.num_output_tokens for request in running.values()) - sum(before)
        if len(running) == requests and min(before) > 0 and emitted > 0:
            steps += 1
            tokens += emitted
            if step >= UNTIMED_STEPS:
                timed_seconds.append(seconds)
    return Turn(timed_seconds, steps, tokens, is_last=not _engine.has_unfinished_requests())


def decode(
    processes: dict[str, ProcessPoolExecutor], preset: str, requests: int, batches: int
) -> dict[str, list[Turn]]:
    turns: dict[str, list[Turn]] = {name: [] for name in processes}
    for batch in range(batches):
        for process in processes.values():
            process.submit(add_batch, preset, requests, batch).result()
        busy = list(processes)
        while busy:
            for name in busy:
                turns[name].append(processes[name].submit(take_turn, requests).result())
            busy = [name for name in busy if not turns[name][-1].is_last]
    return turns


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


def compare(processes: dict[str, ProcessPoolExecutor], preset: str, batches: int) -> None:
    """Print a row for each number of requests. Tokens a round do not depend on it, so the largest batch gives them."""
    tokens_a_round: dict[str, float] = {}
    for requests in REQUESTS:
        cells = [preset, str(requests)]
        rates = {}
        for name, turns in decode(processes, preset, requests, batches if requests > 1 else BATCHES).items():
            rounds = requests * sum(turn.steps for turn in turns)
            tokens_a_round.setdefault(name, sum(turn.tokens for turn in turns) / rounds)
            step_seconds = statistics.median(seconds for turn in turns for seconds in turn.timed_seconds)
            rates[name] = requests * tokens_a_round[name] / step_seconds
            cells.append(f"{1000 * step_seconds:.2f} ms, {tokens_a_round[name]:.2f}")
        cells.append(f"{rates['draftgate']:,.0f}")
        cells += [f"{rates['draftgate'] / rates[name]:.3f}" for name in ("default", "best options")]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine-arguments", type=json.loads, default={}, help="more arguments of LLM, as JSON")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--batches", type=int, default=BATCHES, help="how many batches the tokens a round are over")
    options = parser.parse_args()
    extra = options.engine_arguments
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
    for preset in options.presets:
        compare(processes, preset, options.batches)


if __name__ == "__main__":
    main()
