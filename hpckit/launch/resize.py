"""Fits a past run onto a site, keeping its world size if there is room, and always its global batch size."""

import itertools
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hpckit.launch.jobs import assemble_job
from hpckit.launch.layout import fit_machine, place
from hpckit.model.documents import Document
from hpckit.model.errors import HpckitError
from hpckit.model.job import Job
from hpckit.model.placement import Layout
from hpckit.model.plan import Plan
from hpckit.model.queue_limits import max_time_s
from hpckit.model.site import Site
from hpckit.model.text import counted
from hpckit.model.units import format_time

_SIZES = ("ranks", "nodes", "ranks_per_node")
SIZE_KEYS = (*_SIZES, "global_batch", "grad_accum", "data_parallel", "stages")
_DROPPABLE_KEYS = ((), ("memory",), ("cpus_per_rank",), ("memory", "cpus_per_rank"))  # given up in this order
_MAX_LOCAL_RANKS = 32  # or the number of CPUs, if that is more


@dataclass(frozen=True)
class _Fit:
    layout: Layout
    time_limit_s: int | None
    dropped: Sequence[str]
    size: dict[str, int]  # the keys that replace the job's own sizes

    @property
    def ranks(self) -> int:
        return self.layout.nodes * self.layout.ranks_per_node


def uses(job: Job, placeholder: str) -> bool:
    """Tell whether the job's command, setup or env has this placeholder."""
    texts = (job.command, *job.setup, *job.env.values())
    return any(re.search(rf"\{{\{{\s*{placeholder}\s*\}}\}}", text) for text in texts)


def resize(source: Document, words: Sequence[str], keys: dict[str, Any], old: Plan, site: Site, file: str) -> list[str]:
    """Change `source` to fit the site, and return the changes. Sizes among `keys` are taken as they are."""
    job, placed = assemble_job(source, words, keys)
    asked = {size: getattr(job, size) for size in _SIZES if size in keys}
    fit = _first_fit(job, placed, site, keys, [{}, asked] if asked else _same_world(job, placed, site, old))
    if fit is None and asked:
        return []  # planning says why it does not fit
    fit = fit or _smaller_world(job, placed, site, keys, old, file)
    accumulation = (
        job.grad_accum if {"grad_accum", "global_batch"} & keys.keys() else _accumulation(job, old, fit.ranks)
    )
    if accumulation is None:
        raise HpckitError(_cannot_keep_batch(job, old, f"on {counted(fit.ranks, 'rank')}", file))
    for key in (*fit.dropped, *(_SIZES if fit.size else ())):
        source.data.pop(key, None)
    source.data |= {key: str(count) for key, count in fit.size.items()}
    if accumulation != job.grad_accum:
        source.data["grad_accum"] = str(accumulation)
    if job.data_parallel == old.world_size and not job.stages:
        source.data["data_parallel"] = str(fit.ranks)
    changes = list(_size_changes(job, old, fit, accumulation, site))
    time_s = min(math.ceil(old.time_s * old.world_size / fit.ranks), fit.time_limit_s or 2**31)
    if fit.ranks < old.world_size and time_s > old.time_s and "time" not in keys:
        source.data["time"] = format_time(time_s)
        changes.append(f"time from {format_time(old.time_s)} to {format_time(time_s)}, as fewer ranks take longer")
    return changes


def _same_world(job: Job, source: Document, site: Site, old: Plan) -> list[dict[str, int]]:
    """List the sizes to try that keep the world size: the job's own if they do, else its old layout or full nodes."""
    as_it_is = _first_fit(job, source, site, {}, [{}])
    laid_out = {"nodes": old.nodes, "ranks_per_node": old.ranks_per_node}
    filled = {"ranks": old.world_size}
    others = [filled, laid_out] if old.gpus_per_rank and not job.ranks_per_node else [laid_out, filled]
    return [{}] if as_it_is and as_it_is.ranks == old.world_size and not as_it_is.dropped else others


def _smaller_world(job: Job, source: Document, site: Site, keys: dict[str, Any], old: Plan, file: str) -> _Fit:
    """Find the most ranks that keep the global batch, or as few as half of that if they keep each rank's batch too."""
    if _first_fit(job, source, site, keys, [{"ranks": 1}]) is None:
        _fit(job.model_copy(update={**dict.fromkeys(_SIZES), "ranks": 1}), source, site)  # raises the reason
    counts = [count for count in range(old.world_size - 1, 0, -1) if _accumulation(job, old, count)]
    fits = (fit for count in counts if (fit := _first_fit(job, source, site, keys, [{"ranks": count}])))
    largest = next(fits, None)
    if largest is None:
        where = f"on {site.name}, which has no room for its {counted(old.world_size, 'rank')}"
        raise HpckitError(_cannot_keep_batch(job, old, where, file))
    near = itertools.takewhile(lambda fit: 2 * fit.ranks >= largest.ranks, itertools.chain([largest], fits))
    micro_batches = old.world_size * old.grad_accum
    return next(
        (fit for fit in near if fit.ranks * (_accumulation(job, old, fit.ranks) or 0) == micro_batches), largest
    )


