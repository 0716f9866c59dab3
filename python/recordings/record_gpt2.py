"""Record testdata/gpt2 and testdata/gpt2-tree.

DistilGPT-2 drafts, GPT-2 scores, XGrammar masks, and draftgate's verdicts decide
how each text goes on. Those verdicts are saved as the golden ones.
"""

import json
from pathlib import Path

import pyarrow as pa

from decode import Decode, Engine, Plan
from models import END_OF_TEXT, VOCAB
from piped import KEYS, REPOSITORY, STREAMS, Rows, verifier

PETS = (
    'Pets as JSON.\n{"animal": "cat", "age": 3}\n{"animal": "dog", "age": 11}\n'
    '{"animal": "rabbit", "age": 2}\n{"animal": "dog", "age": 7}\n'
)
PET = {
    "type": "object",
    "properties": {
        "animal": {"enum": ["cat", "dog", "horse", "rabbit"]},
        "age": {"type": "integer", "minimum": 1, "maximum": 30},
    },
    "required": ["animal", "age"],
}
STOP = {"stop_tokens": [END_OF_TEXT]}

CHAINS = [
    Plan(
        "greedy",
        "The best way to learn a new language is",
        6,
        {"seed": 1, "temperature": 0},
        empty=(0,),
        undrafted=(1,),
    ),
    Plan(
        "top-p",
        "Once upon a time, in a small village by the sea,",
        6,
        {"seed": 2, "temperature": 0.8, "top_k": 50, "top_p": 0.95},
        drafter="logits",
        undrafted=(0, 3),
    ),
    Plan("min-p", "The study, published on Monday, found that", 5, {"seed": 3, "min_p": 0.1}),
    Plan("json-greedy", PETS, 12, {"seed": 4, "temperature": 0, **STOP}, schema=PET),
    Plan("json-sampled", PETS, 12, {"seed": 5, "rule": "token", **STOP}, drafter="probs", schema=PET),
]

SMALL_TREE = [-1, -1, 0, 0, 1, 2]
WIDE_TREE = [-1, -1, -1, -1, 0, 0, 0, 1, 1, 2, 3, 4, 4, 5, 7, 11]
PENALTIES = {"repetition_penalty": 1.2, "frequency_penalty": 0.3, "presence_penalty": 0.2}
SPARSE = {"vocab_size": VOCAB, "top_k": 40}
TREES = [
    Plan("greedy", "The city council voted on Tuesday to", 4, {"seed": 11, "temperature": 0, **PENALTIES}, SMALL_TREE),
    Plan(
        "traversal", "In the beginning of the year,", 4, {"seed": 12, "top_p": 0.9, "logprobs": 2}, SMALL_TREE, "logits"
    ),
    Plan("json-target-only", PETS, 12, {"seed": 13, **STOP}, SMALL_TREE, schema=PET),
    Plan(
        "sparse-rejection",
        "The history of the bicycle begins in",
        30,
        {"seed": 14, "rule": "token", "max_tokens": 40, "logprobs": 3, "logprobs_mode": "processed", **SPARSE},
        WIDE_TREE,
        "probs",
        sparse=64,
    ),
    Plan(
        "sparse-traversal",
        "My favourite thing about the winter is",
        30,
        {"seed": 15, "temperature": 0.8, "stop_tokens": [13], "min_tokens": 24, "bad_words": [[286, 262]], **SPARSE},
        WIDE_TREE,
        "logits",
        sparse=64,
    ),
]


def write_stream(path: Path, columns: dict[str, pa.DataType], steps: list[Rows]) -> None:
    """Write one batch for each step, with the columns that some round uses."""
    used = {name: kind for name, kind in columns.items() if any(name in row for step in steps for row in step)}
    schema = pa.schema(KEYS | used)
    options = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 19))
    with pa.ipc.new_file(path, schema, options=options) as writer:
        for step in steps:
            rows = [row for row in step if used.keys() & row.keys()]
            if rows:
                writer.write_batch(pa.RecordBatch.from_pylist(rows, schema))


def record(engine: Engine, plans: list[Plan], folder: Path) -> None:
    decodes = [Decode(engine, plan) for plan in plans]
    steps: list[Rows] = []
    verdicts: Rows = []
    with verifier() as verify:
        while not all(decode.done for decode in decodes):
            live = [decode for decode in decodes if not decode.done]
            steps.append([decode.next_round() for decode in live])
            for decode, verdict in zip(live, verify(steps[-1]), strict=True):
                decode.commit(verdict)
                verdicts.append(verdict)
    folder.mkdir(parents=True, exist_ok=True)
    for stream, columns in STREAMS.items():
        write_stream(folder / f"{stream}.arrow", columns, steps)
    lines = [json.dumps(verdict, separators=(",", ":")) + "\n" for verdict in verdicts]
    (folder / "verdicts.jsonl").write_text("".join(lines))
    tokens = sorted({token for verdict in verdicts for token in verdict["tokens"]})
    texts = {token: engine.tokenizer.decode([token]) for token in tokens}
    (folder / "tokens.json").write_text(json.dumps(texts, indent=0) + "\n")
    for decode in decodes:
        print(f"{decode.plan.name}: {engine.tokenizer.decode(decode.text[len(decode.prompt) :])!r}")


def main() -> None:
    engine = Engine()
    record(engine, CHAINS, REPOSITORY / "testdata/gpt2")
    record(engine, TREES, REPOSITORY / "testdata/gpt2-tree")


if __name__ == "__main__":
    main()
