"""Write the same four rounds as pyarrow, pandas, Polars and json do.

Run it with no arguments. The files appear beside it, and the tests expect all of
those named rounds.* to decode to the same entries.
"""

import base64
import importlib
import json
from pathlib import Path
from typing import Any

pa = importlib.import_module("pyarrow")
feather = importlib.import_module("pyarrow.feather")
parquet = importlib.import_module("pyarrow.parquet")
np = importlib.import_module("numpy")
pd = importlib.import_module("pandas")
pl = importlib.import_module("polars")

HERE = Path(__file__).parent
LONG_ID = "a request id longer than a string view holds inline"
ROWS = [[0.0, 1.0, 5.0], [2.0, -0.5, float("-inf")]]
ROUNDS: list[dict[str, Any]] = [
    {
        "request_id": "a", "round": 0, "draft_tokens": [1], "logits": ROWS,
        "draft_probs": [[0.25, 0.5, 0.25]], "mask": [[-1], None], "seed": 7, "top_k": 2,
        "temperature": 0.5, "rule": "token", "stop_tokens": [2], "bad_words": [[0, 1], [2]],
        "logit_bias": [{"key": 1, "value": -1.5}], "masked": True,
    },
    {"request_id": LONG_ID, "round": 0, "draft_tokens": [], "logits": ROWS[:1], "mask": [[]],
     "vocab_size": 9, "logit_ids": [[8, 0, 3]], "state": b"\x00\xff"},
    {"request_id": "a", "round": 1, "draft_tokens": [-1], "logits": ROWS, "top_k": -1,
     "stop_tokens": [], "last": True},
    {"request_id": LONG_ID, "round": 1, "draft_tokens": None, "logits": []},
]  # fmt: skip
NAMES = list(dict.fromkeys(name for entry in ROUNDS for name in entry))
COLUMNS = {name: [entry.get(name) for entry in ROUNDS] for name in NAMES}


def table(**types: Any) -> Any:
    """Return the rounds, with inferred types for the columns that are not named."""
    return pa.table(
        {name: pa.array(values, types.get(name)) for name, values in COLUMNS.items()}
    )


def save(name: str, batches: list[Any], **options: Any) -> None:
    """Write the stream form if the name ends in .arrows, and otherwise the file form."""
    new = pa.ipc.new_stream if name.endswith(".arrows") else pa.ipc.new_file
    with new(
        HERE / name, batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as writer:
        for batch in batches:
            writer.write(batch)


def with_pyarrow() -> None:
    """Write every layout of list, text and integer, and both codecs."""
    plain = table(
        round=pa.int32(), draft_tokens=pa.list_(pa.int32()), seed=pa.uint64(),
        logits=pa.list_(pa.list_(pa.float32(), 3)), mask=pa.list_(pa.list_(pa.int32())),
        logit_bias=pa.map_(pa.int32(), pa.float32()),
    )  # fmt: skip
    save("rounds.plain.arrow", [plain])
    save(
        "rounds.sliced.arrows",
        [plain.to_batches()[0].slice(*s) for s in [(0, 1), (1, 0), (1, 3)]],
    )
    save("rounds.inferred.zstd.arrows", [table()], compression="zstd")
    large = table(
        request_id=pa.large_string(), round=pa.uint8(), draft_tokens=pa.large_list(pa.int8()),
        logits=pa.large_list(pa.large_list(pa.float16())), state=pa.large_binary(),
        temperature=pa.float16(), top_k=pa.int16(),
    )  # fmt: skip
    save(
        "rounds.large.lz4.arrow",
        [large.rename_columns([n.upper() for n in NAMES])],
        compression="lz4",
    )
    views = table(
        request_id=pa.string_view(), draft_tokens=pa.list_view(pa.int16()), state=pa.binary_view(),
        logits=pa.large_list_view(pa.list_view(pa.float32())), rule=pa.string_view(),
    )  # fmt: skip
    save("rounds.views.arrow", [views.append_column("top_p", pa.nulls(len(ROUNDS)))])

    def encoded(row: int, ids: list[str]) -> Any:
        column = pa.DictionaryArray.from_arrays(
            pa.array([ids.index(ROUNDS[row]["request_id"])], pa.int8()), ids
        )
        return plain.slice(row, 1).set_column(0, "request_id", column)

    growing = [["a"], ["a", LONG_ID], ["a", LONG_ID, "b"], [LONG_ID]]
    save(
        "rounds.deltas.arrows",
        [encoded(*pair) for pair in enumerate(growing)],
        emit_dictionary_deltas=True,
    )


def with_frames() -> None:
    """Write what pandas and Polars infer. pandas makes floats of integers that have nulls."""
    frame = pd.DataFrame(COLUMNS, index=[3, 1, 4, 15]).astype({"rule": "category"})
    feather.write_feather(frame, HERE / "rounds.pandas.feather")
    polars = pl.DataFrame(COLUMNS).cast(
        {"request_id": pl.Categorical, "seed": pl.Int128}
    )
    polars.write_ipc(HERE / "rounds.polars.arrow")
    polars.write_ipc_stream(HERE / "rounds.polars.lz4.arrows", compression="lz4")
    polars.write_ipc(
        HERE / "rounds.polars.zstd.arrow",
        compression="zstd",
        compat_level=pl.CompatLevel.oldest(),
    )


def with_others() -> None:
    """Write JSON Lines, tensors, columns of no use to the stage, and forms that it refuses."""
    lines = [
        json.dumps(entry, default=lambda data: base64.b64encode(data).decode())
        for entry in ROUNDS
    ]
    (HERE / "rounds.jsonl").write_text("\n".join(lines) + "\n")
    values = np.array([ROWS, ROWS[::-1]], np.float32)
    tensors = {
        "request_id": [7, 8], "round": [0, 0], "draft_tokens": pa.array([[1], [2]], pa.list_(pa.uint16(), 1)),
        "logits": pa.FixedShapeTensorArray.from_numpy_ndarray(values),
        "draft_logits": pa.array((values.view(np.uint32) >> 16).tolist(), pa.list_(pa.list_(pa.uint16(), 3), 2)),
        "sent": pa.array([0, 1], pa.timestamp("us", "UTC")), "cost": pa.array([1, 2], pa.decimal128(9, 2)),
    }  # fmt: skip
    save("tensor.arrow", [pa.table(tensors)])
    parquet.write_table(pa.table({"round": [0]}), HERE / "refused.parquet")
    np.save(HERE / "refused.npy", values)


if __name__ == "__main__":
    with_pyarrow()
    with_frames()
    with_others()
