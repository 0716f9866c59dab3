"""Time llama.cpp's sampler chain, a PyTorch baseline and XGrammar beside draftgate, on one core and the same rows.

python cpu_peers.py PATH/libllama.so
"""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
import xgrammar

import bitmask
import draftgate
from harness import DRAFTS, MODES, VOCAB, Rows, Stage, median_micros, recorded, workload


class Candidates(ctypes.Structure):
    """A llama_token_data_array."""

    _fields_: ClassVar = [
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("selected", ctypes.c_int64),
        ("sorted", ctypes.c_bool),
    ]


def llama_chain(library: ctypes.CDLL, settings: draftgate.Settings) -> ctypes.c_void_p:
    def make(name: str, *arguments: Any) -> ctypes.c_void_p:
        function = getattr(library, f"llama_sampler_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    samplers = [make("init_top_k", settings["top_k"])] if "top_k" in settings else []
    if settings["temperature"] not in (0, 1):
        samplers.append(make("init_temp", ctypes.c_float(settings["temperature"])))
    if "top_p" in settings:
        samplers.append(make("init_top_p", ctypes.c_float(settings["top_p"]), ctypes.c_size_t(1)))
    samplers.append(make("init_dist", 1) if settings["temperature"] else make("init_greedy"))
    chain = make("chain_init", ctypes.c_bool(True))
    for sampler in samplers:
        library.llama_sampler_chain_add(chain, sampler)
    return chain


def masked(rows: Rows) -> torch.Tensor:
    logits = rows.logits[0].float()
    xgrammar.apply_token_bitmask_inplace(logits, rows.mask[0])
    return logits


def llama_micros(library: ctypes.CDLL, batches: list[Rows], settings: draftgate.Settings) -> float:
    """Return the time for one token. Neither the mask nor the filling of the candidates is charged."""
    chain = llama_chain(library, settings)
    times = []
    vocab = batches[0].logits.shape[-1]
    candidates = np.zeros(vocab, [("id", np.int32), ("logit", np.float32), ("p", np.float32)])
    for rows in batches:
        candidates["id"] = np.arange(vocab)
        candidates["logit"] = masked(rows)[0].numpy()
        array = Candidates(candidates.ctypes.data, vocab, -1, False)
        times.append(once(partial(library.llama_sampler_apply, chain, ctypes.byref(array))))
    return statistics.median(times)


def once(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return (time.perf_counter() - began) * 1e6


def torch_round(rows: Rows, settings: draftgate.Settings) -> torch.Tensor:
    """The usual way: sort for the filters, write p and q out, and reject."""
    logits = masked(rows)
    drafts = rows.drafts[0]
    temperature = settings["temperature"]
    if temperature == 0:
        best = logits.argmax(-1)
        kept = int((best[:DRAFTS] == drafts).cumprod(0).sum())
        return best[: kept + 1]
    logits /= temperature
    if "top_p" in settings:
        ranked, order = logits.sort(descending=True)
        ranked[:, settings.get("top_k", VOCAB) :] = -torch.inf
        mass = ranked.softmax(-1)
        logits.scatter_(1, order, ranked.masked_fill(mass.cumsum(-1) - mass >= settings["top_p"], -torch.inf))
    p = logits.softmax(-1)
    q = (rows.draft_logits[0].float() / temperature).softmax(-1)
    at = torch.arange(DRAFTS)
    kept = int((torch.rand(DRAFTS) < p[at, drafts] / q[at, drafts]).cumprod(0).sum())
    weights = p[kept] if kept == DRAFTS else (p[kept] - q[kept]).relu()
    return torch.cat([drafts[:kept], weights.multinomial(1)])


def per_token(library: ctypes.CDLL, stage: Stage, batches: list[Rows], settings: draftgate.Settings) -> str:
    plain = stage.time(batches, settings, with_q=False)
    llama = llama_micros(library, batches, settings)
    token = plain.call / plain.tokens_per_round
    return f"{token:11.1f}{llama:11.1f}{llama / token:7.1f}"


def main() -> None:
    torch.set_num_threads(1)
    library = ctypes.CDLL(sys.argv[1])
    stage = Stage("cpu", "--threads", "1")
    everything = workload(128, "cpu", stage.client.empty)
    real = recorded(128, stage.client.empty)
    print("             per round, with q          per token, without q         the same on GPT-2's rows")
    print("mode     draftgate  PyTorch  ratio" + 2 * "  draftgate  llama.cpp  ratio")
    with stage.client:
        for mode, settings in MODES.items():
            batches = everything.drafted(settings["temperature"]).batches(1)
            ours = stage.time(batches, settings).call
            baseline = median_micros([partial(torch_round, rows, settings) for rows in batches], 1)
            both = (batches, real.drafted(settings["temperature"]).batches(1))
            without_q = "".join(per_token(library, stage, rows, settings) for rows in both)
            print(f"{mode:9}{ours:9.1f}{baseline:9.0f}{baseline / ours:7.1f}{without_q}")

    def kernel(logits: torch.Tensor, mask: torch.Tensor, indices: torch.Tensor | None) -> None:
        xgrammar.apply_token_bitmask_inplace(logits, mask, indices=None if indices is None else indices.tolist())

    bitmask.compare("cpu", kernel, lambda call: call, "--threads", "1")


if __name__ == "__main__":
    main()
