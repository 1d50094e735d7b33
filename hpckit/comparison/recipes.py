"""What a run was made of, as far as its records say: all that can make its numbers differ from another's."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpckit.model.plan import Plan
from hpckit.records import events as ev
from hpckit.records.processes import Process
from hpckit.store.files import Record
from hpckit.tables.metrics import column
from hpckit.tables.run_data import RunData

# They tell where a run was, not how it computed.
_OF_THE_PLACE = ("MASTER_", "VIRTUAL_ENV", "CONDA_PREFIX", "NCCL_DEBUG")

Sketches = dict[int, list[float | None]]  # after a step, a weighted sum for each of a few tensors


@dataclass(frozen=True)
class Recipe:
    """None, or empty, is "not known"."""

    world_size: int | None = None
    global_batch: int | None = None
    plan: Plan | None = None
    optimizer: Record = field(default_factory=dict)  # its `type`, and its settings
    shapes: frozenset[int] = frozenset()  # of the trained parameters; several in a pipeline
    weights: dict[int, frozenset[int]] = field(default_factory=dict)  # the ranks' fingerprints after a step
    sketches: dict[int, Sketches] = field(default_factory=dict)  # of each model or stage, by its shapes
    pipelined: bool = False
    batches_of_ranks: dict[tuple[int | None, int], int] = field(default_factory=dict)  # by rank and step
    global_batches: dict[tuple[str, int], int] = field(default_factory=dict)  # by where they were seen, and step
    norm_batch: int | None = None  # the samples over which BatchNorm takes its statistics
    versions: dict[str, str | None] = field(default_factory=dict)
    modules: list[str] | None = None
    variables: dict[str, str] | None = None
    git: Record | None = None
    code: dict[str, int] = field(default_factory=dict)  # a checksum of each file


def recipe_of(observed: RunData) -> Recipe:
    if not observed.records:
        batches = column(observed.printed_training, "global_batch_size").dropna()
        return Recipe(
            observed.world_size, int(batches.iloc[-1]) if len(batches) and 0 < batches.iloc[-1] < 2**53 else None
        )
    trained = [process for process in observed.all_processes if process.trained]
    ranks = [rank for rank in trained if rank.attempt == trained[0].attempt] or observed.ranks
    first = min(ranks, key=lambda rank: (not _recipe(rank).code, rank.rank or 0), default=None)
    plan, recipe = observed.plan, first.last(ev.Recipe) if first else None
    environment = (first.last(ev.Environment) if first else None) or ev.Environment()
    samples = [(event.step, event.optimizer) for event in _events(ranks, ev.Weights) if event.optimizer]
    samples = [] if any(sample.sharded for _, sample in samples) else samples
    return Recipe(
        world_size=plan.world_size if plan else len(observed.ranks) or None,
        global_batch=_global_batch(observed),
        plan=plan,
        optimizer={"type": recipe.optimizer, **recipe.settings} if recipe else {},
        shapes=frozenset(sample.shapes for _, sample in samples),
        weights=_sets((step, sample.digest) for step, sample in samples),
        sketches=_sketches(ranks),
        pipelined=bool(plan and plan.stages) or any(rank.last(ev.Pipeline) for rank in ranks),
        batches_of_ranks={
            (rank.rank, event.step): digest
            for rank in ranks
            for event in rank.events(ev.Batch, last_program=True)
            if (digest := event.loader or event.model)
        },
        global_batches=_global_batches(ranks, plan),
        norm_batch=_norm_batch(observed, ranks),
        versions=first.versions if first else {},
        modules=environment.modules,
        variables=_variables(environment),
        git=observed.records.directory.git,
        code=(recipe.code if recipe else None) or {},
    )


def _recipe(rank: Process) -> ev.Recipe:
    return rank.last(ev.Recipe) or ev.Recipe(optimizer="", settings={})


def _events(ranks: list[Process], kind: type[ev.AnyEvent]) -> list[ev.AnyEvent]:
    return [event for rank in ranks for event in rank.events(kind, last_program=True)]


def _sets(pairs: Iterable[tuple[Any, int]]) -> dict[Any, frozenset[int]]:
    found: dict[Any, set[int]] = {}
    for key, value in pairs:
        found.setdefault(key, set()).add(value)
    return {key: frozenset(values) for key, values in found.items()}


def _sketches(ranks: list[Process]) -> dict[int, Sketches]:
    """DDP's models before the optimizer's weights, as those may be a copy."""
    found: dict[int, Sketches] = {}
    for event in _events(ranks, ev.Weights):
        for sample in (*event.models, event.optimizer):
            if sample and not sample.sharded:
                found.setdefault(sample.shapes, {}).setdefault(event.step, sample.sketch)
    return found


def _global_batch(observed: RunData) -> int | None:
    """As measured, which a program that ignores its job file cannot fake; else as planned."""
    measured, plan = observed.steps("probe")["samples"].head(100).dropna(), observed.plan
    if len(measured):
        return round(float(measured.mode().max()))
    if plan and plan.batch_per_rank:
        return plan.batch_per_rank * plan.grad_accum * (plan.data_parallel or plan.world_size)
    return None


def _global_batches(ranks: list[Process], plan: Plan | None) -> dict[tuple[str, int], int]:
    """Ranks that load the very same samples, as the stages of a pipeline may, count once."""
    if plan and plan.stages:  # a later stage with another number of replicas loads them in other shares
        ranks = [rank for rank in ranks if rank.rank in plan.stages[0]]
    events = _events(ranks, ev.Batch)
    kinds = [kind for kind in ("loader_rows", "model_rows") if any(getattr(event, kind) for event in events)]
    parts = _sets(
        ((kind, event.step), getattr(event, kind)) for kind in kinds for event in events if getattr(event, kind)
    )
    return {key: sum(sums) for key, sums in parts.items()}


def _norm_batch(observed: RunData, ranks: list[Process]) -> int | None:
    """The samples of one pass. In a pipeline only the last stage counts passes, and the others' are as large."""
    with_norm = next((rank for rank in ranks if _recipe(rank).batch_norm), None)
    counting = max(ranks, key=_passes, default=None)
    if with_norm is None or counting is None or not _passes(counting):
        return None
    name = "_job_samples" if _recipe(with_norm).batch_norm == "job" else "samples"
    uneven = observed.plan and len({len(stage) for stage in observed.plan.stages or ()}) > 1
    samples = observed.first_steps([counting if uneven else with_norm], name).to_numpy()
    return round(float(np.nanmax(samples)) / _passes(counting)) if np.isfinite(samples).any() else None


def _passes(rank: Process) -> int:
    return max((event.passes or 0 for event in _events([rank], ev.Batch)), default=0)


def _variables(environment: ev.Environment) -> dict[str, str] | None:
    if environment.variables is None:
        return None
    kept = (name for name in environment.variables if not name.startswith(_OF_THE_PLACE))
    return {name: environment.variables[name] for name in kept if not name.endswith("_VISIBLE_DEVICES")}
