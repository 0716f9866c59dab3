"""Compare draftgate's generate with transformers' plain and assisted generation, in turns, in one run.

python python/benchmarks/transformers_generate.py --device cuda
python python/benchmarks/transformers_generate.py --cpu-time --tokens 24 --runs 2
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import jsonschema
import torch
import xgrammar
from transformers import AutoModelForCausalLM, AutoTokenizer
from xgrammar.contrib.hf import LogitsProcessor

from draftgate.transformers import generate

PROMPTS = [
    "The three primary colors are",
    "def is_prime(n):\n",
    "To boil an egg, first",
    "Once upon a time, in a village by the sea,",
    "The Moon causes the tides because",
    "Dear customer, thank you for",
    "A hash table is a data structure that",
    "In 1492, Columbus",
]
PETS = [
    "cat Tom, 3",
    "dog Rex, 11",
    "horse Star, 8",
    "rabbit Pip, 2",
    "dog Bo, 1",
    "cat Mia, 14",
    "horse Ace, 20",
    "cat Leo, 6",
]
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "animal": {"enum": ["cat", "dog", "horse", "rabbit"]},
        "age_in_years": {"type": "integer", "minimum": 1, "maximum": 30},
    },
    "required": ["name", "animal", "age_in_years"],
    "additionalProperties": False,
}
JSON_TOKENS = 80

# A way of generating gives each prompt's new text.
Way = Callable[[], list[str]]


class Pair:
    def __init__(self, options: argparse.Namespace) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(options.model, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self.model = _load(options.model, options)
        self.assistant = _load(options.assistant, options)
        info = xgrammar.TokenizerInfo.from_huggingface(self.tokenizer, vocab_size=self.model.config.vocab_size)
        self.grammar = xgrammar.GrammarCompiler(info).compile_json_schema(SCHEMA, any_whitespace=False)

    def texts(self, function: Callable[..., Any], prompts: list[str], **arguments: Any) -> list[str]:
        batch = self.tokenizer(prompts, padding=True, return_tensors="pt").to(self.model.device)
        sequences = function(self.model, **batch, pad_token_id=self.tokenizer.pad_token_id, **arguments)
        return list(self.tokenizer.batch_decode(sequences[:, batch.input_ids.shape[1] :], skip_special_tokens=True))

    def ways(self, workload: str, count: int, tokens: int) -> dict[str, Way]:
        stock = type(self.model).generate
        assisted = {"assistant_model": self.assistant}
        if workload == "json":
            # XGrammar's processor for transformers cannot be rolled back, so assisted generation has no entry.
            pets = [f"The {pet} years old, as JSON:\n" for pet in PETS[:count]]
            return {
                "plain": lambda: self.texts(
                    stock, pets, max_new_tokens=JSON_TOKENS, logits_processor=[LogitsProcessor(self.grammar)]
                ),
                "draftgate": lambda: self.texts(
                    generate, pets, max_new_tokens=JSON_TOKENS, grammar=self.grammar, **assisted
                ),
            }
        prompts = PROMPTS[:count]
        # No text ends early, so every way makes equally many tokens.
        arguments: dict[str, Any] = {"max_new_tokens": tokens, "min_new_tokens": tokens}
        if workload == "sampled":
            arguments |= {"do_sample": True, "temperature": 0.8, "top_p": 0.95}
        return {
            "plain": lambda: self.texts(stock, prompts, **arguments),
            # Assisted generation takes one prompt at a time.
            "assisted": lambda: [self.texts(stock, [prompt], **arguments, **assisted)[0] for prompt in prompts],
            "draftgate": lambda: self.texts(generate, prompts, **arguments, **assisted),
        }


def _load(name: str, options: argparse.Namespace) -> Any:
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=options.dtype)
    return model.to(options.device)


def compare(ways: dict[str, Way], workload: str, runs: int, clock: Callable[[], float]) -> str:
    """Return the cells of a table's row. The texts are decoded on the host, so a timing includes the device's work."""
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    equal = []
    for run in range(runs):
        texts = {}
        for name in reversed(ways) if run % 2 else ways:
            torch.manual_seed(run)
            started = clock()
            texts[name] = ways[name]()
            seconds[name].append(clock() - started)
        equal += [ours == plain for ours, plain in zip(texts["draftgate"], texts["plain"], strict=True)]
        if workload == "json":
            for text in texts["draftgate"]:
                jsonschema.validate(json.loads(text), SCHEMA)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    cells = [f"{medians[name]:.2f}" if name in medians else "" for name in ("plain", "assisted", "draftgate")]
    ours = medians.pop("draftgate")
    cells.append(f"{min(medians.values()) / ours:.2f}")
    cells.append("" if workload == "sampled" else f"{sum(equal)} of {len(equal)}")
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--assistant", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument(
        "--workloads", nargs="+", choices=["greedy", "sampled", "json"], default=["greedy", "sampled", "json"]
    )
    parser.add_argument("--prompts", nargs="+", type=int, choices=range(1, len(PROMPTS) + 1), default=[1, 8])
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="use one thread, and time the process's CPU use")
    parser.add_argument("--skip-assisted", action="store_true", help="leave out what is by far the slowest in a batch")
    options = parser.parse_args()
    if options.cpu_time:
        torch.set_num_threads(1)
    clock = time.process_time if options.cpu_time else time.perf_counter

    pair = Pair(options)
    for warm_up in pair.ways("sampled", 1, 3).values():
        warm_up()
    print(
        "| Workload | Prompts | Plain, s | Assisted, s | draftgate, s | Speed over the better | Texts equal to plain |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for workload in options.workloads:
        for count in options.prompts:
            ways = pair.ways(workload, count, options.tokens)
            if options.skip_assisted:
                ways.pop("assisted", None)
            cells = compare(ways, workload, options.runs, clock)
            print(f"| {workload} | {count} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
