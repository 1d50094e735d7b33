"""Words the finding about replicas that differ: which model and parameters, since when, and what to change."""

from dataclasses import dataclass

import numpy as np

from hpckit.checks.peers import MAX_ELEMENTS_OF_METRICS, Fingerprints, Peers, odd_ones_out, stage_of
from hpckit.checks.training.drift_causes import Cause, find_drift_cause
from hpckit.checks.training.observed import if_meant
from hpckit.model.finding import Finding, FindingStatus
from hpckit.model.text import counted, name_ranks
from hpckit.records import events as ev
from hpckit.records.processes import Process, rank_numbers
from hpckit.tables.run_data import RunData

ID = "replicas"
_WRAP = (
    "wrap the model in DistributedDataParallel, and call the wrapper; if the ranks are meant to differ, skip this check"
)
_BY_HAND = (
    "broadcast the weights at the start and average the gradients in every step (in Horovod: broadcast_parameters "
    "and DistributedOptimizer); if the ranks are meant to differ, skip this check"
)
_USE_DDP = (
    "call the DDP wrapper and not the module inside it, leave no_sync() for the last backward of each step, "
    "and give every rank the same learning rate"
)
_WHOLE_MESH = "give FSDP or DDP all data-parallel ranks; if they are meant to differ, skip this check"
_SEED_ALIKE = (
    "create these parameters from one seed on all ranks of the group, or load or broadcast the same values into them"
)
_KEEP_EQUAL = {
    "tensor": (
        "give the ranks of a tensor-parallel group the same batches and dropout seed, clip on all of them by one norm, "
        "and all-reduce these gradients over the group where each rank sees only a part of the sequence or of the heads"
    ),
    "pipeline": "all-reduce the gradients of tied weights between the stages that hold them, before every update",
}
_AVERAGE = "let the library average the gradients before every update, and give every rank the same learning rate"
_WRAP_THE_ROOT = "wrap the whole model after its blocks, as in fully_shard(model), and then build the optimizer"
_WRAP_EACH = "wrap every model that is trained in DistributedDataParallel or FSDP, and call the wrapper"
_IGNORE_THEM = (
    "if each rank is meant to have its own, give them to FSDP as `ignored_params`, or add `replicas` to skip_checks; "
    "else wrap them"
)
_MARK_THEM = (
    "if they are slices, make them DTensors or set `tensor_model_parallel = True` on each; if they are copies, "
)
_GROUPS = {"data": "data-parallel", "shard": "data-parallel", "mesh": "mesh", "pipeline": "pipeline"}
_MAX_NAMES = 6
_UPDATES_OF_COPIES = 4  # slices that begin with equal values part sooner


@dataclass(frozen=True)
class Drift:
    """Where and since when some peers' weights differ."""

    peers: Peers
    equal_at: int | None  # the last step after which they were equal
    differ_at: int
    clear_at: int  # the first after which rounding cannot explain it
    at_fault: list[Process]
    names: list[str]  # of the parameters that differ, if they were recorded

    @classmethod
    def of(cls, peers: Peers, by_step: Fingerprints, apart: dict[int, list[int]]) -> "Drift":
        first = next(step for step, samples in by_step.items() if len({sample.digest for sample in samples}) > 1)
        before, clear = max((step for step in by_step if step < first), default=None), min(apart)
        odd = odd_ones_out(list(zip(peers.ranks, by_step[clear], strict=True)), lambda pair: pair[1].digest)
        # Those that differ from the start soon drag the others along.
        places = apart[clear] if before is None else sorted({place for each in apart.values() for place in each})
        names = peers.sketched.names if peers.sketched else []
        names = [names[place] for place in places if place < len(names)]
        return cls(peers, before, first, clear, [rank for rank, _ in odd], names)

    @property
    def course(self) -> str:
        text = "differ from the start"
        if self.equal_at is not None:
            text = f"were equal {_when(self.equal_at)} and differ after step {self.differ_at}"
        is_minority = len(self.at_fault) < len(self.peers.ranks)
        return f"{text}, on {name_ranks(rank_numbers(self.at_fault))} alone" if is_minority else text

    @property
    def parameters(self) -> str:
        more = len(self.names) - _MAX_NAMES
        return ", ".join(self.names[:_MAX_NAMES]) + (f" and {more} more" if more > 0 else "")

    def cause(self, data: RunData) -> Cause | None:
        return None if self.equal_at is None else find_drift_cause(data, self.peers, self.equal_at, self.differ_at)

    def finding(self, is_certain: bool, message: str, fix: str, reason: str) -> Finding:
        shown = [self.at_fault[0], next(rank for rank in self.peers.ranks if rank is not self.at_fault[0])]
        digests = [(rank, self.peers.weights(rank)[self.clear_at].digest) for rank in shown]
        evidence = [rank.evidence(f"weights {digest:08x} {_when(self.clear_at)}") for rank, digest in digests]
        status: FindingStatus = "fail" if is_certain else "warn"
        return Finding(ID, status, message, rank_numbers(self.at_fault), evidence, fix, reason)


