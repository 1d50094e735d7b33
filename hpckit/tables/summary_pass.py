"""The one pass over a large run's metrics, which folds the ranks' rows and keeps a summary of each rank."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hpckit.readers.reports import parse_name
from hpckit.readers.rows import Rows
from hpckit.records.processes import Process
from hpckit.store.cache import may_change_unseen
from hpckit.store.records import TEXT_COLUMNS
from hpckit.tables import metrics_files
from hpckit.tables.lockstep import COMPARED, Cohort, Reports
from hpckit.tables.logged_names import one_row_per_split
from hpckit.tables.metrics import COUNTED
from hpckit.tables.metrics_files import Cursor, MetricsFiles
from hpckit.tables.rank_summary import RankSummary

MAX_TIMINGS, MIN_TIMINGS_PER_RANK = 1_000_000, 200
_PROBE = 1  # the code of that source


@dataclass
class MetricsSummary:
    """All that is kept of the rows that have been read. It can go on from there when the files have grown."""

    cursors: dict[str, Cursor] = field(default_factory=dict)
    cohorts: list[Cohort] = field(default_factory=list)
    ranks: dict[str, RankSummary] = field(default_factory=dict)  # by the first of their files that has rows
    roles: dict[str, str] = field(default_factory=dict)  # what was assumed of each of those processes
    texts: list[str | None] = field(default_factory=lambda: ["train", "probe"])  # sources and splits, by their codes
    timed_share: float = 1  # of the steps, that each rank's timings have
    is_from_one_look: bool = True  # so the files' states vouch for all of it

    def update(self, files: MetricsFiles, shares: list[float]) -> bool:
        """Read what is new. Returns False, and reads nothing, if more has changed than that rows were added."""
        if not files.go_on_from(self.cursors) or _roles(files, shares) != self.roles:
            return False
        if files.has_changed(self.cursors):
            is_settled = not any(may_change_unseen(state[2]) for state in files.states.values() if state)
            self.is_from_one_look = is_settled and not self.cursors
        self.cursors = files.cursors
        timings = sum(rank.timings.shape[1] for rank in self.ranks.values())
        for index, table in files.tables(metrics_files.CHUNK_BYTES):
            rank = self.ranks.setdefault(files.first_read(index) or "", RankSummary())
            timings -= rank.timings.shape[1]
            self._add(rank, files.processes[index], shares[index], self._reports(one_row_per_split(table)))
            timings += rank.timings.shape[1]
            while timings > max(MAX_TIMINGS, MIN_TIMINGS_PER_RANK * len(files.processes)):
                self.timed_share /= 2
                for each in self.ranks.values():
                    each.thin(self.timed_share)
                timings = sum(each.timings.shape[1] for each in self.ranks.values())
        self.roles = _roles(files, shares)
        return True

    def as_data(self) -> dict[str, Any]:
        """Convert it to what `write_arrays` takes. Thousands of small arrays would be slow, so the timings are one."""
        timings = [rank.timings for rank in self.ranks.values()]
        return vars(self) | {
            "cursors": {path: vars(cursor) for path, cursor in self.cursors.items()},
            "cohorts": [vars(each) | {"arrays": each.used_arrays()} for each in self.cohorts],
            "ranks": {key: vars(rank) | {"timings": rank.timings.shape[1]} for key, rank in self.ranks.items()},
            "timings": np.hstack([RankSummary().timings, *timings]),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "MetricsSummary":
        timings = np.hsplit(
            data.pop("timings"), np.cumsum([rank["timings"] for rank in data["ranks"].values()], dtype=int)
        )
        ranks = zip(data["ranks"].items(), timings, strict=False)
        data["cursors"] = {path: Cursor(**cursor) for path, cursor in data["cursors"].items()}
        data["cohorts"] = [Cohort(**cohort) for cohort in data["cohorts"]]
        data["ranks"] = {key: RankSummary(**rank | {"timings": own}) for (key, rank), own in ranks}
        return cls(**data)

    def _reports(self, table: pa.Table) -> Reports:
        reports = Reports(Rows(split=np.zeros(len(table))), {})
        for name, values in zip(table.column_names, table.columns, strict=True):
            if name in TEXT_COLUMNS:
                distinct = values.unique()
                texts = ["train" if text is None and name == "split" else text for text in distinct.to_pylist()]
                self.texts += [text for text in texts if text not in self.texts]
                codes = np.array(list(map(self.texts.index, texts)), float)
                positions = pc.index_in(values, distinct).to_numpy() if len(codes) > 1 else np.zeros(len(table), int)
                reports.values[name] = codes[positions]
            elif values.null_count < len(table):
                reports.values[name] = values.to_numpy()
                reports.is_given.update({name: np.asarray(values.is_valid())} if values.null_count else {})
        return reports

    def _add(self, rank: RankSummary, process: Process, share: float, reports: Reports) -> None:
        """Add a process's next rows. The probe writes in batches, so its rows and the program's mix in any way."""
        is_probed = reports.values["source"] == _PROBE
        for source, is_own in (("probe", is_probed), ("api", ~is_probed)):
            if not is_own.any():
                continue
            own = reports if is_own.all() else reports.take(is_own)
            rows, losses = own.values, _loss_names(own.values)
            for name in losses:
                is_training = own.given(name) & (rows["split"] == 0)
                rank.add_losses(f"{source} {name}", rows.column("step")[is_training], rows[name][is_training])
            _replace_timestamps(own, rank, source)
            if source == "probe":
                rank.add_steps(rows, self.timed_share)
                _add_rates(own, share)
            signatures = own.signatures(with_names=source != "probe")
            # Rank 0 often adds reports of its own, some of which replace what it has reported like the others.
            kind = f"{process.attempt} {source}" + (" of rank 0" if source == "api" and process.rank == 0 else "")
            cohort, start = self._cohort_for(rank, source, kind, signatures)
            cohort.add(start, own, signatures, losses[0] if losses else None)
            for name in rows.keys() & COMPARED if source == "probe" else ():
                rank.compare(name, rows.column("step"), rows[name], cohort.first_values(name, start, start + rows.size))

    def _cohort_for(
        self, rank: RankSummary, source: str, kind: str, signatures: NDArray[np.uint64]
    ) -> tuple[Cohort, int]:
        """Put a rank into a cohort that its next reports fit. Also returns how many it has made before them."""
        number, start = rank.places.get(source, (None, 0))
        earlier = None if number is None else self.cohorts[number]

        def fits(cohort: Cohort) -> bool:
            is_alike = cohort.kind == kind
            return (
                is_alike and cohort.accepts(start, signatures) and (not earlier or cohort.begins_like(earlier, start))
            )

        if number is None or earlier is None or not earlier.accepts(start, signatures):
            number = next((at for at, cohort in enumerate(self.cohorts) if fits(cohort)), len(self.cohorts))
            if number == len(self.cohorts):
                self.cohorts.append(Cohort(kind, source == "probe"))
            if earlier:
                earlier.hand_over(self.cohorts[number], start)
        rank.places[source] = [number, start + len(signatures)]
        return self.cohorts[number], start


def _roles(files: MetricsFiles, shares: list[float]) -> dict[str, str]:
    """Describe each process of which something has been read, by all that its rows' part in the sums depends on."""
    roles = {}
    for index, (process, paths) in enumerate(zip(files.processes, files.paths, strict=True)):
        read = [
            (path, each.span) for path, each in zip(paths, process.interpreters, strict=True) if files.is_begun(path)
        ]
        if read:
            roles[read[0][0]] = repr((process.attempt, float(shares[index]), read))
    return roles


