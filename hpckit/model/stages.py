"""The stage map of a pipeline: which ranks run which stage."""

import json
from collections import Counter
from pathlib import Path

from hpckit.model.documents import read_limited
from hpckit.model.errors import HpckitError
from hpckit.model.limits import MAX_STAGE_MAP_BYTES
from hpckit.model.text import counted, name_ranks

Stages = list[list[int]]


def read_pipedream(path: Path) -> Stages:
    """Read the ranks of each stage from a PipeDream configuration file. Raises ValueError if it is invalid."""
    try:
        configuration = json.loads(read_limited(path, MAX_STAGE_MAP_BYTES))
    except HpckitError as error:
        raise ValueError(f"{error} Give a list of lists of ranks, or a path.") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from error
    try:
        ranks_of = {
            int(stage): [int(rank) for rank in ranks] for stage, ranks in configuration["stage_to_rank_map"].items()
        }
        used = {int(stage) for stage in configuration.get("module_to_stage_map", ranks_of)}
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f'{path} needs a stage_to_rank_map like {{"0": [0, 1], "1": [2]}}.') from error
    if idle := sorted(ranks_of.keys() - used):
        raise ValueError(f"in {path}, stage {idle[0]} has ranks but no module. Add it to module_to_stage_map.")
    if not used or min(used) < 0 or max(used) > 100_000:
        raise ValueError(f"{path} must number its stages from 0.")
    return [ranks_of.get(stage, []) for stage in range(max(used) + 1)]


def mismatches(stages: Stages, world_size: int) -> list[str]:
    """List the problems of a stage map: every rank needs exactly one stage, and every stage at least one rank."""
    uses = Counter(rank for ranks in stages for rank in ranks)
    planned = set(range(world_size))
    problems = []
    if missing := planned - uses.keys():
        covered = f"{world_size - len(missing)} of the job's {counted(world_size, 'rank')}"
        problems.append(f"it covers {covered}, with no stage for {name_ranks(missing)}")
    if beyond := uses.keys() - planned:
        problems.append(f"it names {name_ranks(beyond)}, but the job has only {name_ranks(planned)}")
    for stage, ranks in enumerate(stages):
        if planned.isdisjoint(ranks):
            problems.append(f"stage {stage} has no rank")
    for rank in sorted(rank for rank, count in uses.items() if count > 1)[:3]:
        places = [str(stage) for stage, ranks in enumerate(stages) for each in ranks if each == rank]
        problems.append(f"rank {rank} is in stages {' and '.join(places)}")
    return problems
