"""generate with a real pair of models and their tokenizer, briefly."""

import json

import jsonschema
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextIteratorStreamer

from draftgate.transformers import generate
from tiny_models import always, calls_of

pytestmark = pytest.mark.usefixtures("library")

SCHEMA = {
    "type": "object",
    "properties": {"animal": {"enum": ["cat", "dog"]}, "age": {"type": "integer", "minimum": 1, "maximum": 30}},
    "required": ["animal", "age"],
}


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-360M", padding_side="left", pad_token="<|endoftext|>")


@pytest.fixture(scope="module")
def model():
    return AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-360M", dtype=torch.float32)


@pytest.fixture(scope="module")
def drafting():
    assistant = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M", dtype=torch.float32)
    return {"assistant_model": assistant, **always(3)}


def test_greedy_text_is_the_models_own(tokenizer, model, drafting):
    batch = tokenizer(["The three primary colors are", "def is_prime(n):\n"], padding=True, return_tensors="pt")
    with calls_of(model) as calls:
        found = generate(model, **batch, max_new_tokens=12, **drafting)
    assert torch.equal(found, model.generate(**batch, max_new_tokens=12))
    assert len(calls) < 12


def test_sampled_text_fits_a_schema(tokenizer, model, drafting):
    batch = tokenizer("My dog, as JSON:", return_tensors="pt")
    arguments = {"max_new_tokens": 40, "do_sample": True, "num_return_sequences": 2, "seed": 7}
    sequences = generate(model, **batch, **arguments, **drafting, json_schema=SCHEMA, tokenizer=tokenizer)
    for text in tokenizer.batch_decode(sequences[:, batch.input_ids.shape[1] :], skip_special_tokens=True):
        jsonschema.validate(json.loads(text), SCHEMA)
    with pytest.raises(ValueError, match="json_schema cannot be compiled"):
        generate(model, **batch, **arguments, json_schema={"type": "animal"}, tokenizer=tokenizer)


def test_a_stop_string_ends_a_stream_within_a_round(tokenizer, model):
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True)
    batch = tokenizer("red green blue white red green blue white red", return_tensors="pt")
    arguments = {"max_new_tokens": 12, "stop_strings": "blue", "tokenizer": tokenizer, "prompt_lookup_num_tokens": 4}
    with calls_of(model) as calls:
        generate(model, **batch, **arguments, **always(4), streamer=streamer)
    assert "".join(streamer) == " green blue"
    assert len(calls) == 1
