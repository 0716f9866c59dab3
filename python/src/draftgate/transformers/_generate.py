"""The entry point. transformers prepares the call, so every argument keeps its meaning, and we run the loop."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from transformers import StopStringCriteria

from ._arguments import DraftLimits, draft_limits, given, refuse_arguments
from ._costs import Costs
from ._draft_length import DraftLength
from ._drafting import Assistant
from ._grammar import Matcher, compile_schema
from ._lookup import Lookup
from ._model import CachedModel
from ._output import Output
from ._processors import Processors
from ._request import Request
from ._rounds import Rounds
from ._samplers import borrow_sampler
from ._suitability import refuse_model, refuse_prompts, refuse_vocabularies

_RULES = ("block", "token", "invariant")
# This is 2**64 over the golden ratio. With it, no sequence of one small seed repeats a sequence of another.
_SEED_STRIDE = 0x9E3779B97F4A7C15


def generate(
    model: Any,
    inputs: torch.Tensor | None = None,
    generation_config: Any = None,
    *,
    assistant_model: Any = None,
    streamer: Any = None,
    seed: int | Sequence[int] | None = None,
    rule: Literal["block", "token", "invariant"] = "block",
    json_schema: Any = None,
    grammar: Any = None,
    tokenizer: Any = None,
    assistant_tokenizer: Any = None,
    **arguments: Any,
) -> Any:
    """Do what `model.generate` does, with drafts wherever they pay. What it cannot honour raises ValueError.

    - `assistant_model`, `prompt_lookup_num_tokens` or both make the drafts, for a batch too.
    - `seed` is one number, or one for each returned sequence. Without it, torch's generator gives one.
    - `rule` verifies sampled drafts. Under "invariant", a seed gives the same text with any drafter or none.
    - `json_schema` makes the output fit a schema, and needs `tokenizer`. `grammar` is any compiled XGrammar grammar.
    """
    if rule not in _RULES:
        raise ValueError(f"rule is {rule!r}, expected one of {_RULES}")
    if json_schema is not None and grammar is not None:
        raise ValueError("both json_schema and grammar are given, expected at most one of them")
    refuse_arguments(model, generation_config, arguments)
    refuse_model("model", model)
    if assistant_model is not None:
        refuse_model("assistant_model", assistant_model)
        refuse_vocabularies(model, assistant_model, tokenizer, assistant_tokenizer)
    limits = draft_limits(model, assistant_model, generation_config, arguments)
    # Left in, this would make transformers apply the limits of its own assisted generation.
    if arguments.get("prompt_lookup_num_tokens") is not None:
        del arguments[
            "prompt_lookup_num_tokens"
        ]  # transformers withholds the tokenizer from a custom loop, and then refuses stop strings for the lack of one.
    stop_strings = given("stop_strings", arguments, generation_config, model.generation_config)
    if stop_strings is not None:
        if tokenizer is None:
            raise ValueError("stop_strings is given without tokenizer, expected both")
        criterion = StopStringCriteria(tokenizer, stop_strings)
        arguments["stopping_criteria"] = [criterion, *(arguments.get("stopping_criteria") or [])]
        arguments["stop_strings"] = None

    call = _Call(assistant_model, streamer, seed, rule, json_schema, grammar, tokenizer, limits)
    return model.generate(inputs, generation_config, custom_generate=call.decode, **arguments)


@dataclass
class _Call:
    """The arguments that transformers does not pass on to a custom loop."""

    assistant_model: Any
    streamer: Any
    seed: Any
    rule: Literal["block", "token", "invariant"]
    json_schema: Any
    grammar: Any
    tokenizer: Any
    limits: DraftLimits

    def decode(
        self,
        model: Any,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_arguments: Any,
    ) -> Any:
        requests = _make_requests(input_ids, model_arguments.get("attention_mask"))
        refuse_prompts("model", model, requests, generation_config.max_length)
        if self.assistant_model is not None:
            refuse_prompts("assistant_model", self.assistant_model, requests, generation_config.max_length)
        target = CachedModel(model)
        output = Output(requests, input_ids, generation_config, logits_processor, stopping_criteria, self.streamer)
        stop_tokens = [token for token in sorted(output.stop_tokens) if 0 <= token < target.vocab_size]
        self._equip(requests, target.vocab_size, stop_tokens)

        is_sampled = bool(generation_config.do_sample)
        seeds = _seeds(self.seed, len(requests), is_sampled)
        processors = Processors(
            logits_processor, is_sampled, input_ids.shape[1], target.vocab_size, stop_tokens, output.max_tokens
        )
        needs_q = is_sampled and self.rule != "invariant"
        # Where q is read, the draft length decides which random numbers make the text, so no clock may choose it.
        costs = Costs(model, self.assistant_model, is_measured=self.seed is None and not needs_q)
        with borrow_sampler(len(requests), target.vocab_size, target.logits_device) as sampler:
            for request, seed in zip(requests, seeds, strict=True):
                sampler.start(request.slot, {**processors.settings(request), "seed": seed, "rule": self.rule})
            assistant = None
            if self.assistant_model is not None:
                assistant = Assistant(CachedModel(self.assistant_model, target), sampler, processors, costs, needs_q)
            Rounds(sampler, target, assistant, DraftLength(self.limits, costs), processors, costs, output).run(requests)
        return output.finish()

    def _equip(self, requests: list[Request], vocab_size: int, stop_tokens: list[int]) -> None:
        grammar = self.grammar
        if self.json_schema is not None:
            grammar = compile_schema(self.json_schema, self.tokenizer, vocab_size)
        for request in requests:
            if grammar is not None:
                request.matcher = Matcher(grammar, stop_tokens)
            if self.limits.lookup_tokens:
                request.lookup = Lookup(self.limits.lookup_tokens, self.limits.lookup_ngram)


def _make_requests(input_ids: torch.Tensor, attention_mask: torch.Tensor | None) -> list[Request]:
    if attention_mask is None:
        attention_mask = torch.ones_like(input_ids)
    if attention_mask.shape != input_ids.shape:
        raise ValueError(f"attention_mask has the shape {tuple(attention_mask.shape)}, expected that of input_ids")
    if input_ids.numel() == 0:
        raise ValueError("input_ids is empty, expected at least one token in each of at least one prompt")
    if not attention_mask[:, -1].all():
        raise ValueError("attention_mask hides a prompt's last token, expected padding_side='left' in the tokenizer")
    rows = zip(input_ids.tolist(), attention_mask.bool().tolist(), strict=True)
    return [Request(slot, prompt, is_visible) for slot, (prompt, is_visible) in enumerate(rows)]


def _seeds(seed: Any, count: int, is_sampled: bool) -> list[int]:
    if seed is None:
        # Greedy decoding leaves torch's generator alone, as model.generate does.
        seed = int(torch.randint(2**63 - 1, (), device="cpu")) if is_sampled else 0
    if hasattr(seed, "tolist"):
        seed = seed.tolist()
    if not isinstance(seed, Sequence):
        return [(operator.index(seed) + index * _SEED_STRIDE) % 2**64 for index in range(count)]
    if len(seed) != count:
        raise ValueError(f"seed has {len(seed)} entries, expected one for each of the {count} returned sequences")
    return [operator.index(entry) % 2**64 for entry in seed]
