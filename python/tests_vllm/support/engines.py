"""Runs a vLLM engine in a process of its own, since one process cannot hold several."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]),
}

ARGUMENTS = {
    "dtype": "float32",
    "enforce_eager": True,
    "async_scheduling": False,
    "compilation_config": {"custom_ops": ["none"]},
    "kv_cache_memory_bytes": 32 << 20,
    "max_model_len": 256,
    "max_num_seqs": 32,
    "max_logprobs": 40,
    "enable_prefix_caching": False,
    "disable_log_stats": False,
}


class Completion(NamedTuple):
    tokens: list
    text: str
    finish: str
    # For each token, a dict from id to (log-probability, rank), or None.
    logprobs: list | None


class Engine:
    def __init__(self, model, **arguments):
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            self._process.submit(_start, str(model), ARGUMENTS | arguments).result()
        except BaseException:
            self.close()
            raise

    def generate(self, requests):
        """Take (prompt, sampling parameters) pairs, and return the completions of them all, in order."""
        return self._process.submit(_generate, requests).result()

    def counter(self, name):
        return self._process.submit(_counter, name).result()

    def scheduler_class(self):
        return self._process.submit(_scheduler_class).result()

    def on_each_rank(self, method):
        """Call a method of every worker, and return their results."""
        return self._process.submit(_on_each_rank, method).result()

    def close(self):
        self._process.shutdown()


def _start(model, arguments):
    from vllm import LLM

    global _llm
    _llm = LLM(model, **arguments)


def _generate(requests):
    from vllm import SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    def parameters(regex=None, **given):
        return SamplingParams(structured_outputs=regex and StructuredOutputsParams(regex=regex), **given)

    prompts = [prompt for prompt, _ in requests]
    results = _llm.generate(prompts, [parameters(**given) for _, given in requests], use_tqdm=False)
    return [_plain(completion) for result in results for completion in result.outputs]


def _plain(completion):
    logprobs = completion.logprobs and [
        {token: (entry.logprob, entry.rank) for token, entry in place.items()} for place in completion.logprobs
    ]
    return Completion(list(completion.token_ids), completion.text, completion.finish_reason, logprobs)


def _scheduler_class():
    return _llm.llm_engine.vllm_config.scheduler_config.scheduler_cls


def _on_each_rank(method):
    return _llm.collective_rpc(method)


def _counter(name):
    return sum(metric.value for metric in _llm.get_metrics() if metric.name == name)