def _loss_names(rows: Rows) -> list[str]:
    """List the columns that may become the loss, the likeliest first."""
    meanings = {name: parse_name(name) for name in rows if name[:1] != "_"}
    kinds = {name: each.loss for name, each in meanings.items() if each and each.loss is not None}
    return sorted(kinds, key=lambda name: (name != "loss", kinds[name]))


def _replace_timestamps(reports: Reports, rank: RankSummary, source: str) -> None:
    """Give each row the time `_since` the one before in place of its timestamp, since the nodes' clocks differ."""
    times = reports.values.pop("timestamp", np.empty(0))
    reports.is_given.pop("timestamp", None)
    if (is_known := np.isfinite(times)).any():
        known, since = times[is_known], np.full(len(times), np.nan)
        since[is_known] = np.diff(known, prepend=rank.times.get(source, known[0]))
        rank.times[source], rank.last_report_time = float(known[-1]), float(np.fmax(rank.last_report_time, known.max()))
        if source != "probe":  # which times its steps itself
            reports.put("_since", since)


@np.errstate(all="ignore")
def _add_rates(reports: Reports, share: float) -> None:
    """Add what a mean over the ranks could not give back: each one's own throughput, and its part of the job's work."""
    rows = reports.values
    if "samples" in rows and "step_time_s" in rows and "samples_per_s" not in rows:
        reports.put("samples_per_s", rows["samples"] / rows["step_time_s"])
    for name in rows.keys() & COUNTED if share else ():
        reports.put(f"_part_{name}", rows[name] * share)
