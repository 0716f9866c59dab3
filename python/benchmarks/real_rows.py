"""Save a model's real logits, and its drafter's best token at each position, for `gpu_step.py --rows`."""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "The harbour town had changed little in forty years, but when the railway finally came,"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--target", default="openai-community/gpt2")
    parser.add_argument("--drafter", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=96, help="how many tokens the target writes")
    options = parser.parse_args()

    torch.manual_seed(0)
    target: Any = AutoModelForCausalLM.from_pretrained(options.target, dtype=torch.float32)
    drafter = AutoModelForCausalLM.from_pretrained(options.drafter, dtype=torch.float32)
    prompt = AutoTokenizer.from_pretrained(options.target)(PROMPT, return_tensors="pt")
    count = options.tokens
    text = target.generate(**prompt, do_sample=True, top_k=0, top_p=0.9, min_new_tokens=count, max_new_tokens=count)
    logits = target(text).logits[0, -count:]
    drafts = drafter(text).logits[0, -count:].argmax(-1)
    torch.save({"logits": logits.bfloat16(), "drafts": drafts}, options.file)


if __name__ == "__main__":
    main()
