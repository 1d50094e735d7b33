"""Does one rank hold up the rest? Judged on each rank's own time: its step less its waits in collectives."""

import numpy as np
import pandas as pd

from hpckit.checks.peers import group_by, stage_of
from hpckit.model.finding import Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "straggler"
_MIN_STEPS = 20
_MAX_STEPS = 2000
_SLOWER_BY = 1.5
_SHARE_OF_STEP = 0.2
_SHORTEST_EXCESS_S = 0.01
_SHARE_OF_STEPS = 0.8


def check(observed: RunData) -> list[Finding]:
    # Only waits in torch.distributed are timed.
    ranks = [rank for rank in observed.ranks if rank.trained and rank.last("group").get("world_size", 0) > 1]

    def work(rank: Process) -> tuple[object, ...]:
        """Pipeline stages differ in their work, and are not compared."""
        return stage_of(observed, rank), (rank.last("weights").get("optimizer") or {}).get("shapes")

    judged = [_judge(observed, group) for group in group_by(ranks, work) if len(group) > 1]
    return [finding for finding in judged if finding.status == "warn"][:3] or judged[:1]


def _judge(observed: RunData, ranks: list[Process]) -> Finding:
    own = observed.probed(ranks, "own_time_s").dropna()
    if len(own) < _MIN_STEPS - 1:  # the first step has no time of its own
        message = f"only {counted(len(own), 'step')} with every rank's own time"
        return Finding(ID, "unknown", message, fix=f"run {_MIN_STEPS} steps or more")
    own = own.iloc[:: len(own) // _MAX_STEPS + 1]
    # The whole run, and its last third, for a rank that became slow. Early steps are timed more often.
    in_last_third = int((own.index > own.index[-1] * 2 / 3).sum())
    for stretch in (own.iloc[len(own) // 10 :], own.iloc[-max(in_last_third, _MIN_STEPS) :]):
        times = stretch.to_numpy()
        usual = np.quantile(times, 0.5, axis=1, method="lower", keepdims=True)
        step_s = float(observed.probed(ranks[:1], "step_time_s")[0].reindex(stretch.index).median())
        excess = (times > _SLOWER_BY * usual) & (times - usual > max(_SHARE_OF_STEP * step_s, _SHORTEST_EXCESS_S))
        slow = np.flatnonzero(excess.mean(axis=0) >= _SHARE_OF_STEPS)
        if len(slow):
            return _finding(observed, [ranks[index] for index in slow], stretch[slow], float(np.median(usual)), step_s)
    return Finding(ID, "pass", "no rank holds up the rest")


def _finding(observed: RunData, slow: list[Process], own: pd.DataFrame, usual_s: float, step_s: float) -> Finding:
    own_s = float(own.median().median())
    hosts = sorted({rank.host for rank in slow})
    message = (
        f"{name_ranks(rank_numbers(slow))} on {', '.join(hosts[:3])} spent {_ms(own_s)} of each {_ms(step_s)} step on "
        f"its own work, against {_ms(usual_s)} on the others, which wait for it (steps {own.index[0]}-{own.index[-1]})"
    )
    loading_s = float(observed.probed(slow, "data_time_s").reindex(own.index).fillna(0).median().median())
    fix = "look for work that only this rank does, for larger batches there, and for other load on its cores or GPU"
    if loading_s > (own_s - usual_s) / 2:
        message += f"; {_ms(loading_s)} of that is loading data"
        fix = "speed up this rank's input: more DataLoader workers, an even split of the data, or a nearer disk"
    evidence = [
        rank.evidence(f"median own time {_ms(seconds)}") for rank, seconds in zip(slow[:2], own.median(), strict=False)
    ]
    return Finding(ID, "warn", message, rank_numbers(slow), evidence, fix)


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"
