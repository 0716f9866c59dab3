"""vLLM's CPU worker, with the plug-in. Each worker has a module of its own, since importing one configures torch."""

from vllm.v1.worker import cpu_worker

from ._install import Installs


class Worker(Installs, cpu_worker.CPUWorker):  # type: ignore[misc]
    pass
