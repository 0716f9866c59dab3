"""The plug-in's options, and what of vLLM's cannot be combined with them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from importlib import metadata
from typing import Any

# The plug-in reaches into parts of vLLM that change with each release.
TESTED_VERSIONS = ("0.35.0",)

_RULES = ("block", "token", "invariant")
_WORKERS = {
    "vllm.v1.worker.gpu_worker.Worker": "draftgate.vllm._gpu_worker.Worker",
    "vllm.v1.worker.cpu_worker.CPUWorker": "draftgate.vllm._cpu_worker.Worker",
}


@dataclass(frozen=True)
class Options:
    """What the operator gave as `additional_config["draftgate"]`."""

    rule: str = "block"
    # A path: vLLM's own sampler then stays in place, and is recorded there for an audit.
    record: str | None = None

    @classmethod
    def of(cls, config: Any) -> "Options":
        given = config.additional_config["draftgate"]
        if given is True:
            return cls()
        if not isinstance(given, Mapping):
            raise ValueError(f'draftgate is {given!r}, expected true, or options such as {{"rule": "invariant"}}')
        known = [field.name for field in fields(cls)]
        for name in given:
            if name not in known:
                raise ValueError(f"draftgate has the option {name!r}, expected {' or '.join(known)}")
        options = cls(**given)
        if options.rule not in _RULES:
            raise ValueError(f"draftgate's rule is {options.rule!r}, expected one of {', '.join(_RULES)}")
        if "record" in given and not isinstance(options.record, str):
            raise ValueError(f"draftgate's record is {options.record!r}, expected a path")
        if "record" in given and "rule" in given:
            raise ValueError("draftgate has both record and rule, expected one: a recording is of vLLM's own sampler")
        return options


def check_version() -> None:
    version = metadata.version("vllm")
    if version.partition("+")[0] not in TESTED_VERSIONS:
        raise ValueError(f"draftgate was tested with vLLM {', '.join(TESTED_VERSIONS)}, and this is {version}")


def configure(config: Any) -> None:
    """Name our worker and scheduler in a `VllmConfig`, or raise a ValueError that names what is in the way."""
    options = Options.of(config)
    own_conflicts = _sampling_conflicts(config, options) if options.record is None else _recording_conflicts(config)
    refuse([*_conflicts(config), *own_conflicts])
    config.parallel_config.worker_cls = _WORKERS[config.parallel_config.worker_cls]
    if options.record is None:
        scheduler = "AsyncScheduler" if config.scheduler_config.async_scheduling else "Scheduler"
        config.scheduler_config.scheduler_cls = f"draftgate.vllm._scheduler.{scheduler}"


def refuse(conflicts: list[str]) -> None:
    if conflicts:
        raise ValueError(f"draftgate cannot be combined with {', or with '.join(conflicts)}")


def _conflicts(config: Any) -> Iterator[str]:
    from vllm.platforms import current_platform

    parallel = config.parallel_config
    if not (current_platform.is_cuda() or current_platform.is_cpu()):
        yield f"the platform {current_platform.device_name}"
    elif parallel.worker_cls not in _WORKERS:
        yield f"worker_cls {parallel.worker_cls}"
    if config.model_config.runner_type != "generate":
        yield f"the runner {config.model_config.runner_type}, which samples nothing"
    # A request's state would have to move from rank to rank.
    if parallel.enable_batch_sharded_sampling:
        yield "enable_batch_sharded_sampling"
    if parallel.prefill_context_parallel_size > 1:
        yield "prefill_context_parallel_size above 1"
    # These choose tokens in ways of their own.
    if config.watermark_config is not None:
        yield "watermark_config"
    if config.model_config.enable_trace_replay:
        yield "enable_trace_replay"


def _sampling_conflicts(config: Any, options: Options) -> Iterator[str]:
    if config.scheduler_config.scheduler_cls is not None:
        yield f"scheduler_cls {config.scheduler_config.scheduler_cls}"
    if config.model_config.use_fp64_gumbel:
        yield "use_fp64_gumbel"
    speculation = config.speculative_config
    if speculation is not None and speculation.rejection_sample_method not in ("standard", options.rule):
        yield f"rejection_sample_method {speculation.rejection_sample_method}, since its own rule is {options.rule}"


def _recording_conflicts(config: Any) -> Iterator[str]:
    if config.parallel_config.data_parallel_size > 1:
        yield "data_parallel_size above 1, whose engines would share one recording"
