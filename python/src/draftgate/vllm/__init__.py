"""The vLLM plug-in: `vllm serve MODEL --additional-config '{"draftgate": true}'`.

vLLM has no hook for a sampler. So when the option is given, its worker and scheduler are replaced with subclasses,
which the engine's configuration names. Without the option, nothing changes, and nothing else of draftgate is loaded.
"""

import functools
from typing import Any

__all__ = ["register"]


@functools.cache
def register() -> None:
    """Make vLLM's arguments answer to the option. vLLM calls this itself, in each of its processes."""
    from vllm.engine.arg_utils import EngineArgs

    create = EngineArgs.create_engine_config

    @functools.wraps(create)
    def create_engine_config(arguments: Any, *positional: Any, **named: Any) -> Any:
        extra = getattr(arguments, "additional_config", None)
        if not isinstance(extra, dict) or extra.get("draftgate", False) is False:
            return create(arguments, *positional, **named)
        from ._options import check_version, configure

        check_version()
        config = create(arguments, *positional, **named)
        configure(config)
        return config

    EngineArgs.create_engine_config = create_engine_config
