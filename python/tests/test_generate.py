"""draftgate's generate against model.generate, on small random models."""

import importlib.metadata
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList, TopKLogitsWarper

from draftgate.transformers import generate
from tiny_models import ARCHITECTURES, EOS, PAD, VOCAB, always, calls_of, disturbed, prompts, tiny_model

pytestmark = pytest.mark.usefixtures("library")

BATCH = prompts(9, 1, 5, 12)


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module", params=["plain", "assistant", "lookup", "chosen"])
def drafting(request, model):
    return {
        "plain": {},
        "assistant": {"assistant_model": disturbed(model), **always(3)},
        "lookup": {"prompt_lookup_num_tokens": 3, **always(3)},
        "chosen": {"assistant_model": disturbed(tiny_model(num_hidden_layers=1)), "prompt_lookup_num_tokens": 4},
    }[request.param]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_text_is_the_models_own(architecture):
    model = tiny_model(architecture)
    # Bloom takes no position ids, and so no batch.
    batch = prompts(7) if architecture == "bloom" else BATCH
    expected = model.generate(**batch, max_new_tokens=30, min_new_tokens=20)
    drafter = disturbed(model)
    with calls_of(model) as calls:
        found = generate(model, **batch, max_new_tokens=30, min_new_tokens=20, **always(3), assistant_model=drafter)
    assert found.tolist() == expected.tolist()
    assert len(calls) < expected.shape[1] - batch["input_ids"].shape[1]


@pytest.mark.parametrize(
    "arguments",
    [
        {"max_new_tokens": 1},
        {"max_new_tokens": None, "max_length": 19},
        {"eos_token_id": [5, 9, 30], "pad_token_id": 7},
        {"eos_token_id": [5, 9, 30], "min_new_tokens": 7},
        {"eos_token_id": [5, 9, 30], "min_length": 17},
        {"eos_token_id": [5, VOCAB + 3], "min_new_tokens": 7},
        {"eos_token_id": None},
        {"repetition_penalty": 1.7},
        {"repetition_penalty": 0.6, "no_repeat_ngram_size": 2},
        {"repetition_penalty": 1.5, "sequence_bias": {(4,): 3.0, (6,): -2.0}, "suppress_tokens": list(range(20, 30))},
        {"sequence_bias": [[[token, 4], 4.0] for token in range(3, 20)], "repetition_penalty": 1.3},
        {"bad_words_ids": [[EOS], *([token] for token in range(10, 30))]},
        {"bad_words_ids": [[first, second] for first in range(VOCAB) for second in range(first % 2, VOCAB, 2)]},
        {"begin_suppress_tokens": list(range(40)), "suppress_tokens": [41, VOCAB + 1]},
        {"forced_eos_token_id": 8, "min_new_tokens": 16},
        {"exponential_decay_length_penalty": (3, 1.5), "renormalize_logits": True, "remove_invalid_values": True},
    ],
    ids=lambda arguments: "+".join(arguments),
)
def test_arguments_keep_their_meaning(model, drafting, arguments):
    arguments = {"max_new_tokens": 16, **BATCH, **arguments}
    assert generate(model, **arguments, **drafting).tolist() == model.generate(**arguments).tolist()


def test_configs_and_defaults():
    model = tiny_model()
    model.generation_config.repetition_penalty = 1.4
    config = GenerationConfig(max_new_tokens=9, suppress_tokens=list(range(25)), prompt_lookup_num_tokens=2)
    input_ids = prompts(6)["input_ids"]
    assert torch.equal(generate(model, input_ids, config), model.generate(input_ids, config))
    with pytest.warns(UserWarning, match="max_length"):
        assert torch.equal(generate(model, BATCH["input_ids"]), model.generate(BATCH["input_ids"]))
        assert torch.equal(generate(model), model.generate())


def test_a_long_text_outgrows_the_caches_buffers(model):
    arguments = {**prompts(3, 8), "max_new_tokens": 90, "min_new_tokens": 90}
    expected = model.generate(**arguments)
    assert torch.equal(generate(model, **arguments), expected)
    assert torch.equal(generate(model, **arguments, assistant_model=disturbed(model), **always(5)), expected)


def test_drafts_stay_within_both_models_positions():
    model = tiny_model("gpt2", n_positions=24)
    arguments = {**BATCH, "max_new_tokens": 13, "min_new_tokens": 13}
    for drafter in (disturbed(model), tiny_model("gpt2", n_positions=16)):
        assert torch.equal(
            generate(model, **arguments, assistant_model=drafter, **always(6)), model.generate(**arguments)
        )


