import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import openai
import pytest

import engines
from test_offline import GREEDY, PROMPTS

START_SECONDS = 600


def flags(arguments):
    for name, value in arguments.items():
        if name != "disable_log_stats":
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                yield f"--{flag}" if value else f"--no-{flag}"
            else:
                yield f"--{flag}={json.dumps(value) if isinstance(value, dict) else value}"


@pytest.fixture(scope="module")
def complete(target, speculation):
    """Start `vllm serve` with the one flag, and return a function that asks it for a completion."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = engines.ARGUMENTS | {"host": "127.0.0.1", "port": port, "speculative_config": speculation["model"]}
    arguments["async_scheduling"] = True  # As it is by default on a GPU.
    command = [Path(sys.executable).with_name("vllm"), "serve", target, *flags(arguments)]
    command += ["--logits-processors", "processors:Scale", "--additional-config", '{"draftgate": true}']
    server = subprocess.Popen(command, env=os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"})
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)

    def complete_prompt(prompt, regex=None, extra_args=None, **parameters):
        parameters |= {"structured_outputs": regex and {"regex": regex}, "vllm_xargs": extra_args}
        return client.completions.create(model=str(target), prompt=prompt, extra_body=parameters).choices

    try:
        wait_until_up(server, client)
        yield complete_prompt
    finally:
        server.terminate()
        server.wait(60)


def wait_until_up(server, client):
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            client.models.list()
            return
        except openai.APIConnectionError:
            time.sleep(0.5)
    pytest.fail("vllm serve did not start")


def test_greedy_text_is_stock_vllms(complete, stock):
    for (prompt, parameters), expected in zip(GREEDY, stock.generate(GREEDY), strict=True):
        [choice] = complete(prompt, **parameters)
        assert (choice.text, choice.finish_reason) == (expected.text, expected.finish), parameters


def test_logprobs_are_stock_vllms(complete, stock):
    parameters = {"temperature": 0, "max_tokens": 8, "logprobs": 3}
    [choice] = complete(PROMPTS[0], **parameters)
    [expected] = stock.generate([(PROMPTS[0], parameters)])
    logprobs = [place[token][0] for token, place in zip(expected.tokens, expected.logprobs, strict=True)]
    assert choice.logprobs.token_logprobs == pytest.approx(logprobs, abs=1e-4)


def test_a_seed_gives_its_text_again(complete):
    first, again = ([choice.text for choice in complete("abc", seed=3, n=3, max_tokens=12)] for _ in range(2))
    assert first == again
    assert len(set(first)) == 3


def test_a_bad_row_is_reported_and_the_server_goes_on(complete):
    with pytest.raises(openai.APIStatusError, match="Sampling failed: its logits hold NaN"):
        complete("abc", extra_args={"scale": 3e38})
    assert complete("abc", max_tokens=2, ignore_eos=True)[0].finish_reason == "length"
