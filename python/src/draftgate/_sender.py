"""Gets a verdict for each planned round of a step, from one connection to a stage."""

from collections.abc import Sequence

import pyarrow as pa

from ._columns import Columns, setting_columns, step_columns
from ._ledger import Round, in_doubt
from ._link import Link
from ._step import Step
from ._transport import Transport
from ._verdicts import Failure, Verdicts, failed_verdict, joined


def send_step(transport: Transport, step: Step, rounds: Sequence[Round], return_state: Sequence[bool]) -> Verdicts:
    """Running this again for the same step, on this connection or another, gives the same verdicts."""
    link = transport.link
    columns = step_columns(step) | transport.columns(step.rows)
    if any(return_state):
        columns["return_state"] = pa.array(return_state, pa.bool_())

    failures = [round_.failure or _unsupported(link, round_) for round_ in rounds]
    sendable = {index: round_ for index, round_ in enumerate(rounds) if failures[index] is None}
    for round_ in sendable.values():
        # A stage that checks resends never takes a round with a state for one.
        state_suffices = round_.request.state is not None and link.stage.checks_resends
        if round_.request.cancel_first and not state_suffices:
            link.cancel(round_.id)
    answer = _exchange(link, columns, sendable)
    if len(sendable) == len(rounds) and answer.column("error_code").null_count == len(rounds):
        return Verdicts(answer)

    verdicts = _by_index(answer, sendable)
    expired = {}
    for index, code in zip(sendable, answer.column("error_code").to_pylist(), strict=True):
        round_ = rounds[index]
        if code == "unknown_request" and round_.request.state is not None:
            expired[index] = round_._replace(request=round_.request._replace(holder=None))
        elif code == "out_of_order" and round_.request.doubt is not None:
            failures[index] = in_doubt(round_)  # The stage did run the round in doubt, and this one differs.
    if expired:
        verdicts |= _by_index(_exchange(link, columns, expired), expired)
    for index, failure in enumerate(failures):
        if failure is not None:
            verdicts[index] = failed_verdict(answer.schema, rounds[index].id, rounds[index].request.next_round, failure)
    return Verdicts(joined([verdicts[index] for index in range(len(rounds))]))


def _unsupported(link: Link, round_: Round) -> Failure | None:
    """Refuse what an older stage would get wrong without a word."""
    if round_.request.doubt is not None and not link.stage.checks_resends:
        return in_doubt(round_)
    unknown = [name for name in round_.given.settings if name not in link.stage.columns]
    if not unknown:
        return None
    clauses = [f"{name} is unknown to the stage at {link.uri}, expected a newer stage" for name in unknown]
    return Failure("bad_value", "; ".join(clauses))


def _exchange(link: Link, columns: Columns, chosen: dict[int, Round]) -> pa.RecordBatch:
    """Send some rounds of a step, which are keyed by their index in `columns`."""
    if len(chosen) < len(columns["request_id"]):
        indices = pa.array(list(chosen), pa.int64())
        columns = {name: column.take(indices) for name, column in columns.items()}
    requests = [round_.request for round_ in chosen.values()]
    columns = columns | setting_columns([round_.given.settings for round_ in chosen.values()])
    columns["round"] = pa.array([request.next_round for request in requests], pa.int64())
    states = [None if request.holder == link.stage.instance else request.state for request in requests]
    if any(states):
        columns["state"] = pa.array(states, pa.binary())
    return link.exchange(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)))


def _by_index(answer: pa.RecordBatch, chosen: dict[int, Round]) -> dict[int, pa.RecordBatch]:
    return {index: answer.slice(position, 1) for position, index in enumerate(chosen)}
