"""Puts draftgate into a worker's model runner."""

from collections.abc import Callable
from typing import Any

from vllm.distributed import get_tensor_model_parallel_rank
from vllm.logger import init_logger
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.sample.sampler import Sampler as StockSampler

from ._options import Options, refuse
from ._recording import RecordedSampler, Recording
from ._sampler import RejectionSampler, Sampler

_log = init_logger("vllm.draftgate")


class Installs:
    """A base that comes before one of vLLM's workers."""

    model_runner: Any
    vllm_config: Any
    _recording: Recording | None = None

    def load_model(self, **arguments: Any) -> None:
        """Replace the samplers before any graph is captured, since the drafter's graphs hold our kernels."""
        super().load_model(**arguments)  # type: ignore[misc]
        runner = self.model_runner
        options = Options.of(self.vllm_config)
        if not _samples_here(runner) or options.record is not None:
            return
        sampler = Sampler(runner, options.rule)
        runner.sampler = sampler
        if runner.rejection_sampler is not None:
            runner.rejection_sampler = RejectionSampler(sampler, runner.rejection_sampler)
        _on_each_start(runner, sampler.start)
        _log.info("draftgate samples and verifies, under the rule %s.", options.rule)

    def compile_or_warm_up_model(self) -> Any:
        """Start to record after the warm-up, whose requests are made up."""
        result = super().compile_or_warm_up_model()  # type: ignore[misc]
        runner = self.model_runner
        path = Options.of(self.vllm_config).record
        # Every tensor-parallel rank samples the whole batch, so one recording serves.
        if path is not None and _samples_here(runner) and get_tensor_model_parallel_rank() == 0:
            self._recording = Recording(runner, path)
            runner.sampler = RecordedSampler(runner.sampler, self._recording)
            if runner.rejection_sampler is not None:
                runner.rejection_sampler = RecordedSampler(runner.rejection_sampler, self._recording)
            _on_each_start(runner, self._recording.start)
            _log.info("draftgate records vLLM's own sampler in %s.", path)
        return result

    def shutdown(self) -> None:
        if self._recording is not None:
            self._recording.close()
        super().shutdown()  # type: ignore[misc]


def _samples_here(runner: Any) -> bool:
    """Only the last rank of a pipeline has a sampler."""
    if not isinstance(runner, GPUModelRunner):
        refuse([f"the model runner {type(runner).__name__}"])
    if runner.sampler is not None and type(runner.sampler) is not StockSampler:
        refuse([f"this model's own sampler, {type(runner.sampler).__name__}"])
    return runner.sampler is not None


def _on_each_start(runner: Any, start: Callable[[int, Any], None]) -> None:
    """Call `start` with the slot and the data of each new request. A sampler's `add_request` is not told its tokens."""
    add_requests = runner.add_requests

    def add_requests_and_start(scheduled: Any) -> None:
        add_requests(scheduled)
        for request in scheduled.scheduled_new_reqs:
            start(runner.req_states.req_id_to_index[request.req_id], request)

    runner.add_requests = add_requests_and_start
