"""The invariant rule with GPT-2 live, and the filter order of transformers against its own code."""

import numpy as np
import pytest

import draftgate

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import invariance  # noqa: E402
import models  # noqa: E402

pytestmark = pytest.mark.usefixtures("library")


@pytest.fixture(scope="module")
def drafter():
    return models.load(models.DRAFTER)


@pytest.mark.parametrize("settings", invariance.SETTINGS.values(), ids=invariance.SETTINGS)
def test_a_seed_has_one_text_however_it_is_drafted(drafter, settings):
    prompt = transformers.AutoTokenizer.from_pretrained(models.TARGET).encode("The cat sat on the mat. The dog sat on")
    target = models.load(models.TARGET)
    texts = dict(invariance.texts_from_the_same_logits(target, drafter, prompt, settings | {"seed": 3}, tokens=14))
    assert len(texts) == 6
    assert len(set(texts["no drafter"])) > 5
    assert texts == dict.fromkeys(texts, texts["no drafter"])


def law_of(logits, settings):
    with draftgate.Sampler(1, len(logits)) as sampler:
        sampler.start(0, settings | {"logprobs_mode": "processed", "logprob_token_ids": range(len(logits))})
        return np.exp(sampler.verify([0], [], 0, [logits]).chosen_logprobs[0, 0])


def test_the_transformers_order_is_that_of_its_generate():
    config = transformers.GPT2Config(vocab_size=300, n_embd=16, n_layer=1, n_head=1, initializer_range=0.5)
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(config).eval()
    random = np.random.default_rng(0)
    differs_from_vllm = 0
    for token in range(60):
        settings = {
            "temperature": random.uniform(0.5, 1.5),
            "top_k": int(random.integers(2, 60)),
            "top_p": random.uniform(0.5, 0.95),
            "min_p": random.uniform(0, 0.3),
        }
        outputs = {"output_scores": True, "output_logits": True, "return_dict_in_generate": True}
        result = model.generate(torch.tensor([[token]]), do_sample=True, max_new_tokens=1, **outputs, **settings)
        logits = result.logits[0][0].numpy()
        theirs = result.scores[0][0].softmax(0).numpy()
        np.testing.assert_allclose(law_of(logits, settings | {"filter_order": "transformers"}), theirs, atol=1e-5)
        differs_from_vllm += not np.allclose(law_of(logits, settings), theirs, atol=1e-5)
    assert differs_from_vllm > 10