def test_caches_are_rolled_back_and_finished_sequences_leave(model):
    drafter = disturbed(model)
    with calls_of(model) as target_calls, calls_of(drafter) as drafter_calls:
        generate(model, **BATCH, max_new_tokens=30, eos_token_id=[5, 9], assistant_model=drafter, **always(3))
    assert max(width for _, width in target_calls[1:]) == 4
    assert max(width for _, width in drafter_calls[1:]) == 2
    assert target_calls[-1][0] < target_calls[0][0]


class Recording:
    """A streamer and a stopping criterion, which stops each sequence at a length of its own."""

    def __init__(self):
        self.events = []

    def put(self, tokens):
        self.events.append(("put", tokens.tolist()))

    def end(self):
        self.events.append(("end",))

    def __call__(self, input_ids, scores):
        self.events.append(("criterion", input_ids.tolist()))
        return input_ids.shape[1] == torch.tensor([15, 22, 13, 18])


@pytest.mark.parametrize("eos", [EOS, None])
def test_streamers_and_criteria_get_the_same_calls(model, drafting, eos):
    ours = Recording()
    theirs = Recording()
    arguments = {**BATCH, "max_new_tokens": 16, "eos_token_id": eos}
    found = generate(model, **arguments, **drafting, streamer=ours, stopping_criteria=StoppingCriteriaList([ours]))
    expected = model.generate(**arguments, streamer=theirs, stopping_criteria=StoppingCriteriaList([theirs]))
    assert torch.equal(found, expected)
    assert ours.events == theirs.events


def test_scores_and_logits(model, drafting):
    arguments = {
        **BATCH,
        "max_new_tokens": 12,
        "repetition_penalty": 1.3,
        "eos_token_id": [5, 9],
        "suppress_tokens": [PAD],
    }
    arguments |= {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}
    found = generate(model, **arguments, **drafting)
    expected = model.generate(**arguments)
    assert type(found) is type(expected)
    assert torch.equal(found.sequences, expected.sequences)
    is_live = expected.sequences[:, 12:] != PAD
    assert not is_live.all()
    for name in ("scores", "logits"):
        rows = [torch.stack(result[name], dim=1)[is_live] for result in (found, expected)]
        torch.testing.assert_close(*rows, atol=1e-3, rtol=0)
    # A tensor from inference mode could not be trained on.
    assert not any(tensor.is_inference() for tensor in (found.sequences, *found.scores, *found.logits))


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_beams": 2},
        {"penalty_alpha": 0.6},
        {"guidance_scale": 1.5},
        {"use_cache": False},
        {"cache_implementation": "static"},
        {"past_key_values": object()},
        {"output_attentions": True},
        {"inputs_embeds": torch.zeros(4, 12, 32)},
        {"logits_processor": LogitsProcessorList([TopKLogitsWarper(2)])},
        {"prefix_allowed_tokens_fn": lambda *_: [3]},
        {"assistant_confidence_threshold": 0.4},
        {"assistant_early_exit": 1},
        {"prompt_lookup_num_tokens": -1},
        {"temprature": 0.5},
        {"rule": "magicmtp"},
        {"seed": [1, 2]},
        {"json_schema": {"type": "integer"}},
        {"stop_strings": "."},
        {"grammar": 'root ::= "a"'},
        {"attention_mask": BATCH["attention_mask"].flip(1)},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_what_cannot_be_honoured_is_refused_by_name(model, arguments):
    streamer = Recording()
    with pytest.raises(ValueError, match=next(iter(arguments))):
        generate(model, **(BATCH | arguments), max_new_tokens=3, streamer=streamer)
    assert streamer.events == []


def test_an_older_transformers_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "5.25.1")
    monkeypatch.delattr("transformers.cache_utils.DummyLayer")
    for name in [name for name in sys.modules if name.startswith("draftgate.transformers")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match=r"transformers>=5\.27 is required.*5\.25\.1"):
        importlib.import_module("draftgate.transformers")


def test_a_config_is_refused_unless_the_call_overrides_it():
    model = tiny_model()
    with pytest.raises(ValueError, match="num_beams in the generation config"):
        generate(model, **BATCH, generation_config=GenerationConfig(num_beams=2))
    model.generation_config.num_beams = 2
    with pytest.raises(ValueError, match="num_beams in the generation config"):
        generate(model, **BATCH)
    arguments = {**BATCH, "num_beams": 1, "max_new_tokens": 3}
    assert torch.equal(generate(model, **arguments), model.generate(**arguments))


