"""vLLM's GPU worker, with the plug-in. Each worker has a module of its own, since importing one configures torch."""

from vllm.v1.worker import gpu_worker

from ._install import Installs


class Worker(Installs, gpu_worker.Worker):  # type: ignore[misc]
    pass
