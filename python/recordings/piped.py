"""The columns of a recording, and `pipeline run -` as a verifier at the end of a pipe."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

REPOSITORY = Path(__file__).resolve().parents[2]

_TOKENS = pa.list_(pa.int32())
_BFLOAT16_ROWS = pa.list_(pa.list_(pa.uint16()))
_FLOAT_SETTINGS = (
    "temperature",
    "top_p",
    "min_p",
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
    "threshold_single",
    "threshold_acc",
)
KEYS = {"request_id": pa.string(), "round": pa.int32()}
STREAMS = {
    "drafts": {
        "draft_tokens": _TOKENS,
        "draft_parents": _TOKENS,
        "draft_logits": _BFLOAT16_ROWS,
        "draft_probs": _BFLOAT16_ROWS,
        "draft_ids": pa.list_(_TOKENS),
        "masked": pa.bool_(),
        "last": pa.bool_(),
        "seed": pa.uint64(),
        "rule": pa.string(),
        "logprobs_mode": pa.string(),
        "bad_words": pa.list_(_TOKENS),
        "stop_tokens": _TOKENS,
        "prompt_tokens": _TOKENS,
        **dict.fromkeys(("top_k", "vocab_size", "min_tokens", "max_tokens", "logprobs"), pa.int32()),
        **dict.fromkeys(_FLOAT_SETTINGS, pa.float64()),
    },
    "targets": {"logits": _BFLOAT16_ROWS, "logit_ids": pa.list_(_TOKENS)},
    "masks": {"mask": pa.list_(pa.list_(pa.int32()))},
}

Rows = list[dict[str, Any]]


@contextmanager
def verifier() -> Iterator[Callable[[Rows], Rows]]:
    """Yield a function from rounds to their verdicts."""
    schema = pa.schema(KEYS | STREAMS["drafts"] | STREAMS["targets"] | STREAMS["masks"])
    command = ["go", "run", "./cmd/pipeline", "run", "-", "--json"]
    with subprocess.Popen(command, cwd=REPOSITORY, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        to_stage = process.stdin
        from_stage = process.stdout
        assert to_stage is not None and from_stage is not None
        with pa.ipc.new_stream(to_stage, schema) as writer:

            def verify(rounds: Rows) -> Rows:
                writer.write_batch(pa.RecordBatch.from_pylist(rounds, schema))
                to_stage.flush()
                return [json.loads(from_stage.readline()) for _ in rounds]

            yield verify
