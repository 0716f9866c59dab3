"""Time vLLM, FlashInfer and XGrammar beside draftgate, on one card and the same tensors.

Each peer's whole step, XGrammar's mask included, is replayed as a CUDA graph, and timed from
the call until its tokens are on the host. A peer that cannot run is named, with the reason.

draftgate is timed three ways: its Go call in `pipeline bench`, which draws rows of its own
from the same law; that call inside a stage, on the peers' tensors; and from Python, with the
same buffers at each step, as a graph has them, and with changing ones. GPT-2's recorded
rows are timed in the last two ways.
"""

import math
import sys
import traceback
from collections.abc import Callable, Sequence

import torch
from xgrammar.kernels.apply_token_bitmask_inplace_cuda import apply_token_bitmask_inplace_cuda as apply_mask

import bitmask
import draftgate
from harness import DRAFTS, MODES, Rows, Stage, bench, median_micros, recorded, workload
from presets import Rounds

# A step returns its tokens first.
Step = Callable[[], tuple[torch.Tensor, torch.Tensor]]


def vllm_step(rows: Rows, settings: draftgate.Settings) -> Step:
    from vllm_peer import VllmStep

    return VllmStep(Rounds(rows.logits, rows.drafts, rows.draft_logits, rows.mask), settings, apply_mask)


def flashinfer_step(rows: Rows, settings: draftgate.Settings) -> Step:
    """FlashInfer is handed q as ready probabilities. Having no greedy rule, it is charged only an argmax there."""
    from flashinfer import sampling

    requests, temperature, drafts = len(rows.logits), settings["temperature"], rows.drafts.int().cuda()
    q = (rows.draft_logits.float() / (temperature or 1)).softmax(-1)
    accepted, emitted = torch.zeros(2, requests, dtype=torch.int32, device="cuda")

    def step() -> tuple[torch.Tensor, torch.Tensor]:
        logits = rows.logits.flatten(0, 1)
        apply_mask(logits, rows.mask.flatten(0, 1))
        if temperature == 0:
            return logits.argmax(-1), emitted
        p = sampling.softmax(logits, temperature)
        if "top_k" in settings:
            p = sampling.top_k_renorm_probs(p, settings["top_k"])
        if "top_p" in settings:
            p = sampling.top_p_renorm_probs(p, settings["top_p"])
        p = p.view(requests, DRAFTS + 1, -1)
        return sampling.chain_speculative_sampling(q, drafts, p, accepted, emitted, seed=1, offset=0)[0], emitted

    return step


def graphed(work: Callable[[], object]) -> Callable[[], None]:
    work()
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    with torch.cuda.graph(graph):
        work()

    def replay(_keep_alive: object = work) -> None:
        graph.replay()
        stream.synchronize()

    return replay


def time_peer(
    peer: Callable[[Rows, draftgate.Settings], Step], batches: list[Rows], settings: draftgate.Settings
) -> float:
    def to_host(step: Step) -> Callable[[], None]:
        on_host = torch.empty_like(step()[0], device="cpu").pin_memory()
        return graphed(lambda: on_host.copy_(step()[0], non_blocking=True))

    try:
        return median_micros([to_host(peer(rows, settings)) for rows in batches], passes=max(5, 100 // len(batches)))
    except Exception:
        print(f"{peer.__name__} cannot run: {traceback.format_exc(limit=-2)}", file=sys.stderr)
        return math.nan


def compare(stage: Stage, everything: Rows, sizes: Sequence[int], in_process: dict[str, float]) -> None:
    print("mode     requests  tokens/round    vLLM  FlashInfer  Go call  ratio  in stage  from Python  changing")
    for mode, settings in MODES.items():
        rows = everything.drafted(settings["temperature"])
        for requests in sizes:
            batches = rows.batches(requests)[:32]  # Enough of the standard workload to exceed the card's cache.
            ours, steady = stage.time(batches, settings), stage.time(batches[:1], settings).round_trip
            peers = [time_peer(peer, batches, settings) for peer in (vllm_step, flashinfer_step)]
            best = min((micros for micros in peers if not math.isnan(micros)), default=math.nan)
            call = in_process.get(f"{mode}, {requests} request{'s' * (requests > 1)}", math.nan)
            line = f"{mode:9}{requests:8}{ours.tokens_per_round:14.2f}{peers[0]:8.1f}{peers[1]:12.1f}"
            line += f"{call:9.1f}{best / call:7.2f}{ours.call:10.1f}{steady:13.1f}{ours.round_trip:10.1f}"
            print(line, flush=True)


def on_card(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(tuple(shape), dtype=dtype, device="cuda")


def main() -> None:
    in_process = {result["case"]: result["micros"] for result in bench("verify", "cuda:0")}
    stage = Stage("cuda:0")
    with stage.client:
        print(f"{torch.cuda.get_device_name()}, the standard workload")
        compare(stage, workload(256, "cuda", on_card), (1, 8, 64, 256), in_process)
        print("GPT-2's rows, as their own drafter")
        real = recorded(256, on_card)
        compare(stage, real._replace(draft_logits=real.draft_logits.contiguous()), (1, 64), {})
    bitmask.compare("cuda:0", apply_mask, graphed)


if __name__ == "__main__":
    main()
