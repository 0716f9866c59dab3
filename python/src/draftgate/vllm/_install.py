"""Puts draftgate into a worker's model runner, once the model is loaded and before any graph is captured."""

from typing import Any

from vllm.logger import init_logger
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.sample.sampler import Sampler as StockSampler

from ._options import Options, refuse
from ._sampler import RejectionSampler, Sampler

_log = init_logger("vllm.draftgate")


class Installs:
    """A base that comes before one of vLLM's workers."""

    model_runner: Any

    def load_model(self, **options: Any) -> None:
        super().load_model(**options)  # type: ignore[misc]
        _install(self.model_runner)


def _install(runner: Any) -> None:
    if not isinstance(runner, GPUModelRunner):
        refuse([f"the model runner {type(runner).__name__}"])
    if runner.sampler is None:
        return  # Only the last rank of a pipeline samples.
    if type(runner.sampler) is not StockSampler:
        refuse([f"this model's own sampler, {type(runner.sampler).__name__}"])
    options = Options.of(runner.vllm_config)
    sampler = Sampler(runner, options.rule)
    runner.sampler = sampler
    if runner.rejection_sampler is not None:
        runner.rejection_sampler = RejectionSampler(sampler, runner.rejection_sampler)
    _log.info("draftgate samples and verifies, under the rule %s.", options.rule)

    add_requests = runner.add_requests

    # The sampler's own add_request is not told the request's tokens.
    def add_requests_and_start(scheduled: Any) -> None:
        add_requests(scheduled)
        for request in scheduled.scheduled_new_reqs:
            sampler.start(runner.req_states.req_id_to_index[request.req_id], request)

    runner.add_requests = add_requests_and_start
