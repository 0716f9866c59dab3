"""Generate JSON that fits a schema: DistilGPT-2 drafts, GPT-2 scores, XGrammar masks, and draftgate verifies.

pip install './python[examples]'
python python/examples/generate_json.py --seed 7
"""

import argparse
import json
from typing import Any

import torch
import xgrammar
from transformers import AutoModelForCausalLM, AutoTokenizer

import draftgate

PROMPT = 'Pets as JSON.\n{"name": "Tom", "animal": "cat", "age": 3}\n{"name": "Rex", "animal": "dog", "age": 11}\n'
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "animal": {"enum": ["cat", "dog", "horse", "rabbit"]},
        "age": {"type": "integer", "minimum": 1, "maximum": 30},
    },
    "required": ["name", "animal", "age"],
    "additionalProperties": False,
}
DRAFTS = 4


class Models:
    """Each call reads the whole text again. An engine would keep a cache, and cut it back to `accepted`."""

    def __init__(self) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained("openai-community/gpt2")
        self.target: Any = AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
        self.drafter: Any = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        self.vocab: int = self.target.config.vocab_size
        info = xgrammar.TokenizerInfo.from_huggingface(self.tokenizer, vocab_size=self.vocab)
        self.grammar = xgrammar.GrammarCompiler(info).compile_json_schema(json.dumps(SCHEMA), any_whitespace=False)


@torch.no_grad()
def last_rows(model: Any, text: list[int], rows: int) -> torch.Tensor:
    logits: torch.Tensor = model(torch.tensor([text]), logits_to_keep=rows).logits[0]
    return logits


def draft(models: Models, text: list[int], temperature: float, random: torch.Generator) -> tuple[list[int], Any]:
    drafts: list[int] = []
    rows = []
    for _ in range(DRAFTS):
        rows.append(last_rows(models.drafter, text + drafts, 1)[0])
        if temperature == 0:
            drafts.append(int(rows[-1].argmax()))
        else:
            drafts.append(int(torch.multinomial((rows[-1] / temperature).softmax(-1), 1, generator=random)))
    return drafts, torch.stack(rows)


def masks(models: Models, matcher: Any, drafts: list[int]) -> Any:
    """Rows after a draft that the grammar forbids are never needed, so they stay as they are."""
    bits = xgrammar.allocate_token_bitmask(len(drafts) + 1, models.vocab)
    ahead = matcher.fork()
    for row in range(len(drafts) + 1):
        ahead.fill_next_token_bitmask(bits, row)
        if row == len(drafts) or not ahead.accept_token(drafts[row]) or ahead.is_terminated():
            break
    return bits


def generate(stage: draftgate.Client, models: Models, temperature: float, seed: int) -> tuple[str, int]:
    """Return the text, and the number of rounds that it took."""
    prompt = models.tokenizer.encode(PROMPT)
    text = list(prompt)
    matcher = xgrammar.GrammarMatcher(models.grammar)
    rounds = 0
    random = torch.Generator().manual_seed(seed)
    settings: draftgate.Settings = {"seed": seed, "temperature": temperature}
    settings["stop_tokens"] = [models.tokenizer.eos_token_id]
    while not matcher.is_terminated():
        drafts, draft_logits = draft(models, text, temperature, random)
        logits = last_rows(models.target, text + drafts, DRAFTS + 1)
        mask = masks(models, matcher, drafts)
        verdicts = stage.verify(
            ["pet"], drafts, [DRAFTS], logits, draft_logits=draft_logits, mask=mask, settings=settings
        )
        for token in verdicts.tokens[0]:
            if not matcher.accept_token(token):
                raise RuntimeError(f"token {token} breaks the grammar")
        text += verdicts.tokens[0]
        rounds += 1
    return str(models.tokenizer.decode(text[len(prompt) :], skip_special_tokens=True)), rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with draftgate.start() as stage:
        text, rounds = generate(stage, Models(), arguments.temperature, arguments.seed)
    print(f"{text}\n({rounds} rounds)")


if __name__ == "__main__":
    main()
