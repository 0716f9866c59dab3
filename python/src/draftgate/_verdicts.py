"""What a stage answers."""

from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ._answer import Answer


class Verdicts:
    """The verdicts of one step, in the order of its requests. Each attribute has an entry for each."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def __len__(self) -> int:
        return self._answer.rows

    def _list(self, column: str) -> list[Any]:
        if not self._answer.has_any(column):
            return [None] * len(self)
        return cast(list[Any], self.batch.column(column).to_pylist())

    @cached_property
    def batch(self) -> pa.RecordBatch:
        """Every verdict column, in Arrow."""
        return self._answer.batch()

    @cached_property
    def tokens(self) -> list[list[int]]:
        """The accepted drafts, then one more token unless the output ended."""
        return self._answer.lists("tokens")

    @cached_property
    def accepted(self) -> NDArray[np.int32]:
        """How many of the tokens are drafts."""
        return np.array(self._answer.integers("accepted"), np.int32)

    @cached_property
    def path(self) -> list[list[int]]:
        """The index of each accepted draft among its request's drafts: the cache entries to keep."""
        return self._answer.lists("path")

    @cached_property
    def finish(self) -> list[str | None]:
        """None, "stop" or "length"."""
        return self._list("finish")

    @cached_property
    def lossy(self) -> list[bool]:
        return self._list("lossy")

    @cached_property
    def seed(self) -> list[int | None]:
        return self._list("seed")

    @cached_property
    def error_code(self) -> list[str | None]:
        return self._list("error_code")

    @cached_property
    def error(self) -> list[str | None]:
        return self._list("error")

    @cached_property
    def token_logprobs(self) -> list[list[float] | None]:
        return self._list("token_logprobs")

    @cached_property
    def top_logprobs(self) -> list[list[dict[int, float]] | None]:
        """For each emitted token, the best alternatives by falling log-probability."""
        return [
            None if tops is None else [{entry["token"]: entry["logprob"] for entry in top} for top in tops]
            for tops in self._list("top_logprobs")
        ]

    @cached_property
    def state(self) -> list[bytes | None]:
        """None unless the client was made with resume=True."""
        return self._list("state")


class RoundError(Exception):
    """Some rounds of a step failed. The others have their tokens in `verdicts`, and their requests have moved on."""

    def __init__(self, verdicts: Verdicts) -> None:
        self.verdicts = verdicts
        failed = [i for i, code in enumerate(verdicts.error_code) if code is not None]
        request = verdicts.batch.column("request_id")[failed[0]].as_py()
        first = f"request {request!r}: {verdicts.error_code[failed[0]]}: {verdicts.error[failed[0]]}"
        super().__init__(first if len(failed) == 1 else f"{first} (and {len(failed) - 1} more)")
