"""What the probe and `hpckit.log` recorded: every row of a small run, and of a large one the rows folded over ranks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from hpckit.model.limits import MAX_METRICS_BYTES
from hpckit.readers.rows import Flags, Indices, Numbers, Rows
from hpckit.records.processes import Process
from hpckit.records.run_records import RunRecords
from hpckit.records.topology import sample_shares
from hpckit.store.cache import RunCache, code_version, digest
from hpckit.store.records import TEXT_COLUMNS
from hpckit.tables import metrics_files
from hpckit.tables.arrays import read_arrays, write_arrays
from hpckit.tables.frames import constant
from hpckit.tables.lockstep import Reports
from hpckit.tables.logged_names import one_row_per_split
from hpckit.tables.metrics import (
    COUNTED,
    Conventions,
    add_job_rates,
    as_frame,
    converted,
    metrics_table,
    public,
    with_owners,
)
from hpckit.tables.metrics_files import Gaps, MetricsFiles, sampled_tables
from hpckit.tables.rank_summary import TIMES, RankSummary
from hpckit.tables.report_rows import has_report, is_from, numbers
from hpckit.tables.steps import step_numbers
from hpckit.tables.summary_pass import MetricsSummary

MAX_UNFOLDED_BYTES = 16 << 20
PIECE_ROWS = 50_000

Difference = tuple[int, list[float]]  # a step, and each rank's value in it


class Recorded(ABC):
    """The recorded metrics of some processes."""

    table: pd.DataFrame  # a `metrics` table for the rules. One of its rows may stand for several `_ranks`
    gaps: Gaps
    last_report_time: float

    def __init__(self, run: str, processes: list[Process]) -> None:
        self._run, self._processes = run, processes
        self._indices = {id(process): index for index, process in enumerate(processes)}

    def probed(self, processes: list[Process], name: str, is_early: bool = False) -> pd.DataFrame:
        """Return one of the probe's metrics, with a row for each step and a column for each of `processes`, from 0.

        Of a large run there are only the first steps if `is_early`, and else only a sample of the times.
        """
        by_process = [self._probed(self._indices.get(id(each)), name, is_early) for each in processes]
        steps = np.sort(pd.unique(np.concatenate([own.astype(int) for own, _ in by_process])))
        table = np.full((len(steps), len(processes)), np.nan)
        for place, (own, values) in enumerate(by_process):
            table[np.searchsorted(steps, own.astype(int)), place] = values
        return pd.DataFrame(table, index=steps, copy=False)

    def first_difference(self, processes: list[Process], name: str) -> Difference | None:
        values = self.probed(processes, name, is_early=True).dropna()
        differs = np.flatnonzero(~np.isclose(values, values.iloc[:, :1], rtol=1e-6, atol=0).all(axis=1))
        return (int(values.index[differs[0]]), values.to_numpy()[differs[0]].tolist()) if len(differs) else None

    @abstractmethod
    def last_probed_step(self, process: Process) -> float | None: ...

    @abstractmethod
    def last_logged_steps(self, processes: list[Process], is_training: Flags) -> list[float | None]:
        """Return each process's last step among the marked rows of `table`."""

    @abstractmethod
    def non_finite_losses(self, step: int) -> list[tuple[Process, str, float]]:
        """List the processes whose training loss was NaN or Inf at a step, each with the source and that loss."""

    @abstractmethod
    def pieces(self) -> Iterator[pd.DataFrame]:
        """Yield every row of every process, in order. The tables have the public columns of `table`."""

    @abstractmethod
    def _probed(self, index: int | None, name: str, is_early: bool) -> tuple[Numbers, Numbers]:
        """Return a process's steps, and a metric in those."""


def is_small(files: MetricsFiles) -> bool:
    return files.unread_bytes <= MAX_UNFOLDED_BYTES


def read_recorded(
    run: str, records: RunRecords | None, training: int | None, summaries: dict[str, MetricsSummary]
) -> Recorded:
    """Read a run or one of its trainings. A large one goes on from its entry in `summaries`, or from the cache."""
    processes = records.all_processes if records else []
    files, shares = MetricsFiles(processes), sample_shares(processes, records.plan if records else None)
    if records and records.two_hosts:
        return EveryRow(run, files, shares, sampled_tables(files))
    if records is None or is_small(files):
        return EveryRow(run, files, shares, files.tables(MAX_METRICS_BYTES))
    name = f"summary{'' if training is None else training}"
    summary = summaries.pop(name, None)
    cache, version = RunCache(records.directory), digest(code_version(), str(records.directory.path))
    uses_cache = summary is None and code_version() is not None
    if uses_cache:
        summary = cache.load(name, version, lambda file: MetricsSummary.from_data(read_arrays(file)))
        # Only a file's last line is compared when it has grown, which is not enough for the final verdict.
        if summary and records.status.ended and (files.has_changed(summary.cursors) or not summary.is_from_one_look):
            summary = None
    is_new = summary is None or files.has_changed(summary.cursors)
    if summary is None or not summary.update(files, shares):
        is_new, summary = True, MetricsSummary()
        summary.update(files, shares)
    summaries[name] = found = summary
    if uses_cache and is_new:
        cache.store(name, version, lambda file: write_arrays(file, found.as_data()))
    return FoldedRows(run, files, summary, records.status.ended)