def _accumulation(job: Job, old: Plan, ranks: int) -> int | None:
    """Return the grad_accum that keeps the global batch on that many ranks, if possible with no larger batch each."""
    if ranks == old.world_size:
        return job.grad_accum
    if job.stages or job.data_parallel not in (None, old.world_size):
        return None
    micro_batches, adjustable = old.world_size * old.grad_accum, uses(job, "grad_accum")
    if adjustable and micro_batches % ranks == 0:
        return micro_batches // ranks
    if not (job.global_batch and uses(job, "batch_per_rank")) or job.global_batch % ranks:
        return None
    of_rank = job.global_batch // ranks
    counts = range(math.ceil(micro_batches / ranks), of_rank + 1) if adjustable else [job.grad_accum]
    return next((count for count in counts if of_rank % count == 0), None)


def _first_fit(
    job: Job, source: Document, site: Site, keys: dict[str, Any], sizes: Sequence[dict[str, int]]
) -> _Fit | None:
    """Return the first of `sizes` that fits, dropping as few keys as possible. `{}` stands for the job's own."""
    droppable = [
        dropped for dropped in _DROPPABLE_KEYS if all(getattr(job, key) and key not in keys for key in dropped)
    ]
    for dropped, size in itertools.product(droppable, sizes):
        update = {**dict.fromkeys(dropped), **(dict.fromkeys(_SIZES) | size if size else {})}
        try:
            if found := _fit(job.model_copy(update=update), source, site):
                return _Fit(*found, dropped, size)
        except HpckitError:
            continue
    return None


def _fit(job: Job, source: Document, site: Site) -> tuple[Layout, int | None] | None:
    """Return the job's layout and its queue's time limit, or None if it is too large for the site."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # planning repeats those that apply to the final size
        if not site.one_machine:
            placement = place(job.model_copy(update={"time": None}), source, site)
            return (
                None if placement.too_large else (placement.layout, max_time_s(placement.queue, placement.layout.nodes))
            )
        layout = fit_machine(job, source, site.node)
    lacks_gpus = site.node.gpus and job.gpus_per_rank != 0 and not layout.gpus_per_rank
    crowded = layout.nodes * layout.ranks_per_node > max(_MAX_LOCAL_RANKS, site.node.cpus or 0)
    return None if lacks_gpus or crowded else (layout, None)


def _size_changes(job: Job, old: Plan, fit: _Fit, accumulation: int, site: Site) -> Iterator[str]:
    new = fit.layout
    if fit.ranks != old.world_size:
        yield f"the world size from {old.world_size} to {fit.ranks}"
    if (new.nodes, new.ranks_per_node) != (old.nodes, old.ranks_per_node):
        yield f"nodes x ranks from {old.nodes} x {old.ranks_per_node} to {new.nodes} x {new.ranks_per_node}"
    if new.gpus_per_rank != old.gpus_per_rank:
        yield f"gpus_per_rank from {old.gpus_per_rank} to {new.gpus_per_rank}"
    if accumulation != old.grad_accum:
        why = ", to keep the global batch" if accumulation != job.grad_accum else ""
        yield f"grad_accum from {old.grad_accum} to {accumulation}{why}"
    replicas = fit.ranks if fit.ranks != old.world_size else old.data_parallel or fit.ranks
    batch = job.global_batch and job.global_batch // (replicas * accumulation)
    if batch != old.batch_per_rank:
        yield f"batch_per_rank from {old.batch_per_rank} to {batch}, which affects BatchNorm and memory use"
    for key in fit.dropped:
        yield f"{key} to the default of {site.name}, whose nodes have no room for what the job asked"


def _cannot_keep_batch(job: Job, old: Plan, where: str, file: str) -> str:
    anyway = f"To run it as another experiment, give {file} as the job."
    if job.stages or job.data_parallel not in (None, old.world_size):
        return f"this run cannot be repeated {where}: its model is split over {old.world_size} ranks. {anyway}"
    why = "its command has neither {{ grad_accum }} nor a {{ batch_per_rank }}"
    if uses(job, "grad_accum") or uses(job, "batch_per_rank"):
        why = f"{job.global_batch or 'it'} does not divide that way"
    return (
        f"the global batch of this run cannot be kept {where}: {why}. Use {counted(old.world_size, 'rank')}. {anyway}"
    )
