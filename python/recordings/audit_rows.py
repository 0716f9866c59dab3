"""Records GPT-2 and DistilGPT-2 for the figures in docs/audit.md.

python python/recordings/audit_rows.py rows rows.arrow             # pairs of real rows, for simulated engines
python python/recordings/audit_rows.py transformers steps.arrow    # transformers' own assisted generation
"""

import argparse
from typing import Any

import torch
from transformers import AutoTokenizer

import draftgate
from draftgate.transformers import record
from models import DRAFTER, END_OF_TEXT, TARGET, load

PROMPTS = [
    "The history of the bicycle begins in",
    "Once upon a time, in a small village by the sea,",
    "The study, published on Monday, found that",
    "To install the program, first",
    "The final minutes of the match were",
    "A good soup starts with",
    "The central bank said on Friday that",
    "She opened the letter and",
]
SAMPLING: dict[str, Any] = {"do_sample": True, "temperature": 0.8, "top_k": 50, "top_p": 0.9}
NEW_TOKENS = 64


@torch.no_grad()
def record_rows(path: str, texts: int) -> None:
    """Sample texts from the target, and save both models' rows at each place as a round with one draft."""
    tokenizer: Any = AutoTokenizer.from_pretrained(TARGET)
    target: Any = load(TARGET)
    drafter = load(DRAFTER)
    length = min(len(tokenizer.encode(prompt)) for prompt in PROMPTS)
    prompts = torch.tensor([tokenizer.encode(PROMPTS[text % len(PROMPTS)])[:length] for text in range(texts)])
    output = target.generate(
        prompts,
        max_new_tokens=NEW_TOKENS,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
        **SAMPLING,
    )
    with draftgate.Recorder(path, top=128) as recorder:
        for index, text in enumerate(output.sequences):
            draft_logits = drafter(text[None]).logits[0, length - 1 :]
            for place in range(NEW_TOKENS - 1):
                logits = torch.stack([step[index] for step in output.logits[place : place + 2]])
                token = text[length + place, None]
                recorder.record([index], token, [1], logits, draft_logits=draft_logits[place, None], emitted=[token])


def record_transformers(path: str, texts: int, ensemble_weight: float | None) -> None:
    tokenizer: Any = AutoTokenizer.from_pretrained(TARGET)
    target: Any = load(TARGET)
    drafter: Any = load(DRAFTER)
    drafter.generation_config.update(
        num_assistant_tokens=3, num_assistant_tokens_schedule="constant", assistant_confidence_threshold=0
    )
    options = SAMPLING | {"max_new_tokens": NEW_TOKENS, "pad_token_id": END_OF_TEXT}
    with record(target, path):
        for text in range(texts):
            prompt = tokenizer(PROMPTS[text % len(PROMPTS)], return_tensors="pt")
            target.generate(**prompt, assistant_model=drafter, assistant_ensemble_weight=ensemble_weight, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["rows", "transformers"])
    parser.add_argument("path")
    parser.add_argument("--texts", type=int, default=32, help=f"how many, of up to {NEW_TOKENS} tokens each")
    parser.add_argument("--ensemble-weight", type=float, help="switch on transformers' lossy verification")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    if arguments.what == "rows":
        record_rows(arguments.path, arguments.texts)
    else:
        record_transformers(arguments.path, arguments.texts, arguments.ensemble_weight)


if __name__ == "__main__":
    main()
