"""Programs in each of torch's parallel layouts, with and without faults. They are in tests/programs/meshes.py."""

from scenario_types import Fault, Healthy, settings, torch_job

PRELOADED = tuple(
    f"torch.distributed.{name}" for name in ("fsdp", "pipelining", "tensor.parallel", "tensor.experimental")
)
_FOUR_RANKS = ("hsdp", "fsdp1_hybrid", "fsdp2_in_halves", "fsdp_", "fsdp1_tp", "tp_replicas", "pp_", "ddp_")
_IN_NO_EPOCH, _LOSS = ("data-coverage",), ("loss-curve",)
TWO, FOUR = [0, 1], [0, 1, 2, 3]


def mesh_job(case, *assignments):
    return torch_job("meshes.py", case, "--ranks", 4 if case.startswith(_FOUR_RANKS) else 2, *settings(*assignments))


def _fault(case, check, status, ranks, *mentions, **how):
    return {case.replace(" ", "_"): Fault(mesh_job(case), check, status, ranks, mentions, **how)}


def _sound(replicas, global_batch, *cases, verdict="pass", sharding="pass"):
    statuses, resembles = {"replicas": replicas, "sharding": sharding}, ("replicas", "sharding")
    return {
        case.replace(" ", "_"): Healthy(mesh_job(case), resembles, statuses, global_batch, verdict) for case in cases
    }


# These are recorded too.
FAULTS = {
    **_fault("fsdp2 no_root", "replicas", "fail", TWO, "head.weight", "embedding.weight", reason="not-wrapped"),
    **_fault("hsdp same_batches", "sharding", "fail", FOUR, also=_IN_NO_EPOCH),
    **_fault("tp global_rank", "sharding", "fail", TWO, reason="split-group", also=("replicas",)),
    **_fault("tp clipped_on_one_rank", "replicas", "fail", TWO, "blocks.0.norm.weight", reason="clipping"),
    **_fault("two_models unwrapped", "replicas", "warn", TWO, "Critic", reason="not-wrapped"),
}
HEALTHY = _sound("pass", 16, "fsdp_tp")

LIVE_FAULTS = {
    **_fault("fsdp1 same_batches", "sharding", "fail", TWO, also=_IN_NO_EPOCH),
    **_fault("tp seeded_by_rank", "replicas", "fail", TWO, "embedding.weight", "head.bias", reason="seeded-apart"),
    **_fault("pp global_rank", "sharding", "warn", TWO, reason="split-pipeline", also=("loss-curve",), intended=True),
}
LIVE_HEALTHY = {
    **_sound(None, 16, "fsdp1", "fsdp2 no_loader"),
    **_sound("pass", 16, "two_models"),
    **_sound("pass", 32, "hsdp"),
    **_sound("pass", 8, "tp_sequence"),
    **_sound("unknown", 8, "tp_by_hand", verdict="unknown"),
    **_sound(None, 16, "pp_fsdp"),
}

MORE_FAULTS = {
    **_fault("fsdp_tp same_batches", "sharding", "fail", FOUR, also=_IN_NO_EPOCH),
    **_fault("tp slow", "straggler", "warn", [1]),
    **_fault("fsdp1_hybrid same_batches", "sharding", "fail", FOUR, also=_IN_NO_EPOCH),
    **_fault("fsdp1_original_parameters same_batches", "sharding", "fail", TWO, also=_IN_NO_EPOCH),
    **_fault("fsdp2_in_halves", "replicas", "warn", FOUR),
    **_fault("hsdp no_all_reduce", "replicas", "fail", FOUR, "data-parallel", reason="drift"),
    **_fault("tp own_seeds", "sharding", "fail", TWO, reason="split-group", also=("replicas",)),
    **_fault("tp norm_drifts", "replicas", "fail", TWO, "blocks.0.norm.weight", reason="drift"),
    **_fault("tp head_drifts", "replicas", "fail", TWO, "head.bias", reason="drift"),
    **_fault("tp_by_hand in_a_standard_layer", "replicas", "warn", TWO, "blocks.0.up.gain", "by hand"),
    **_fault("tp deep", "replicas", "fail", TWO, "blocks.*.norm.weight", reason="clipping"),
    **_fault("fsdp_tp global_rank", "sharding", "fail", FOUR, reason="split-group", also=("replicas",)),
    **_fault("fsdp_tp tensor_rank", "sharding", "fail", FOUR, reason="split-group", also=("replicas", *_IN_NO_EPOCH)),
    **_fault("fsdp_tp seeded_by_rank", "replicas", "fail", FOUR, "head.weight", reason="seeded-apart"),
    **_fault("fsdp1_tp seeded_by_rank", "replicas", "fail", FOUR, reason="seeded-apart"),
    **_fault("fsdp_context same_batches", "sharding", "fail", FOUR, also=_IN_NO_EPOCH),
    **_fault("tp_replicas_by_hand not_averaged", "replicas", "warn", FOUR),
    **_fault("pp_fsdp same_batches", "sharding", "fail", FOUR, also=_IN_NO_EPOCH),
    **_fault("pp never_cleared", "gradient-handling", "warn", TWO, reason="never-cleared", also=_LOSS),
    **_fault("two_models seeded_by_rank", "replicas", "warn", TWO, "Critic", "from the start", intended=True),
    **_fault("two_models unnamed", "replicas", "warn", TWO, "critic (Sequential)"),
}
MORE_HEALTHY = {}
for _layout in ("fsdp1", "fsdp1_original_parameters", "fsdp2"):
    MORE_FAULTS |= {
        **_fault(f"{_layout} never_cleared", "gradient-handling", "warn", TWO, reason="never-cleared", also=_LOSS),
        **_fault(f"{_layout} thrown_away", "gradient-handling", "warn", TWO, reason="thrown-away"),
        **_fault(f"{_layout} left_out", "untrained-parameters", "warn", TWO, "blocks.1", reason="not-in-optimizer"),
    }
    MORE_HEALTHY |= _sound(None, 16, f"{_layout} accumulating")
MORE_HEALTHY |= {
    **_sound(None, 16, "fsdp1 without_sync", "fsdp1_original_parameters without_sync"),
    **_sound("pass", 16, "ddp", "replicate no_loader", "fsdp1_unsharded", "fsdp2_root_by_hand", "experts", "pp_ddp"),
    **_sound("pass", 16, "fsdp_tp_misnamed", "fsdp_tp no_loader", "fsdp1_tp", "tp_replicas_by_hand"),
    **_sound("pass", 16, "tp_split_batch no_loader"),
    **_sound("pass", 32, "fsdp1_hybrid", "ddp_in_halves"),
    **_sound("unknown", 16, "ddp_tp_by_hand", verdict="unknown", sharding="unknown"),
    **_sound("pass", 8, "tp", "tp no_loader", "tp_broadcast", "tp_by_hand marked"),
    **_sound(None, 16, "fsdp1_original_parameters", "fsdp1 no_loader", "fsdp2_own_heads", "fsdp_context"),
    **_sound(None, 8, "pp", sharding=None),
    **_sound("unknown", 16, "experts undeclared", verdict="unknown"),
    **_sound("unknown", 8, "dtensor_by_hand", verdict="unknown", sharding="unknown"),
}