class EveryRow(Recorded):
    def __init__(
        self, run: str, files: MetricsFiles, shares: list[float], tables: Iterator[tuple[int, pa.Table]]
    ) -> None:
        super().__init__(run, files.processes)
        self.table = metrics_table(run, tables, files.processes, shares)
        self.gaps, self.last_report_time = files.gaps(), float(self.table["timestamp"].max())

    def last_probed_step(self, process: Process) -> float | None:
        steps = self._probed(self._indices.get(id(process)), "step", False)[0]
        return float(steps[-1]) if len(steps) else None

    def last_logged_steps(self, processes: list[Process], is_training: Flags) -> list[float | None]:
        return last_steps_by_rank(self.table[is_training], processes)

    def non_finite_losses(self, step: int) -> list[tuple[Process, str, float]]:
        rows = non_finite_rows(self.table)
        found = rows.loc[rows["step"] == step, ["_process", "source", "loss"]].itertuples(index=False)
        return [(self._processes[index], str(source), loss) for index, source, loss in found]

    def pieces(self) -> Iterator[pd.DataFrame]:
        yield public(self.table)

    def _probed(self, index: int | None, name: str, is_early: bool) -> tuple[Numbers, Numbers]:
        rows = np.empty(0, np.intp) if index is None else self._probed_rows[index]
        return self._steps[rows], numbers(self.table, name)[rows]

    @cached_property
    def _steps(self) -> Numbers:
        return numbers(self.table, "step")

    @cached_property
    def _probed_rows(self) -> list[Indices]:
        positions = np.flatnonzero((self.table["source"] == "probe").fillna(False) & self.table["step"].notna())
        owners = self.table["_process"].to_numpy(int)[positions]  # ascending, as the files were read
        return np.split(positions, np.searchsorted(owners, np.arange(1, len(self._processes))))


