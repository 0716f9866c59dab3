import json
import subprocess

import jsonschema
import pytest
import xgrammar

import draftgate
from generate_json import PROMPT, SCHEMA, Models, generate, last_rows
from record_transformers import record


@pytest.fixture(scope="module")
def models():
    return Models()


def test_greedy_text_equals_plain_decoding(binary, models):
    prompt = models.tokenizer.encode(PROMPT)
    text = list(prompt)
    matcher = xgrammar.GrammarMatcher(models.grammar)
    while not matcher.is_terminated():
        logits = last_rows(models.target, text, 1)
        bits = xgrammar.allocate_token_bitmask(1, models.vocab)
        matcher.fill_next_token_bitmask(bits)
        xgrammar.apply_token_bitmask_inplace(logits, bits)
        text.append(int(logits.argmax()))
        assert matcher.accept_token(text[-1])
    with draftgate.start(binary=binary) as stage:
        speculated, rounds = generate(stage, models, temperature=0, seed=0)
    assert speculated == models.tokenizer.decode(text[len(prompt) :], skip_special_tokens=True)
    assert rounds < len(text) - len(prompt)


def test_sampled_text_fits_the_schema(binary, models):
    with draftgate.start(binary=binary) as stage:
        jsonschema.validate(json.loads(generate(stage, models, temperature=1, seed=7)[0]), SCHEMA)


def test_transformers_passes_its_audit(binary, tmp_path):
    record(str(tmp_path / "steps.arrow"), rounds=20)
    audit = subprocess.run([binary, "audit", tmp_path / "steps.arrow", "--json"], capture_output=True, check=True)
    findings = json.loads(audit.stdout)
    assert findings["passed"] and findings["too_few_rounds"] and findings["rounds"] >= 20