def test_unsuitable_models_are_refused(model):
    recurrent = tiny_model("mamba", hidden_size=16, num_hidden_layers=1)
    with pytest.raises(ValueError, match=r"cache of model .* cannot be rolled back"):
        generate(recurrent, **BATCH)
    with pytest.raises(ValueError, match=r"cache of assistant_model .* cannot be rolled back"):
        generate(model, **BATCH, assistant_model=recurrent)
    with pytest.raises(ValueError, match="assistant_model has 50 tokens"):
        generate(model, **BATCH, assistant_model=tiny_model(vocab_size=50))
    with pytest.raises(ValueError, match="takes no position_ids"):
        generate(tiny_model("bloom"), **BATCH, max_new_tokens=3)
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0] * 4}
    long_rope = tiny_model("phi3", **ARCHITECTURES["llama"], rope_parameters=rope, original_max_position_embeddings=16)
    with pytest.raises(ValueError, match="past 16 tokens"):
        generate(long_rope, **BATCH, max_new_tokens=6)
    assert torch.equal(generate(long_rope, **BATCH, max_new_tokens=5), long_rope.generate(**BATCH, max_new_tokens=5))


def test_a_learned_prompt_is_refused():
    model = tiny_model()
    model.active_peft_config = SimpleNamespace(is_prompt_learning=True)
    with pytest.raises(ValueError, match="learned prompt"):
        generate(model, **BATCH)


@pytest.mark.parametrize("width", [VOCAB - 8, VOCAB + 8])
def test_an_assistant_may_pad_the_same_vocabulary_differently(model, width):
    drafter = disturbed(model)
    drafter.resize_token_embeddings(width, mean_resizing=False)
    tokenizer = SimpleNamespace(get_vocab=lambda: {"a": 3})
    arguments = {**BATCH, "max_new_tokens": 20}
    drafting = {"assistant_model": drafter, "tokenizer": tokenizer, **always(3)}
    with calls_of(model) as calls:
        found = generate(model, **arguments, **drafting, assistant_tokenizer=tokenizer)
    assert torch.equal(found, model.generate(**arguments))
    assert len(calls) < 20
    with pytest.raises(ValueError, match="assistant_tokenizer"):
        generate(model, **arguments, **drafting, assistant_tokenizer=SimpleNamespace(get_vocab=lambda: {"a": 4}))


def test_bfloat16():
    model = tiny_model().bfloat16()
    arguments = {**prompts(7), "max_new_tokens": 12, "repetition_penalty": 1.2}
    expected = model.generate(**arguments)
    assert torch.equal(generate(model, **arguments), expected)
    cold = {"do_sample": True, "temperature": 1e-3, "seed": 0}
    assert torch.equal(generate(model, **arguments, **cold, assistant_model=disturbed(model), **always(2)), expected)


def test_threads_may_generate_at_once(model):
    batches = [prompts(*range(2, 3 + index % 3)) | {"max_new_tokens": 8} for index in range(6)]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda batch: generate(model, **batch, prompt_lookup_num_tokens=3).tolist(), batches))
    assert found == [model.generate(**batch).tolist() for batch in batches]


def test_bad_logits_raise():
    model = tiny_model()
    model.lm_head.weight.data[5] = torch.nan
    with pytest.raises(RuntimeError, match="sequence 0 failed after 0 tokens: the logits hold NaN"):
        generate(model, **BATCH, max_new_tokens=3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu():
    model = tiny_model().cuda()
    batch = {name: tensor.cuda() for name, tensor in BATCH.items()} | {"max_new_tokens": 24}
    for drafter in (disturbed(model), disturbed(model).cpu()):
        drafting = {"assistant_model": drafter, **always(3)}
        for arguments in ({"repetition_penalty": 1.3}, {"no_repeat_ngram_size": 2}):
            assert torch.equal(generate(model, **batch, **arguments, **drafting), model.generate(**batch, **arguments))
    for rule in ("block", "invariant"):
        sampled = {"max_new_tokens": 12, "do_sample": True, "seed": 3, "rule": rule, **always(3)}
        on_cpu = generate(tiny_model(), **BATCH, **sampled, assistant_model=disturbed(tiny_model()))
        assert torch.equal(generate(model, **BATCH, **sampled, assistant_model=disturbed(model)), on_cpu)
