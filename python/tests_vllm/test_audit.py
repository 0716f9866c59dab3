"""Records vLLM's own samplers through the plug-in, and audits them. `-s` shows each audit."""

import json
import os
import subprocess
from pathlib import Path

import pytest

PROMPTS = ["the cat sat on the mat. the cat sat on the", "abc abc abc abc ab", "1, 2, 3, 4,", "z"]
SAMPLING = [
    {"temperature": 0.8, "top_k": 20, "top_p": 0.9},
    {"temperature": 1.0},
    {"temperature": 1.2, "top_p": 0.8, "repetition_penalty": 1.3, "frequency_penalty": 0.2},
    {"temperature": 0.9, "top_k": 10},
]
REQUESTS = 32
# vLLM's sampler is slow on a CPU, so by default this shows little more than hard faults.
TOKENS = int(os.environ.get("DRAFTGATE_AUDIT_TOKENS", "12"))


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    if "DRAFTGATE_BINARY" in os.environ:
        return os.environ["DRAFTGATE_BINARY"]
    path = tmp_path_factory.mktemp("bin") / "pipeline"
    subprocess.run(["go", "build", "-o", path, "./cmd/pipeline"], cwd=Path(__file__).parents[2], check=True)
    return path


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"draft_sample_method": "probabilistic"},
        {"draft_sample_method": "probabilistic", "rejection_sample_method": "block"},
    ],
    ids=["default", "sampled", "block"],
)
def test_stock_vllm_passes_its_audit(start, speculation, binary, tmp_path, options):
    path = tmp_path / "steps.arrow"
    requests = [
        (PROMPTS[i // len(SAMPLING) % len(PROMPTS)], SAMPLING[i % len(SAMPLING)] | {"seed": i, "ignore_eos": True})
        for i in range(REQUESTS - 1)
    ]
    requests.append((PROMPTS[0], {"temperature": 0, "ignore_eos": True}))
    config = {"draftgate": {"record": str(path)}}
    with start(additional_config=config, speculative_config=speculation["model"] | options) as engine:
        completions = engine.generate([(prompt, given | {"max_tokens": TOKENS}) for prompt, given in requests])

    print(subprocess.run([binary, "audit", path], capture_output=True, text=True).stdout)
    audit = subprocess.run([binary, "audit", path, "--json"], capture_output=True, text=True)
    assert audit.returncode == 0, audit.stdout + audit.stderr
    findings = json.loads(audit.stdout)
    # The scheduler cuts what the sampler emitted past max_tokens.
    assert findings["tokens"] >= sum(len(completion.tokens) for completion in completions) == REQUESTS * TOKENS
    assert findings["skipped_rounds"] == 0
    assert not any("not sampled from" in note for note in findings["notes"])
    assert {"drafter_bias", "acceptance", "after_luck", "plain_log_odds"} <= {
        test["name"] for test in findings["tests"]
    }
