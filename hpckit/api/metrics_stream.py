"""Yields the `metrics` table of runs in pieces, so that `collect` can write one that would not fit in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import pandas as pd

from hpckit.api.handle import JobHandle
from hpckit.model.activity import tracked
from hpckit.model.errors import HpckitError
from hpckit.report.isolation import for_each_run, gathered_warnings
from hpckit.store.files import stat_regular_file
from hpckit.tables.metrics import public
from hpckit.tables.run_data import RunData

MAX_BYTES_AT_ONCE = 16 << 20
_MAX_ROWS_KEPT = 300_000  # between the two looks


def is_too_large(jobs: Sequence[JobHandle]) -> bool:
    """Say whether the table of these jobs should be written in pieces."""
    size = 0
    for attempt in (attempt for job in jobs for run in job.runs for attempt in run.directory.attempts()):
        for file in attempt.rank_files():
            size += state.st_size if (state := stat_regular_file(file)) else 0
            if size > MAX_BYTES_AT_ONCE:
                return True
    return False


def metrics_pieces(jobs: Sequence[JobHandle]) -> Iterator[pd.DataFrame]:
    """Yield tables with the same columns, which takes a first look at every job. The first is empty only if all are."""
    kept: dict[str, pd.DataFrame] = {}
    room = _MAX_ROWS_KEPT
    opened: dict[JobHandle, RunData] = {}  # at most one large run

    def read(job: JobHandle) -> RunData:
        if job not in opened:
            opened.clear()
            opened[job] = job.read(sampled=True)
        return opened[job]

    def first_rows(job: JobHandle) -> pd.DataFrame:
        nonlocal room
        if is_too_large([job]):
            heads = [piece.head(1).copy() for piece in _of_large_run(read(job), for_columns=True)]
            return pd.concat([head for head in heads if len(head)] or heads)
        table = job.table("metrics")
        if (room := room - len(table)) >= 0:
            kept[job.name] = table
        return table.head(1).copy()

    looks = zip(jobs, for_each_run(jobs, first_rows, "its `metrics` table is left out"), strict=True)
    heads = {job: head for job, head in looks if not isinstance(head, Exception)}
    if not heads:
        raise HpckitError(f"none of these {len(jobs):,} runs can be read. The warnings say why.")
    with_rows = [job for job, head in heads.items() if len(head)] or list(heads)[:1]
    kinds = pd.concat([heads[job] for job in with_rows]).dtypes.map(
        lambda kind: "string" if kind == "category" else kind
    )
    for job in tracked(with_rows, "writing runs"):
        for piece in [kept.pop(job.name)] if job.name in kept else _pieces(job, read):
            if len(piece) or not len(heads[job]):
                yield piece.reindex(columns=kinds.index).astype(kinds.to_dict())


def _pieces(job: JobHandle, read: Callable[[JobHandle], RunData]) -> Iterable[pd.DataFrame]:
    if is_too_large([job]):
        return _of_large_run(read(job), for_columns=False)
    with gathered_warnings(job.name):
        return [job.table("metrics")]


def _of_large_run(run: RunData, for_columns: bool) -> Iterator[pd.DataFrame]:
    trainings = run.trainings
    for number, data in enumerate(trainings):
        recorded = [public(data.recorded.head(1))] if for_columns else data.recorded_pieces()
        for pieces in (recorded, data.printed_pieces()):
            yield from (piece.assign(training=number) if len(trainings) > 1 else piece for piece in pieces)
