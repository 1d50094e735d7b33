"""How long each rank took over its steps."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hpckit.records import events as ev
from hpckit.tables.metrics import column
from hpckit.tables.run_data import RunData
from hpckit.tables.steps import step_numbers


@dataclass(frozen=True)
class RankTimes:
    seconds: pd.DataFrame  # a row for each step of the latest attempt, and a column for each rank, host by host
    ranks: list[int]
    hosts: list[str]
    own: bool  # without the waits for other ranks, which make all steps equally long


def rank_times(source: RunData) -> RankTimes | None:
    """None unless several ranks were timed."""
    if source.logs:
        return _printed(source)
    ranks = sorted((rank for rank in source.ranks if rank.trained), key=lambda rank: rank.rank or 0)
    first_on = {rank.host: index for index, rank in reversed(list(enumerate(ranks)))}
    ranks.sort(key=lambda rank: first_on[rank.host])
    if len(ranks) < 2:
        return None
    # Only waits in torch.distributed are timed.
    in_group = all(rank.last(ev.ProcessGroup) for rank in ranks)
    for name in ("own_time_s", "step_time_s")[not in_group :]:
        seconds = source.probed(ranks, name).dropna(how="all")
        if len(seconds):
            of_attempt = source.curve["_shift"][source.curve["_attempt"] == ranks[0].attempt]
            seconds.index += int(of_attempt.iloc[0]) if len(of_attempt) else 0
            numbers, hosts = [rank.rank or 0 for rank in ranks], [rank.host for rank in ranks]
            return RankTimes(seconds, numbers, hosts, own=name == "own_time_s")
    return None


def _printed(logs: RunData) -> RankTimes | None:
    rows = logs.printed_training[logs.printed_training["attempt"] == logs.printed_training["attempt"].max()]
    rows = rows[rows["rank"].notna() & np.isfinite(column(rows, "step_time_s"))]
    if rows["rank"].nunique() < 2:
        return None
    seconds = rows["step_time_s"].groupby([step_numbers(rows)[0], rows["rank"].astype(int)]).mean().unstack()
    known = logs.rank_table.dropna(subset=["rank", "host"])
    host_of = dict(zip(known["rank"], known["host"], strict=True))
    ranks = list(map(int, seconds.columns))
    return RankTimes(seconds, ranks, [host_of.get(rank, "") for rank in ranks], own=False)
