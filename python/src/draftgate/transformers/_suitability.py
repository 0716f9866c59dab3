"""Refusals of the models for which the loop would give a wrong text."""

from typing import Any

from ._cache import foreign_layers
from ._model import forward_parameters
from ._request import Request


def refuse_model(name: str, model: Any) -> None:
    """Raise ValueError unless a model is a decoder whose cache can be rolled back."""
    if model.config.is_encoder_decoder:
        raise ValueError(f"{name} is an encoder-decoder, expected a decoder-only model")
    config = model.config.get_text_config(decoder=True)
    kinds = foreign_layers(config)
    has_own_cache = "cache" not in forward_parameters(model) or not model._supports_default_dynamic_cache()
    if kinds or has_own_cache:
        described = ", ".join(sorted(kinds)) or f"that of {type(model).__name__}"
        raise ValueError(f"the cache of {name} ({described}) cannot be rolled back, expected keys and values alone")
    # PEFT adds a learned prompt in a step of model.generate that a custom loop does not take.
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise ValueError(f"{name} has a learned prompt, expected an adapter that only changes weights")


def refuse_vocabularies(model: Any, assistant: Any, tokenizer: Any, assistant_tokenizer: Any) -> None:
    """Models of one family may pad one vocabulary to different widths. Their tokenizers must then show it."""
    if assistant_tokenizer is not None:
        if tokenizer is None or tokenizer.get_vocab() != assistant_tokenizer.get_vocab():
            raise ValueError("assistant_tokenizer is given, expected a tokenizer beside it with the same vocabulary")
        return
    expected, found = (each.config.get_text_config(decoder=True).vocab_size for each in (model, assistant))
    if found != expected:
        raise ValueError(
            f"assistant_model has {found} tokens, expected the model's {expected}, "
            "or else tokenizer and assistant_tokenizer with one vocabulary"
        )


def refuse_prompts(name: str, model: Any, requests: list[Request], max_length: int) -> None:
    """Raise ValueError if a model would give these prompts the wrong positions."""
    is_batch = len(requests) > 1 or len(requests[0].text) < len(requests[0].padded_prompt)
    if is_batch and "position_ids" not in forward_parameters(model):
        raise ValueError(f"{name} takes no position_ids, expected one prompt without padding for such a model")
    rope = getattr(model.config.get_text_config(decoder=True), "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return
    switch = rope["original_max_position_embeddings"]
    if min(len(request.text) for request in requests) <= switch < max_length - 1:
        raise ValueError(
            f"max_new_tokens takes {name} past {switch} tokens, where its longrope makes the cache wrong, "
            "expected a text that stays on one side of that length"
        )
