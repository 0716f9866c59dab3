"""Record Hugging Face transformers' assisted generation, with GPT-2 and DistilGPT-2, for `pipeline audit`.

python python/examples/record_transformers.py steps.arrow
pipeline audit steps.arrow

A round takes about 2 MB of the file.
"""

import argparse
from typing import Any
from unittest import mock

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.generation import utils as generation

import draftgate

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
SETTINGS: dict[str, Any] = {"temperature": 0.8, "top_k": 50, "top_p": 0.95}


class Tap:
    """Gathers a round from three places in `generate`, and changes none of them."""

    def __init__(self, recorder: draftgate.Recorder) -> None:
        self.recorder = recorder
        self.request = 0
        self.rounds = 0
        self._verify = generation._speculative_sampling
        self._logits: torch.Tensor | None = None
        self._drafts: Any = []
        self._draft_logits: torch.Tensor | None = None

    def keep_logits(self, _model: Any, _inputs: Any, outputs: Any) -> None:
        self._logits = outputs.logits[0].clone()  # The settings are about to be applied to them in place.

    def keep_drafts(self, text: torch.Tensor, draft_logits: torch.Tensor, count: int, *rest: Any, **named: Any) -> Any:
        self._drafts = text[0, -count:]
        self._draft_logits = draft_logits[0]
        return self._verify(text, draft_logits, count, *rest, **named)

    def put(self, tokens: torch.Tensor) -> None:
        """As a streamer, this hears of the prompt and then of each round's output."""
        if self._logits is None:
            return
        count = len(self._drafts)
        # The drafter's logits come with its temperature and filters applied already.
        settings: Any = SETTINGS | {"draft_temperature": 1}
        self.recorder.record(
            [self.request],
            self._drafts,
            [count],
            self._logits[-count - 1 :],
            draft_logits=self._draft_logits,
            settings=settings,
            emitted=[tokens.reshape(-1)],
        )
        self.rounds += 1
        self._logits = None
        self._drafts = []
        self._draft_logits = None

    def end(self) -> None:
        self.request += 1


def record(path: str, rounds: int, **options: Any) -> None:
    tokenizer: Any = AutoTokenizer.from_pretrained("openai-community/gpt2")
    target: Any = AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    drafter: Any = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    drafter.generation_config.update(
        num_assistant_tokens=4, num_assistant_tokens_schedule="constant", assistant_confidence_threshold=0
    )
    options |= SETTINGS | {"do_sample": True, "max_new_tokens": 96, "pad_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    with draftgate.Recorder(path) as recorder:
        tap = Tap(recorder)
        target.register_forward_hook(tap.keep_logits)
        with mock.patch.object(generation, "_speculative_sampling", tap.keep_drafts):
            while tap.rounds < rounds:
                prompt = tokenizer(PROMPTS[tap.request % len(PROMPTS)], return_tensors="pt")
                target.generate(**prompt, assistant_model=drafter, streamer=tap, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path")
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--ensemble-weight", type=float, help="switch on transformers' lossy verification")
    arguments = parser.parse_args()
    record(arguments.path, arguments.rounds, assistant_ensemble_weight=arguments.ensemble_weight)


if __name__ == "__main__":
    main()
