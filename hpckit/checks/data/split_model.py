"""The half of `sharding` that checks that ranks which hold parts of one model work on the same samples."""

import math

from hpckit.checks.data.observations import name_loader
from hpckit.checks.no_evidence import no_evidence
from hpckit.checks.peers import odd_ones_out, stage_of
from hpckit.checks.training.observed import if_meant
from hpckit.model.finding import Finding, FindingStatus
from hpckit.model.text import name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "sharding"

Series = dict[int, float]


def first_series(data: RunData, ranks: list[Process], kind: str) -> list[Series]:
    """Return each rank's first losses or batch fingerprints by step."""
    if kind == "loss":
        losses = data.first_steps(ranks, "loss")
        of_ranks = (zip(losses.index.tolist(), values, strict=True) for values in losses.to_numpy().T.tolist())
        return [{step: loss for step, loss in pairs if math.isfinite(loss)} for pairs in of_ranks]
    batches = (rank.events(ev.Batch, last_program=True) for rank in ranks)
    return [
        {event.step: getattr(event, kind) for event in events if getattr(event, kind) is not None} for events in batches
    ]


def tensor_groups(data: RunData) -> list[list[Process]]:
    """List the tensor-parallel groups whose ranks should all get the same samples."""
    groups = ([rank for rank in ranks if rank.trained] for ranks in data.topology.groups("tensor"))
    return [ranks for ranks in groups if len(ranks) > 1 and "tensor" in data.topology.place(ranks[0]).same_batch_axes]


def judge_tensor_group(data: RunData, ranks: list[Process]) -> Finding | None:
    who, series = (
        name_ranks(rank_numbers(ranks)),
        {kind: first_series(data, ranks, kind) for kind in ("model", "loader")},
    )
    steps = {kind: sorted(set.intersection(*map(set, of_ranks))) for kind, of_ranks in series.items()}
    differing = {kind: [at for at in steps[kind] if len({of[at] for of in series[kind]}) > 1] for kind in series}
    takes_parts = data.topology.place(ranks[0]).input_dim is not None  # of each sequence, which differ
    if takes_parts and differing["model"]:
        steps["model"] = []
    kind = next((kind for kind in series if steps[kind]), None)
    if kind is None and stage_of(data, ranks[0]):
        return None  # it gets its inputs from the stage before
    if kind is None:
        return no_evidence(ID, f"it was not seen whether {who}, which share layers, get the same batches", data)
    if not differing[kind]:
        return Finding(ID, "pass", f"{who}, which share layers, get the same batches")
    step = differing[kind][0]
    digests = [(rank, of[step]) for rank, of in zip(ranks, series[kind], strict=True)]
    odd = odd_ones_out(digests, lambda pair: pair[1])
    did = "gave their model" if kind == "model" else "read"
    message = f"{who} are one tensor-parallel group, but {did} different batches in step {step}"
    shown = [odd[0], next(pair for pair in digests if pair[1] != odd[0][1])]
    evidence = [rank.evidence(f"batch {digest:08x} in step {step}") for rank, digest in shown]
    fix = f"give the ranks of a group the same batches, from the same seed: {sampler_advice(data)}"
    # One rank's batch may have been broadcast after it was read.
    status: FindingStatus = "fail" if kind == "model" else "warn"
    return Finding(ID, status, message, rank_numbers([rank for rank, _ in odd]), evidence, fix, "split-group")


def judge_pipeline(data: RunData, ranks: list[Process]) -> Finding | None:
    """Find a last stage that takes its targets from other samples than the first stage takes the inputs from."""
    first = min(ranks, key=lambda rank: stage_of(data, rank) or 0)
    last = max(ranks, key=lambda rank: max(rank.pipeline_stages or [stage_of(data, rank) or 0]))  # it may run several
    if not (first.epochs and last.epochs):
        return None
    inputs, targets = first.epochs[0], last.epochs[0]
    is_one_dataset = not inputs.iterable and (inputs.dataset, inputs.size) == (targets.dataset, targets.size)
    if not is_one_dataset or not (inputs.order and targets.order) or inputs.order[0] == targets.order[0]:
        return None
    message = (
        f"{name_ranks(rank_numbers([first, last]))} are the first and the last stage of one pipeline, but draw "
        f"different samples from {name_loader(inputs)}, so the targets do not belong to the inputs"
    )
    evidence = [rank.evidence(f"first indices {rank.epochs[0].order[0]:08x}") for rank in (first, last)]
    fix = f"give all stages of a pipeline the same samples in the same order: {sampler_advice(data)}{if_meant(ID)}"
    return Finding(ID, "warn", message, rank_numbers([first, last]), evidence, fix, "split-pipeline")


def sampler_advice(data: RunData) -> str:
    replicas = data.topology.replicas or 1
    if replicas == 1:
        return "this job has one replica, so every rank reads all the data, with no DistributedSampler"
    return f"give DistributedSampler num_replicas={replicas}, and as `rank` the index on the mesh's data-parallel axes"
