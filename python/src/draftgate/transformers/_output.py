"""What the caller sees: the streamer's tokens, the stopping criteria's calls, and the result.

Sequences advance at different speeds, but model.generate shows its caller one column of the batch at a time. So a
column is published once every sequence has reached it, and a sequence that a criterion stops loses what it had beyond.
"""

import warnings
from collections import deque
from typing import Any

import torch
from transformers import EosTokenCriteria, MaxLengthCriteria
from transformers.generation.utils import GenerateDecoderOnlyOutput

from .._bitmask import apply_bitmask
from ._request import Request


class Output:
    def __init__(
        self,
        requests: list[Request],
        input_ids: torch.Tensor,
        config: Any,
        processors: Any,
        criteria: list[Any],
        streamer: Any,
    ) -> None:
        self._requests = requests
        self._config = config
        self._processors = processors
        self._streamer = streamer
        # The Sampler applies these two kinds. A caller's own instance has taken the place of the config's.
        ends = [criterion.eos_token_id.tolist() for criterion in criteria if type(criterion) is EosTokenCriteria]
        lengths = [criterion.max_length for criterion in criteria if type(criterion) is MaxLengthCriteria]
        self._criteria = [other for other in criteria if type(other) not in (EosTokenCriteria, MaxLengthCriteria)]
        self.stop_tokens = frozenset(token for tokens in ends for token in tokens)
        self.max_tokens: int = max(min(lengths) - input_ids.shape[1], 1)
        # Without an end token, model.generate lets a stopped sequence go on until all have stopped.
        self._pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)
        self._pad_token = config._pad_token_tensor
        if self._pads and self._pad_token is None:
            raise ValueError("pad_token_id is not set, expected one to go with the stopping_criteria's end token")

        self._sequences = input_ids
        self._published = 0
        self._columns: list[list[int]] = []
        self._is_stopped = [False] * len(requests)
        self._scores: Any = () if config.return_dict_in_generate and config.output_scores else None
        self._logits: Any = () if config.return_dict_in_generate and config.output_logits else None
        self._keeps_rows = self._scores is not None or self._logits is not None
        # These are each request's rows of logits and of masks, for the tokens that are not yet published.
        self._rows: list[deque[tuple[torch.Tensor, torch.Tensor | None]]] = [deque() for _ in requests]

    def start(self) -> None:
        if self._streamer is not None:
            self._streamer.put(self._sequences.cpu())

    def keep_rows(self, request: Request, logits: torch.Tensor, masks: torch.Tensor | None, rows: slice) -> None:
        if self._keeps_rows:
            for row in range(rows.start, rows.stop):
                self._rows[request.slot].append((logits[row].clone(), None if masks is None else masks[row]))

    def publish(self) -> None:
        while self._has_column():
            self._publish_column()

    def _has_column(self) -> bool:
        reached = [len(request.output) > self._published for request in self._requests]
        waiting = (not has and not request.is_finished for has, request in zip(reached, self._requests, strict=True))
        return any(reached) and not any(waiting)

    def _publish_column(self) -> None:
        if self._keeps_rows:
            self._publish_rows()
        index = self._published
        outputs = (request.output for request in self._requests)
        column = [output[index] if index < len(output) else int(self._pad_token) for output in outputs]
        self._columns.append(column)
        self._published += 1
        if self._criteria:
            self._apply_criteria()
        if self._streamer is not None:
            self._streamer.put(torch.tensor(column, device="cpu"))

    def _publish_rows(self) -> None:
        """A sequence that has ended is no longer run, and has logits of 0."""
        rows = {slot: own.popleft() for slot, own in enumerate(self._rows) if own}
        example, _ = next(iter(rows.values()))
        logits = torch.zeros((len(self._requests), len(example)), dtype=torch.float32, device=example.device)
        for slot, (row, _) in rows.items():
            logits[slot] = row
        if self._logits is not None:
            self._logits += (logits.to(self._sequences.device),)
        if self._scores is None:
            return
        scores = logits.clone()
        for slot, (_, mask) in rows.items():
            if mask is not None:
                apply_bitmask(scores[slot : slot + 1], mask[None])
        self._scores += (self._processors(self._so_far(), scores.to(self._sequences.device)),)

    def _apply_criteria(self) -> None:
        sequences = self._so_far()
        stops = torch.zeros(len(sequences), dtype=torch.bool, device=sequences.device)
        for criterion in self._criteria:
            stops = stops | criterion(sequences, self._scores)
        self._is_stopped = [was or bool(now) for was, now in zip(self._is_stopped, stops.tolist(), strict=True)]
        if not self._pads and not all(self._is_stopped):
            return
        for request in self._requests:
            if self._is_stopped[request.slot]:
                request.is_finished = True
                del request.output[self._published :]
                self._rows[request.slot].clear()

    def _so_far(self) -> torch.Tensor:
        if self._columns:
            columns = torch.tensor(self._columns, device=self._sequences.device)
            self._sequences = torch.cat([self._sequences, columns.T], dim=1)
            self._columns = []
        return self._sequences

    def finish(self) -> Any:
        if self._streamer is not None:
            self._streamer.end()
        cut = [request.slot for request in self._requests if request.matcher and not request.matcher.is_complete]
        if cut:
            warnings.warn(f"sequences {cut} were stopped before their grammar's end; see max_new_tokens", stacklevel=1)
        sequences: Any = self._so_far()
        if not self._config.return_dict_in_generate:
            return sequences
        return GenerateDecoderOnlyOutput(sequences=sequences, scores=self._scores, logits=self._logits)
