import json
import subprocess

import pytest
import torch

from draftgate.transformers import record
from tiny_models import disturbed, prompts, tiny_model

SAMPLING = {"do_sample": True, "temperature": 0.8, "top_k": 8, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.2}


@pytest.fixture(scope="module")
def model():
    return tiny_model()


def texts(model, **options):
    torch.manual_seed(0)
    return [
        model.generate(**prompts(n), max_new_tokens=20, min_new_tokens=15, **options)[0, n:].tolist() for n in (4, 9)
    ]


def audit(binary, path):
    return json.loads(subprocess.run([binary, "audit", path, "--json"], capture_output=True).stdout)


@pytest.mark.parametrize("sampling", [SAMPLING, {"do_sample": False}], ids=["sampled", "greedy"])
@pytest.mark.parametrize("drafting", ["model", "lookup"])
def test_transformers_passes_its_audit_and_keeps_its_tokens(binary, tmp_path, model, sampling, drafting):
    # A drafter changes how far it drafts as it goes, so each run has its own.
    drafters = [disturbed(model), disturbed(model)]

    def generate():
        drafter = {"assistant_model": drafters.pop()} if drafting == "model" else {"prompt_lookup_num_tokens": 3}
        return texts(model, **sampling, **drafter)

    with record(model, tmp_path / "steps.arrow", top=12):
        recorded = generate()
    assert recorded == generate()
    findings = audit(binary, tmp_path / "steps.arrow")
    assert findings["passed"] and findings["tokens"] == sum(map(len, recorded)), findings


def test_its_lossy_verification_fails_the_audit(binary, tmp_path, model):
    drafter = disturbed(model, noise=0.2)
    with record(model, tmp_path / "steps.arrow"):
        texts(model, **SAMPLING, assistant_model=drafter, assistant_ensemble_weight=0.2)
    assert audit(binary, tmp_path / "steps.arrow")["cause_names"] == ["filtered_drafts"]


def test_a_processor_that_a_recording_cannot_describe_is_refused(tmp_path, model):
    with record(model, tmp_path / "steps.arrow"), pytest.raises(ValueError, match="NoRepeatNGramLogitsProcessor"):
        texts(model, prompt_lookup_num_tokens=3, no_repeat_ngram_size=2)
