"""Which of model.generate's arguments are honoured. Those that a later transformers adds are refused."""

from typing import Any, NamedTuple

from transformers import GenerationConfig

# This is the longest chain that a Sampler verifies.
MAX_DRAFTS = 64

_HONOURED = frozenset(
    {
        # The inputs.
        *("input_ids", "attention_mask", "pad_token_id", "bos_token_id", "eos_token_id"),
        # The end of the output.
        *("max_length", "max_new_tokens", "min_length", "min_new_tokens"),
        *("max_time", "stop_strings", "stopping_criteria"),
        # The law.
        *("do_sample", "temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"),
        *("repetition_penalty", "no_repeat_ngram_size", "bad_words_ids", "sequence_bias"),
        *("suppress_tokens", "begin_suppress_tokens", "forced_bos_token_id", "forced_eos_token_id"),
        *("exponential_decay_length_penalty", "remove_invalid_values", "renormalize_logits"),
        # The result.
        *("num_return_sequences", "return_dict_in_generate", "output_scores", "output_logits"),
        # The drafts.
        *("num_assistant_tokens", "prompt_lookup_num_tokens", "max_matching_ngram_size"),
        # These do nothing in model.generate either, without beams, an encoder or compilation.
        *("length_penalty", "early_stopping", "decoder_start_token_id", "disable_compile"),
        *("transformers_version", "_from_model_config"),
    }
)

# These are honoured with the listed values alone. Any other argument must be None.
_HONOURED_VALUES: dict[str, tuple[Any, ...]] = {
    "num_assistant_tokens_schedule": ("constant", "heuristic", "heuristic_transient"),
    "assistant_confidence_threshold": (0,),
    # Older configs have the default of these two written out. They concern a change of vocabulary.
    "assistant_lookbehind": (10,),
    "target_lookbehind": (10,),
    "use_cache": (True,),
    "cache_implementation": ("dynamic", "hybrid"),
    "logits_processor": ([],),
    "num_beams": (1,),
    "num_beam_groups": (1,),
    "diversity_penalty": (0,),
    "penalty_alpha": (0,),
    "guidance_scale": (1,),
    "encoder_repetition_penalty": (1,),
    "encoder_no_repeat_ngram_size": (0,),
    **dict.fromkeys(("output_attentions", "output_hidden_states", "token_healing", "synced_gpus"), (False,)),
    **dict.fromkeys(("use_mtp", "is_assistant", "low_memory"), (False,)),
}

_CONFIG_FIELDS = tuple(vars(GenerationConfig()))  # type: ignore[no-untyped-call]


class DraftLimits(NamedTuple):
    """The most drafts in a round from the assistant and from prompt lookup, or 0 where there is no such drafter."""

    assistant_tokens: int
    lookup_tokens: int
    lookup_ngram: int
    # If set, every round has as many drafts as it may, whatever they cost.
    is_constant: bool


def refuse_arguments(model: Any, config: Any, arguments: dict[str, Any]) -> None:
    """Raise ValueError with the name of everything that cannot be honoured, in the call or in either config."""
    refused = []
    for name in sorted({*arguments, *_CONFIG_FIELDS} - _HONOURED):
        value = given(name, arguments, config, model.generation_config)
        values = _HONOURED_VALUES.get(name, ())
        if value is None or value in values:
            continue
        origin = "" if name in arguments else " in the generation config"
        expected = " or ".join(map(repr, values or [None]))
        refused.append(f"{name}{origin} (expected {expected})")
    if refused:
        raise ValueError(f"draftgate's generate cannot honour {', '.join(refused)}")


def draft_limits(model: Any, assistant: Any, config: Any, arguments: dict[str, Any]) -> DraftLimits:
    configs = (config, model.generation_config)
    with_assistant = (*configs, getattr(assistant, "generation_config", None))

    def count(name: str, default: int, places: tuple[Any, ...], least: int = 1) -> int:
        value = given(name, arguments, *places)
        if value is None:
            return default
        if not isinstance(value, int) or value < least:
            raise ValueError(f"{name} is {value!r}, expected a whole number from {least}")
        return min(value, MAX_DRAFTS)

    assistant_tokens = 0 if assistant is None else count("num_assistant_tokens", 20, with_assistant)
    return DraftLimits(
        assistant_tokens=assistant_tokens,
        # Whoever brings an assistant wants drafts, and where the text repeats itself lookup makes them for nothing.
        lookup_tokens=count("prompt_lookup_num_tokens", assistant_tokens, configs, least=0),
        lookup_ngram=count("max_matching_ngram_size", 4, configs),
        is_constant=given("num_assistant_tokens_schedule", arguments, *with_assistant) == "constant",
    )


def given(name: str, arguments: dict[str, Any], *configs: Any) -> Any:
    """Return an argument even if it is None, which unsets it, or else the first config's value that is set."""
    if name in arguments:
        return arguments[name]
    values = (getattr(config, name, None) for config in configs)
    return next((value for value in values if value is not None), None)
