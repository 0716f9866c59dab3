"""What a call of a model costs, in seconds: estimated from its size, and then measured, where that is allowed."""

import math
import weakref
from collections import defaultdict, deque
from typing import Any

import torch

# The estimates are rough figures for eager PyTorch. Only their ratios matter.
_CPU_SECONDS_PER_LAYER = 2.5e-4
_CPU_SECONDS_PER_PARAMETER = 4e-10
_GPU_SECONDS_PER_LAYER = 4e-4
_GPU_BYTES_PER_SECOND = 1.5e12
_GPU_PRODUCTS_PER_SECOND = 1e14

# Noise and warming up only ever add time, so a shape costs the least of its latest timings, once it has a few.
_TIMINGS_KEPT = 8
_TIMINGS_TRUSTED = 2
# A shape that was not run in so many calls is forgotten, or one bad spell would rule it out for good.
_CALLS_REMEMBERED = 1000


class _Timings:
    """One model's timings for one size of batch, by width, as multiples of the estimate."""

    def __init__(self) -> None:
        self._calls = 0
        self._latest: dict[int, tuple[int, deque[float]]] = {}
        # This is replaced and never changed, since generate may run in several threads.
        self.factors: dict[int, float] = {}

    def add(self, width: int, factor: float) -> None:
        self._calls += 1
        latest = {key: entry for key, entry in self._latest.items() if self._calls - entry[0] < _CALLS_REMEMBERED}
        factors = deque(latest[width][1] if width in latest else (), maxlen=_TIMINGS_KEPT)
        factors.append(factor)
        latest[width] = (self._calls, factors)
        self._latest = latest
        self.factors = {key: min(kept) for key, (_, kept) in latest.items() if len(kept) >= _TIMINGS_TRUSTED}


class _Profile:
    """What is known about a model on one device, in one type, with so many threads."""

    def __init__(self, model: Any) -> None:
        parameters = list(model.parameters())
        self.is_cpu: bool = model.device.type == "cpu"
        self.is_half = model.dtype in (torch.float16, torch.bfloat16)
        self.layers: int = model.config.get_text_config(decoder=True).num_hidden_layers
        self.parameters: int = sum(parameter.numel() for parameter in parameters)
        self.bytes: int = sum(parameter.numel() * parameter.element_size() for parameter in parameters)
        # Sizes of batch share their timings from one power of two to the next.
        self.timings: dict[int, _Timings] = defaultdict(_Timings)

    def estimate(self, rows: int, width: int) -> float:
        tokens = rows * width
        if self.is_cpu:
            # A few tokens share the time that the weights take to load, and many are bound by arithmetic.
            # Most CPUs have no arithmetic for 16 bits, and are bound by it from the first token.
            growth = (1 + tokens) / 2 if self.is_half else max(math.sqrt(tokens), tokens / 8)
            return self.layers * _CPU_SECONDS_PER_LAYER + self.parameters * _CPU_SECONDS_PER_PARAMETER * growth
        # The host launches kernels while the device runs them, so the slower of the two sets the pace.
        host = self.layers * _GPU_SECONDS_PER_LAYER * (1 + width / 50)
        return max(host, self.bytes / _GPU_BYTES_PER_SECOND + self.parameters * tokens / _GPU_PRODUCTS_PER_SECOND)


# Profiles outlive a call of generate, since a short one could not try many draft lengths.
_profiles: "weakref.WeakKeyDictionary[Any, dict[tuple[Any, ...], _Profile]]" = weakref.WeakKeyDictionary()


class ModelCost:
    """The cost of reading `width` tokens in each of `rows` sequences, with the sampling that follows."""

    def __init__(self, model: Any, is_measured: bool) -> None:
        profiles = _profiles.setdefault(model, {})
        setup = (model.device, model.dtype, torch.get_num_threads())
        if setup not in profiles:
            profiles[setup] = _Profile(model)
        self._profile = profiles[setup]
        self._is_measured = is_measured

    def estimate(self, rows: int, width: int) -> float:
        return self._profile.estimate(rows, width)

    def factor(self, rows: int, width: int) -> float | None:
        """Return the measured time over the estimate, at the nearest width that was measured, if any was."""
        factors = self._timings(rows).factors
        if not self._is_measured or not factors:
            return None
        return factors[min(factors, key=lambda measured: abs(measured - width))]

    def lacks_plain_timing(self, rows: int) -> bool:
        return self._is_measured and 1 not in self._timings(rows).factors

    def record(self, rows: int, width: int, seconds: float) -> None:
        if self._is_measured:
            self._timings(rows).add(width, seconds / self.estimate(rows, width))

    def _timings(self, rows: int) -> _Timings:
        return self._profile.timings[rows.bit_length()]


class Costs:
    def __init__(self, model: Any, assistant: Any, is_measured: bool) -> None:
        self.target = ModelCost(model, is_measured)
        self.assistant = self.target if assistant is None else ModelCost(assistant, is_measured)

    def verifying(self, rows: int, drafts: int) -> float:
        return self.target.estimate(rows, drafts + 1) * (self.target.factor(rows, drafts + 1) or 1.0)

    def drafting(self, rows: int, width: int = 1) -> float:
        """Until the assistant has run, it is taken to be as far from its estimate as the target is."""
        factor = self.assistant.factor(rows, width) or self.target.factor(rows, 1) or 1.0
        return self.assistant.estimate(rows, width) * factor
