from importlib import metadata

import pytest
from vllm import EngineArgs

import engines


def configure(target, **arguments):
    return EngineArgs(model=str(target), **engines.ARGUMENTS, **arguments).create_engine_config()


@pytest.mark.parametrize("extra", [{}, {"draftgate": False}])
def test_it_is_off_unless_asked_for(target, extra):
    config = configure(target, additional_config=extra)
    assert config.parallel_config.worker_cls.startswith("vllm.")
    assert config.scheduler_config.scheduler_cls is None


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ("yes", {}, "expected true, or options"),
        ({"rules": "block"}, {}, "has the option 'rules', expected rule or record"),
        ({"rule": "magicmtp"}, {}, "expected one of block, token, invariant"),
        ({"rule": "token", "record": "x"}, {}, "both record and rule"),
        (True, {"enable_trace_replay": True}, "cannot be combined with enable_trace_replay"),
        (True, {"scheduler_cls": "mine.Scheduler"}, "cannot be combined with scheduler_cls mine.Scheduler"),
        (True, {"worker_cls": "mine.Worker"}, "cannot be combined with worker_cls mine.Worker"),
    ],
)
def test_what_cannot_work_is_refused_by_name(target, options, arguments, message):
    with pytest.raises(ValueError, match=message):
        configure(target, additional_config={"draftgate": options}, **arguments)


def test_another_method_of_rejection_is_refused(target, speculation):
    method = speculation["model"] | {"rejection_sample_method": "block"}
    with pytest.raises(ValueError, match="rejection_sample_method block, since its own rule is invariant"):
        configure(target, additional_config={"draftgate": {"rule": "invariant"}}, speculative_config=method)


def test_a_version_that_was_not_tested_is_refused_only_when_asked_for(target, monkeypatch):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "0.36.0" if name == "vllm" else version(name))
    configure(target)
    with pytest.raises(ValueError, match=r"tested with vLLM 0\.35\.0, and this is 0\.36\.0"):
        configure(target, additional_config={"draftgate": True})
