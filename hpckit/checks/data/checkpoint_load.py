"""Checks that each `load_state_dict` found its model's keys in the checkpoint."""

from hpckit.checks.data.observations import latest_events
from hpckit.checks.training.observed import at_line, if_meant
from hpckit.model.finding import Finding
from hpckit.model.text import counted, name_ranks
from hpckit.records.data_events import CheckpointLoad
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "checkpoint-load"

Loads = list[tuple[Process, CheckpointLoad]]


def check(data: RunData) -> list[Finding]:
    loads = latest_events(data, CheckpointLoad)
    if not loads:
        return []
    missed = missed_loads(loads)
    if not missed:
        best = max((load for _, load in loads), key=lambda load: load.matched)
        return [Finding(ID, "pass", f"load_state_dict{at_line(best.line)} matched {_matched(best)}")]
    load = missed[0][1]
    alike = [(rank, each) for rank, each in missed if each.line == load.line]
    ranks = rank_numbers([rank for rank, _ in alike])
    when = f" after step {load.step:,}" if load.step else ""
    message = (
        f"load_state_dict(strict=False){at_line(load.line)} matched {_matched(load)} "
        f"on {name_ranks(ranks)}{when}: {_cause(load)}"
    )
    counts = f"{load.matched} keys matched, {load.missing} missing, {load.unexpected} unexpected"
    return [Finding(ID, "warn", message, ranks, [alike[0][0].evidence(counts)], fix_for(load))]


def missed_loads(loads: Loads) -> Loads:
    """Return the loads that matched next to nothing, and that no later one made up for."""
    final = list({(id(rank), load.number, load.line): (rank, load) for rank, load in loads}.values())
    # Where one rank reads the checkpoint and sends it on, the others load an empty one.
    loaded_at = {load.line for _, load in final if not load.missed}
    return [
        (rank, load)
        for rank, load in final
        if load.missed and (load.matched or load.unexpected or load.line not in loaded_at)
    ]


def fix_for(load: CheckpointLoad) -> str:
    if load.extra_prefix:
        return f"remove `{load.extra_prefix}` from the checkpoint's keys, or save the model without its wrapper"
    if load.lacking_prefix:
        return f"load into the module inside `{load.lacking_prefix}`, or before the model is wrapped"
    return "load this model's own state dict, with strict=True to see which keys differ" + if_meant(ID)


def _matched(load: CheckpointLoad) -> str:
    return f"{load.matched:,} of {load.module}'s {counted(load.matched + load.missing, 'key')}"


def _cause(load: CheckpointLoad) -> str:
    if load.extra_prefix:
        return f"the checkpoint's keys begin with `{load.extra_prefix}`, and the model's do not"
    if load.lacking_prefix:
        return f"the model's keys begin with `{load.lacking_prefix}`, and the checkpoint's do not"
    if load.unexpected:
        return f"the checkpoint has {counted(load.unexpected, 'other key')}"
    return "the state dict that it was given is empty"
