"""All that a run's files say at one moment. Each part is read when first used."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpckit.model.status import Status
from hpckit.records.attempts import read_processes
from hpckit.records.clocks import on_one_clock
from hpckit.records.processes import Process
from hpckit.store.run_directory import RunDirectory
from hpckit.tables.curve import curve_table, job_steps, probe_starts
from hpckit.tables.metrics import column, metrics_table, public, reported
from hpckit.tables.printed import FOR_CHECKS, table_of_rank_logs
from hpckit.tables.printed_curve import printed_curve, printed_starts, printed_steps, training_rows
from hpckit.tables.restarts import Start, shifts_by_weights


class RunData:
    def __init__(
        self, directory: RunDirectory, status: Status | Callable[[], Status], sampled: bool = False, few: bool = False
    ) -> None:
        """`sampled` reads only as much of long rank logs as checks need; `few`, only the ranks of two hosts."""
        self.directory = directory
        self.plan = directory.plan
        self._status, self._sampled, self.few = status, sampled, few
        self._torn_metrics: dict[Path, Process] = {}
        self._attempts = directory.attempts()
        self.attempt = self._attempts[-1] if self._attempts else None

    @cached_property
    def status(self) -> Status:
        return self._status if isinstance(self._status, Status) else self._status()

    @cached_property
    def all_processes(self) -> list[Process]:
        of_attempts = (read_processes(attempt, self.plan, self.few) for attempt in self._attempts)
        return [process for processes in of_attempts for process in on_one_clock(processes)]

    @cached_property
    def processes(self) -> list[Process]:
        """Those of the latest attempt."""
        return [process for process in self.all_processes if self.attempt and process.attempt == self.attempt.number]

    @cached_property
    def ranks(self) -> list[Process]:
        return [process for process in self.processes if process.is_rank]

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """What the probe and `hpckit.log` recorded."""
        return metrics_table(self.directory.name, self.all_processes, self.plan, self._torn_metrics)

    @property
    def torn_metrics(self) -> dict[Path, Process]:
        _ = self.metrics  # reading them is what tells
        return dict(sorted(self._torn_metrics.items()))

    @cached_property
    def printed(self) -> pd.DataFrame:
        """What the ranks' logs report."""
        expected = [name.rpartition(".")[2] for name in (self.plan.expect if self.plan else ())]
        only = FOR_CHECKS.union(expected, (f"{name}_mean" for name in expected)) if self._sampled else None
        return table_of_rank_logs(self.directory.name, self.all_processes, only)

    def printed_steps(self, for_rates: bool = False) -> tuple[pd.DataFrame, str]:
        return printed_steps(training_rows(self.printed, for_rates))

    @property
    def all_metrics(self) -> pd.DataFrame:
        tables = [public(table) for table in (self.metrics, self.printed) if len(table)] or [public(self.metrics)]
        return pd.concat(tables, ignore_index=True) if len(tables) > 1 else tables[0]

    @cached_property
    def curve(self) -> pd.DataFrame:
        if self.loss_is_printed:
            return printed_curve(self.directory.name, self.printed_steps()[0], self.printing_replicas)
        return curve_table(self.directory.name, self.metrics, self._replicas, self._probe_starts)

    @cached_property
    def loss_is_printed(self) -> bool:
        """The logs are read for a loss only if none was recorded."""
        return not _has_training_loss(self.metrics) and _has_training_loss(self.printed)

    @cached_property
    def step_unit(self) -> str:
        """What the curve's `step` counts."""
        return self.printed_steps()[1] if self.loss_is_printed else "step"

    @property
    def printing_replicas(self) -> int | None:
        """A rate that only some ranks print may be their own or the whole job's."""
        printing = self.printed.loc[self.printed["samples_per_s"].notna(), "rank"].nunique()
        return self._replicas if printing == len(self.ranks) else None

    def probed(self, processes: list[Process], name: str) -> pd.DataFrame:
        """One of the probe's metrics, with a row for each step and a column for each of `processes`, from 0."""
        of_each = [self._probed_rows.get(id(process), np.empty(0, np.intp)) for process in processes]
        rows = np.concatenate(of_each)
        steps, row_of = np.unique(self.metrics["step"].iloc[rows].to_numpy(int), return_inverse=True)
        table = np.full((len(steps), len(processes)), np.nan)
        table[row_of, np.repeat(np.arange(len(processes)), list(map(len, of_each)))] = column(self.metrics, name).iloc[
            rows
        ]
        return pd.DataFrame(table, index=steps)

    @cached_property
    def _probed_rows(self) -> dict[int, NDArray[np.intp]]:
        positions = np.flatnonzero((self.metrics["source"] == "probe").fillna(False) & self.metrics["step"].notna())
        owners = self.metrics["_process"].to_numpy(int)[positions]  # ascending, as the files were read
        bounds = np.searchsorted(owners, np.arange(len(self.all_processes) + 1))
        return {id(each): positions[bounds[index] : bounds[index + 1]] for index, each in enumerate(self.all_processes)}

    def steps(self, source: str) -> pd.DataFrame:
        return job_steps(self.metrics, source, self._replicas, self._probe_starts)[0]

    @cached_property
    def starts(self) -> list[Start]:
        """Where each later attempt took up the work, by the best evidence that there is."""
        if len(self._attempts) < 2:
            return []
        if self.loss_is_printed:
            return printed_starts(training_rows(self.printed))
        logged = job_steps(self.metrics, "api", self._replicas, self._probe_starts, with_loss=True)[1]
        by_weights = [start for start in self._probe_starts if start.known_from == "weights"]
        best = {start.attempt: start for start in (*self._probe_starts, *logged, *by_weights)}
        return [best[attempt] for attempt in sorted(best)]

    @cached_property
    def _probe_starts(self) -> list[Start]:
        origins = shifts_by_weights(self.all_processes) if len(self._attempts) > 1 else {}
        return probe_starts(self.metrics, self._replicas, origins)

    def job_logs(self) -> list[Path]:
        """The logs that belong to no rank: the batch script's, then the scheduler's."""
        logs = (self.attempt.batch_log if self.attempt else None, self.directory.scheduler_log())
        return [log for log in logs if log is not None]

    @property
    def _replicas(self) -> int:
        return (self.plan.data_parallel or self.plan.world_size) if self.plan else len(self.ranks)


def _has_training_loss(metrics: pd.DataFrame) -> bool:
    return bool((reported(metrics, "loss") & (metrics["split"] == "train")).any())
