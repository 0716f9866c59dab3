"""What a stage answers."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_MOST_PRINTED = 16


class Failure(NamedTuple):
    """The `error_code` and `error` of a verdict."""

    code: str
    message: str


class Verdicts:
    """The verdicts of one step, in the order of its requests. Each attribute has an entry for each."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return int(self._batch.num_rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return Verdicts, (self._batch,)

    def __repr__(self) -> str:
        entries = [self._describe(index) for index in range(min(len(self), _MOST_PRINTED))]
        if len(self) > _MOST_PRINTED:
            entries.append(f"and {len(self) - _MOST_PRINTED} more")
        return f"Verdicts({'; '.join(entries)})"

    def _describe(self, index: int) -> str:
        name = self._batch.column("request_id")[index].as_py()
        if self.error_code[index] is not None:
            return f"{name!r}: {self.error_code[index]}: {self.error[index]}"
        text = f"{name!r}: tokens {self.tokens[index]}, accepted {self.accepted[index]}"
        if self.finish[index] is not None:
            text += f", finish {self.finish[index]}"
        return text

    def _values(self, name: str) -> list[Any]:
        """A column that an older stage lacks reads as nulls."""
        position = self._batch.schema.get_field_index(name)
        if position < 0:
            return [None] * len(self)
        column = self._batch.column(position)
        if column.null_count == len(column):
            return [None] * len(self)
        values: list[Any] = column.to_pylist()
        return values

    def _integer_lists(self, name: str) -> list[list[int]]:
        """Going through NumPy is several times quicker than making a pyarrow scalar of each value."""
        column = self._batch.column(name)
        values = column.values.to_numpy().tolist()
        return [values[start:end] for start, end in pairwise(column.offsets.to_numpy().tolist())]

    def _logprob_tables(self, name: str) -> list[list[dict[int, float]] | None]:
        def table(entries: list[dict[str, Any]]) -> dict[int, float]:
            return {entry["token"]: entry["logprob"] for entry in entries}

        return [None if positions is None else list(map(table, positions)) for positions in self._values(name)]

    @property
    def batch(self) -> pa.RecordBatch:
        """Every verdict column, in Arrow."""
        return self._batch

    @cached_property
    def tokens(self) -> list[list[int]]:
        """The accepted drafts, then one more token unless the output ended."""
        return self._integer_lists("tokens")

    @cached_property
    def accepted(self) -> NDArray[np.int32]:
        """How many of the tokens are drafts."""
        return np.array(self._batch.column("accepted").to_numpy(), np.int32)

    @cached_property
    def path(self) -> list[list[int]]:
        """The index of each accepted draft among its request's drafts: the cache entries to keep."""
        return self._integer_lists("path")

    @cached_property
    def finish(self) -> list[str | None]:
        """None, "stop" or "length"."""
        return self._values("finish")

    @cached_property
    def lossy(self) -> list[bool]:
        """Whether a rule ran that does not keep the target model's distribution."""
        return self._values("lossy")

    @cached_property
    def seed(self) -> list[int | None]:
        return self._values("seed")

    @cached_property
    def error_code(self) -> list[str | None]:
        return self._values("error_code")

    @cached_property
    def error(self) -> list[str | None]:
        return self._values("error")

    @cached_property
    def token_logprobs(self) -> list[list[float] | None]:
        """The log-probability of each emitted token."""
        return self._values("token_logprobs")

    @cached_property
    def token_ranks(self) -> list[list[int] | None]:
        """The rank of each emitted token, from 1. It comes whenever log-probabilities do."""
        return self._values("token_ranks")

    @cached_property
    def top_logprobs(self) -> list[list[dict[int, float]] | None]:
        """For each emitted token, the best alternatives by falling log-probability."""
        return self._logprob_tables("top_logprobs")

    @cached_property
    def chosen_logprobs(self) -> list[list[dict[int, float]] | None]:
        """For each emitted token, the log-probabilities of the request's `logprob_token_ids` at its position."""
        return self._logprob_tables("chosen_logprobs")

    @cached_property
    def state(self) -> list[bytes | None]:
        """None unless the step had `return_state`, or the client has `resume`."""
        return self._values("state")


class RoundError(Exception):
    """Some rounds of a step failed. The others have their tokens in `verdicts`, and their requests have moved on."""

    def __init__(self, verdicts: Verdicts) -> None:
        self.verdicts = verdicts
        failed = [index for index, code in enumerate(verdicts.error_code) if code is not None]
        message = f"request {verdicts._describe(failed[0])}"
        if len(failed) > 1:
            message += f" (and {len(failed) - 1} more)"
        super().__init__(message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.verdicts,), self.__dict__


def failed_verdict(schema: pa.Schema, request_id: str, number: int, failure: Failure) -> pa.RecordBatch:
    """Return the verdict of a round that the client fails itself, in the form that a stage would give it."""
    verdict = {
        "request_id": request_id,
        "round": number,
        "tokens": [],
        "accepted": 0,
        "path": [],
        "lossy": False,
        "error_code": failure.code,
        "error": failure.message,
    }
    return pa.RecordBatch.from_pylist([verdict], schema)


def joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    (batch,) = pa.Table.from_batches(batches).combine_chunks().to_batches()
    return batch
