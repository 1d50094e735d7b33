"""The tables of a page, as text in cells. None grows with the ranks or the runs beyond what a reader would scan."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from hpckit.model.text import counted, name_ranks, printable
from hpckit.model.units import format_time
from hpckit.records.history import read_history
from hpckit.report.digests import Digest, short_key, varied
from hpckit.tables.run_data import RunData

_MAX_RANKS = 16
_MAX_HOSTS = 16
_MAX_SETTINGS = 6
_FINAL = {"loss": "loss", "val.loss": "val loss", "val.accuracy": "val accuracy", "global_samples_per_s": "samples/s"}


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[str]]
    note: str = ""

    @classmethod
    def of(cls, columns: dict[str, list[str]], note: str = "") -> "Table":
        """Without the columns that are empty."""
        return cls({name: cells for name, cells in columns.items() if any(cells)}, note)

    @property
    def rows(self) -> list[dict[str, str]]:
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*self.columns.values(), strict=True)]

    def as_text(self) -> str:
        columns = [[printable(cell) for cell in (name, *cells)] for name, cells in self.columns.items()]
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        return "\n".join([*("  ".join(row).rstrip() for row in zip(*padded, strict=True)), *filter(None, [self.note])])


def figure(value: float | None) -> str:
    if value is None:
        return ""
    return "NaN" if math.isnan(value) else f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def runs_table(digests: Sequence[Digest], of: int) -> Table:
    keys = varied(digests)[:_MAX_SETTINGS]
    firsts = [digest.result.findings[0] if digest.result.verdict in ("fail", "warn") else None for digest in digests]
    before: dict[str, list[str]] = {
        "run": [digest.name for digest in digests],
        "verdict": [digest.result.verdict for digest in digests],
    }
    after: dict[str, list[str]] = {
        "state": [digest.state or "" for digest in digests],
        "steps": [figure(digest.last_step) for digest in digests],
        **{title: [figure(digest.final.get(name)) for digest in digests] for name, title in _FINAL.items()},
        "cause": [finding.id if finding else "" for finding in firsts],
    }
    titles = {key: key if short_key(key) in before | after else short_key(key) for key in keys}
    settings = {titles[key]: [digest.settings.get(key, "") for digest in digests] for key in keys}
    more = f"{len(digests):,} of {of:,} runs; `hpckit collect --table runs` lists all." if of > len(digests) else ""
    return Table.of({**before, **settings, **after}, more)


def placement_table(ranks: pd.DataFrame, at_fault: set[int]) -> Table:
    """A row for each of a few ranks; else for each host, those with a rank at fault first."""
    ranks = ranks.dropna(subset="rank").sort_values("rank")
    if len(ranks) <= _MAX_RANKS:
        cells = {name: ["" if pd.isna(cell) else str(cell) for cell in ranks[name]] for name in ranks.columns}
        in_group = zip(cells["library_rank"], cells["library_world_size"], cells["backend"], strict=True)
        columns = {
            "rank": cells["rank"],
            "at fault": ["yes" * (rank in at_fault) for rank in ranks["rank"]],
            "host": cells["host"],
            "local rank": cells["local_rank"],
            "in its group": [f"{rank} of {size} {backend}".strip() if rank else "" for rank, size, backend in in_group],
            **{"GPUs": cells["devices"], "CPUs": cells["cpus"], "exit code": cells["exit_code"]},
        }
        return Table.of(columns)
    hosts = [(str(host), rows) for host, rows in ranks.groupby(ranks["host"].fillna(""), sort=False)]
    shown = sorted(hosts, key=lambda pair: at_fault.isdisjoint(pair[1]["rank"]))[:_MAX_HOSTS]

    def distinct(name: str) -> list[str]:
        return [", ".join(map(str, rows[name].dropna().unique()[:8])) for _, rows in shown]

    def spans(numbers: set[int]) -> str:
        return name_ranks(numbers).partition(" ")[2]

    columns = {
        "host": [host for host, _ in shown],
        "ranks": [spans(set(rows["rank"])) for _, rows in shown],
        "at fault": [spans(at_fault & set(rows["rank"])) for _, rows in shown],
        **{"group size": distinct("library_world_size"), "backend": distinct("backend")},
        **{"GPUs": distinct("devices"), "exit codes": distinct("exit_code")},
    }
    more = f"And {counted(len(hosts) - len(shown), 'more host')}; `hpckit collect --table ranks` lists every rank."
    return Table.of(columns, more if len(hosts) > len(shown) else "")


def attempts_table(observed: RunData) -> Table:
    assert observed.records
    history = read_history(observed.records.directory, observed.records.status)
    spans = observed.curve.groupby("_attempt")["step"].agg(["min", "max"])
    kept = {attempt: f"{first:,}-{last:,}" for attempt, first, last in spans.itertuples()}
    columns = {
        "attempt": [str(each.attempt) for each in history],
        "outcome": [each.why or "running" for each in history],
        "steps kept": [kept.get(each.attempt, "") for each in history],
        "ran for": [
            format_time(max(int(each.ended - each.started), 1)) if each.started and each.ended else ""
            for each in history
        ],
        "started": [utc(each.started) if each.started else "" for each in history],
        "job": [str(each.job_id or "") for each in history],
    }
    return Table.of(columns)


def scaling_table(study: pd.DataFrame) -> Table:
    def cells(name: str, form: str) -> list[str]:
        return ["" if pd.isna(value) else format(value, form) for value in study[name]]

    sizes = {
        "ranks": cells("world_size", ","),
        "nodes": cells("nodes", ","),
        "global batch": cells("global_batch", ","),
    }
    gains = {"speed-up": cells("speedup", ".2f"), "efficiency": cells("efficiency", ".0%")}
    return Table.of({**sizes, "samples/s": cells("global_samples_per_s", ",.1f"), **gains, "run": cells("run", "")})


def utc(seconds: float) -> str:
    """The reader may be anywhere."""
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))