def whole_model_differs(data: RunData, drift: Drift) -> Finding:
    peers, stage = drift.peers, stage_of(data, drift.peers.ranks[0])
    whose = peers.name + ("" if stage is None else f" (stage {stage})")
    if peers.sketched and len(drift.names) < len(peers.sketched.names) and drift.names:
        whose = f"{peers.sketched.model} ({drift.parameters}) on {whose}"
    elif peers.sketched:
        whose = f"{peers.sketched.model} on {whose}"
    message, fix, reason = f"the weights of {whose} {drift.course}", _USE_DDP, ""
    if (peers.model is not None or peers.share_gradients()) and (cause := drift.cause(data)):
        message, fix, reason = f"{message}: {cause.text}", cause.fix, cause.reason
    elif peers.model is None and data.topology.place(peers.ranks[0]).groups.keys() & {"data", "shard", "tensor"}:
        message, fix = f"{message}: they hold the same shard, and no library averages their gradients", _WHOLE_MESH
    elif peers.model is None and peers.ranks[0].last(ev.ProcessGroup):
        message, fix = f"{message}: no DistributedDataParallel averages their gradients", _WRAP
    elif peers.model is None:
        fix = _BY_HAND
    sample = peers.weights(peers.ranks[0])[drift.clear_at]
    is_certain = peers.certain and not (isinstance(sample, ev.DdpFingerprint) and sample.comm_hook)
    return drift.finding(is_certain, message, fix, reason)


def replicated_part_differs(data: RunData, drift: Drift, part: ev.Part) -> Finding:
    group = _GROUPS.get(part.axis or "", f"{part.axis}-parallel")
    whose = f"{part.model} ({drift.parameters}), which {drift.peers.name} of a {group} group each hold a copy of,"
    message = f"the weights of {whose} {drift.course}"
    if cause := drift.cause(data):
        return drift.finding(True, f"{message}: {cause.text}", cause.fix, cause.reason)
    fix, reason = _KEEP_EQUAL.get(part.axis or "", _AVERAGE), "drift"
    if drift.equal_at is None:
        fix, reason = _SEED_ALIKE, "seeded-apart"
    doubts = {part.doubts.get(name) for name in drift.names}
    if not doubts or None in doubts or (drift.equal_at or 0) >= _UPDATES_OF_COPIES:
        return drift.finding(True, message, fix, reason)
    # Slices add up to one result, so the ranks have one loss, unless each is given a part of the input.
    same_loss = _have_the_same_loss(data, drift.peers)
    if same_loss is False and data.topology.place(drift.peers.ranks[0]).input_dim is None:
        return drift.finding(True, message, fix, reason)
    message = (
        f"the weights of {part.model} ({drift.parameters}) on {drift.peers.name} of a {group} group {drift.course}: "
        "torch has not split them, so they are copies that should be equal, unless the program splits them by hand"
    )
    if same_loss and doubts == {"custom"}:
        return Finding(ID, "unknown", message, fix=_MARK_THEM + fix)
    return drift.finding(False, message, _MARK_THEM + fix, reason)


def _have_the_same_loss(data: RunData, peers: Peers) -> bool | None:
    losses = data.first_steps(peers.ranks, "loss").dropna().to_numpy()
    return bool(np.allclose(losses, losses[:, :1], rtol=1e-6, atol=0)) if len(losses) else None


def unwrapped_part_differs(data: RunData, drift: Drift, part: ev.Part) -> Finding:
    whose = part.model if part.whole_model else f"{part.model} ({drift.parameters})"
    message = f"the weights of {whose} on {drift.peers.name} {drift.course}"
    if operation := _splitting_operation(data, drift):
        message += f", but the ranks exchange enough by {operation} for those to be experts or parts of a layer"
        return Finding(ID, "unknown", message, fix=_IGNORE_THEM)
    is_root = "shard" in data.topology.sizes and not part.whole_model
    unwrapped = "that model" if part.whole_model else "those parameters"
    message += f": no DDP or FSDP wraps {unwrapped}, so nothing averages their gradients"
    fix = (_WRAP_THE_ROOT if is_root else _WRAP_EACH) + if_meant(ID)
    return drift.finding(drift.peers.certain, message, fix, "not-wrapped")


def _splitting_operation(data: RunData, drift: Drift) -> str | None:
    """Name a collective by which each rank could be using its own experts, or its own part of a layer."""
    traffic = drift.peers.ranks[0].last(ev.Traffic)
    may_gather_inputs = drift.equal_at is None and data.topology.sizes.keys() <= {"data", "pipeline"}
    for operation, elements in traffic.operations.items() if traffic else ():
        name = operation.replace("_", "")
        if elements > MAX_ELEMENTS_OF_METRICS and ("alltoall" in name or (may_gather_inputs and "allgather" in name)):
            return operation
    return None


def _when(step: int) -> str:
    return "at the start" if step == 0 else f"after {counted(step, 'step')}"