class FoldedRows(Recorded):
    def __init__(self, run: str, files: MetricsFiles, summary: MetricsSummary, has_ended: bool) -> None:
        super().__init__(run, files.processes)
        self._files, self._summary = files, summary
        keys = map(files.first_read, range(len(files.processes)))
        self._ranks = [summary.ranks.get(key or "") or RankSummary() for key in keys]
        self._writers: dict[tuple[int, str], int] = {}  # whose rows in `table` stand for each process's, by source
        columns, self._conventions = converted(with_owners(sorted(self._series(has_ended), key=lambda pair: pair[0])))
        add_job_rates(columns, files.processes, ())
        for name in {"epoch", "timestamp", "accuracy"} - columns.keys():  # nothing writes to this table
            columns[name] = constant(np.nan, len(columns["_process"]))
        self.table = as_frame(run, columns, files.processes)
        self.gaps = files.gaps()
        self.last_report_time = float(np.fmax.reduce([np.nan, *(rank.last_report_time for rank in self._ranks)]))

    def first_difference(self, processes: list[Process], name: str) -> Difference | None:
        """Go by the first steps, and by where any of the ranks first differed from the first of its cohort."""
        ranks = [self._rank(process) for process in processes]
        departures = [rank.departures.get(name) for rank in ranks]
        early = super().first_difference(processes, name)
        if early or not any(departures):
            return early
        step, _, usual = min(filter(None, departures))
        values = [each[1] if each and each[0] == step else usual for each in departures]
        all_came_so_far = all((rank.last_step or 0) >= step for rank in ranks)
        return (int(step), values) if all_came_so_far and not np.allclose(values, values[0], 1e-6, 0) else None

    def last_probed_step(self, process: Process) -> float | None:
        return self._rank(process).last_step

    def last_logged_steps(self, processes: list[Process], is_training: Flags) -> list[float | None]:
        if not is_training.any():
            return [None] * len(processes)
        rows = self.table[is_training]
        steps = step_numbers(rows)[0].dropna()
        reached = {
            writer: (rows["_report"][own.index].to_numpy(), own.cummax().to_numpy())
            for writer, own in steps.groupby(rows["_process"][steps.index])
        }
        found: list[float | None] = []
        for process in processes:
            reports, last = reached.get(self._writers.get((self._indices.get(id(process), -1), "api")), ([], []))
            count = np.searchsorted(reports, self._rank(process).places.get("api", (0, 0))[1])
            found.append(float(last[count - 1]) if count else None)
        return found

    def non_finite_losses(self, step: int) -> list[tuple[Process, str, float]]:
        names = {"loss", *(fill.name for fill in self._conventions.fills if fill.standard == "loss")}
        return [
            (process, key.partition(" ")[0], loss)
            for process, rank in zip(self._processes, self._ranks, strict=True)
            for key, stretches in rank.non_finite.items()
            for first, last, loss in stretches
            if first <= step <= last and key.partition(" ")[2] in names
        ]

    def pieces(self) -> Iterator[pd.DataFrame]:
        """Read the files again, as far as they were folded."""
        like, files = public(self.table.head(0)), self._files.read_again()
        rates = self.table[is_from(self.table, "train", "probe")].dropna(subset="step")
        rates = rates.drop_duplicates(["attempt", "step"]).set_index(["attempt", "step"])
        rates = rates[[f"global_{name}_per_s" for name in COUNTED if f"_job_{name}" in rates]]
        for tables in _batched(files.tables(metrics_files.CHUNK_BYTES)):
            frame = _piece(self._run, tables, self._processes, self._conventions).reindex(columns=like.columns)
            frame["step"] = frame["step"].astype(like["step"].dtype)
            at_steps = rates.reindex(pd.MultiIndex.from_frame(frame[["attempt", "step"]]))
            is_probed = (frame["source"] == "probe").to_numpy(bool, na_value=False)
            for name in rates:
                frame[name] = np.where(is_probed & frame[name].isna(), at_steps[name], frame[name])
            yield frame

    def _probed(self, index: int | None, name: str, is_early: bool) -> tuple[Numbers, Numbers]:
        rank = RankSummary() if index is None else self._ranks[index]
        if not is_early:
            return rank.timings[0], rank.timings[TIMES.index(name)]
        rows = Rows({key: np.array(values) for key, values in rank.first_steps.items()})
        if name.startswith("_job_") and index is not None:
            own = self.table[
                is_from(self.table, "train", "probe") & (self.table["attempt"] == self._processes[index].attempt)
            ]
            rows[name] = own.groupby("step")[name].first().reindex(rows.column("step")).to_numpy(float)
        return rows.column("step"), rows.column(name)

    def _rank(self, process: Process) -> RankSummary:
        return self._ranks[self._indices[id(process)]] if id(process) in self._indices else RankSummary()

    def _series(self, has_ended: bool) -> Iterator[tuple[int, pa.Table]]:
        """Yield the rows of each cohort's made-up process, which goes by the index of one of its members."""
        members: dict[int, dict[int, int]] = {}  # by cohort: how many reports each process has made
        for index, rank in enumerate(self._ranks):
            for number, count in rank.places.values():
                members.setdefault(number, {})[index] = count
        for number, counts in members.items():
            cohort, fewest = self._summary.cohorts[number], min(counts.values())
            reports, groups = cohort.means(), [list(counts)]
            if not cohort.is_probe:
                reports.values["_report"] = np.arange(float(cohort.size))
            behind = [index for index in counts if counts[index] == fewest]
            # The rules ask whether all ranks finished an evaluation, and which of them added a last report.
            if (
                not cohort.is_probe
                and len(behind) < len(counts)
                and (has_ended or reports.values["split"][fewest:].any())
            ):
                groups = [[index for index in counts if counts[index] > fewest], behind]
                yield behind[0], self._as_table(reports, np.full(fewest, float(len(behind))))
                reports.values["_ranks"] = reports.values["_ranks"] - len(behind) * (reports.values["_report"] < fewest)
            yield groups[0][0], self._as_table(reports, reports.values["_ranks"])
            source = "probe" if cohort.is_probe else "api"
            self._writers |= {(index, source): group[0] for group in groups for index in group}

    def _as_table(self, reports: Reports, ranks: Numbers) -> pa.Table:
        """Convert as many reports as `ranks` has values."""
        size, columns = len(ranks), {}
        for name, values in (reports.values | {"_ranks": ranks}).items():
            if name in TEXT_COLUMNS:
                columns[name] = pa.array(self._summary.texts, pa.string()).take(values[:size].astype(np.int32))
            else:
                columns[name] = pa.array(
                    values[:size], mask=~reports.is_given[name][:size] if name in reports.is_given else None
                )
        return pa.table(columns)


def non_finite_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table[is_from(table, "train") & has_report(table, "loss") & ~np.isfinite(numbers(table, "loss"))]


def last_steps_by_rank(rows: pd.DataFrame, processes: list[Process]) -> list[float | None]:
    last = step_numbers(rows)[0].groupby([rows["attempt"], rows["rank"]]).max().dropna().to_dict()
    return [last.get((each.attempt, each.rank)) for each in processes]


def _batched(tables: Iterator[tuple[int, pa.Table]]) -> Iterator[list[tuple[int, pa.Table]]]:
    batch, rows = [], 0
    for index, table in tables:
        batch.append((index, table))
        if (rows := rows + len(table)) >= PIECE_ROWS:
            yield batch
            batch, rows = [], 0
    yield from [batch] if batch else []


def _piece(
    run: str, tables: list[tuple[int, pa.Table]], processes: list[Process], conventions: Conventions
) -> pd.DataFrame:
    return as_frame(run, converted(one_row_per_split(with_owners(tables)), conventions)[0], processes)
