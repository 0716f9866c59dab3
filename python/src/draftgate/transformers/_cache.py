"""A cache of keys and values in which each sequence can be rolled back by a different number of tokens.

The sequences always lie as in a left-padded batch: each is unbroken, and all end in the same column. Masking the
holes that rejected drafts leave would save a copy, but sliding windows and ALiBi measure distance in columns, and
would be wrong. The copy is made only when the sequences move by different amounts, and transformers' own cache
makes one at every token.
"""

from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer

_SPARE_COLUMNS = 64


class _Layer(DynamicLayer):  # type: ignore[no-untyped-call]
    """`keys` and `values`, of (sequences, heads, columns, size), are views of buffers that have columns to spare."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.buffers: list[torch.Tensor] = []
        self.columns = 0

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start = self.columns
        end = start + key_states.shape[2]
        if not self.buffers or end > self.buffers[0].shape[2]:
            self._grow(key_states, value_states, end + max(_SPARE_COLUMNS, end // 8))
        self.buffers[0][:, :, start:end] = key_states
        self.buffers[1][:, :, start:end] = value_states
        return self.resize(end)

    def _grow(self, key_states: torch.Tensor, value_states: torch.Tensor, capacity: int) -> None:
        grown = [new.new_empty((*new.shape[:2], capacity, new.shape[3])) for new in (key_states, value_states)]
        for old, buffer in zip(self.buffers, grown, strict=False):
            buffer[:, :, : self.columns] = old[:, :, : self.columns]
        self.buffers = grown
        self.device = key_states.device
        self.is_initialized = True

    def resize(self, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
        self.columns = columns
        self.keys = self.buffers[0][:, :, :columns]
        self.values = self.buffers[1][:, :, :columns]
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self.columns


def foreign_layers(config: Any) -> set[str]:
    """Return the kinds of layer in a model's own cache that hold more than keys and values, as recurrent ones do."""
    kinds = {type(layer) for layer in DynamicCache(config=config).layers}
    return {kind.__name__ for kind in kinds - {DynamicLayer, DynamicSlidingWindowLayer, DummyLayer}}


class RollbackCache(DynamicCache):
    """Layers with a sliding window keep every column too, and the model's attention mask applies the window."""

    def __init__(self) -> None:
        super().__init__()
        self.layer_class_to_replicate = _Layer

    def realign(self, rows: list[int], removed: list[int], columns: int) -> None:
        """Keep the listed rows, each without so many of its last columns, and of what is left the last `columns`."""
        layers = [layer for layer in self.layers if isinstance(layer, _Layer) and layer.buffers]
        if not layers:
            return
        shifts = [layers[0].columns - count - columns for count in removed]
        if any(shifts) or len(rows) != len(layers[0].buffers[0]):
            _gather(layers, rows, shifts, columns)
        elif columns == layers[0].columns:
            return
        for layer in layers:
            layer.resize(columns)


def _gather(layers: list[_Layer], rows: list[int], shifts: list[int], columns: int) -> None:
    # A column that comes from outside the old ones is padding or spare. It takes the nearest, since even a masked
    # value must not be NaN, and memory that was never written may be.
    capacity = columns + _SPARE_COLUMNS
    sources = (torch.tensor(shifts)[:, None, None] + torch.arange(capacity)).clamp(0, layers[0].columns - 1)
    indices: dict[tuple[Any, ...], torch.Tensor] = {}

    def gathered(buffer: torch.Tensor) -> torch.Tensor:
        _, heads, old_capacity, size = buffer.shape
        layout = (heads, old_capacity, buffer.device)
        if layout not in indices:
            head_starts = (torch.tensor(rows)[:, None] * heads + torch.arange(heads)) * old_capacity
            indices[layout] = (head_starts[:, :, None] + sources).flatten().to(buffer.device)
        return buffer.view(-1, size).index_select(0, indices[layout]).view(len(rows), heads, capacity, size)

    for layer in layers:
        layer.buffers = [gathered(buffer) for buffer in layer.buffers]
        # The old views would keep every layer's old buffers alive until the last was copied.
        layer.keys = None
        layer.values = None
