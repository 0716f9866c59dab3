"""vLLM's schedulers, which here also end a request whose round has failed, and leave the others running."""

from typing import Any

from vllm.logger import init_logger
from vllm.outputs import RequestError
from vllm.v1.core.sched import async_scheduler, scheduler

_log = init_logger("vllm.draftgate")

# A worker has no field for a request's error. So it sends the step's error code, negated, as the count of NaNs.
SETTINGS_REFUSED = 100
_CAUSES = {
    2: "its logits hold NaN or +Inf",
    3: "its grammar and sampling parameters leave no token",
    SETTINGS_REFUSED: "draftgate refused its sampling parameters, for a reason in the worker's log",
}


class _EndsFailedRequests:
    grammar_compile_error_reqs: dict[str, Any]

    def update_from_output(self, scheduled: Any, output: Any) -> Any:
        nans = output.num_nans_in_logits
        if nans and min(nans.values()) < 0:
            for index, request_id in enumerate(output.req_ids):
                if nans[request_id] < 0:
                    self._fail(request_id, -nans.pop(request_id))
                    output.sampled_token_ids[index] = []
        return super().update_from_output(scheduled, output)  # type: ignore[misc]

    def _fail(self, request_id: str, code: int) -> None:
        cause = _CAUSES.get(code, f"its round failed with draftgate's code {code}")
        _log.error("Request %r ends with an error: %s.", request_id, cause)
        # Despite its name, this is the one way by which the scheduler ends a request with a message.
        self.grammar_compile_error_reqs[request_id] = RequestError("sampling_error", f"Sampling failed: {cause}.")


class Scheduler(_EndsFailedRequests, scheduler.Scheduler):  # type: ignore[misc]
    pass


class AsyncScheduler(_EndsFailedRequests, async_scheduler.AsyncScheduler):  # type: ignore[misc]
    pass
