"""Faults of the training loop, and the sound programs that resemble them: the cases of tests/programs/loops.py.

FAULTS and HEALTHY have recordings. The LIVE_ ones are run by tests/checks/test_training_checks.py.
"""

from scenario_types import Fault, Healthy, settings, torch_job

LATE = 300
PARAMETERS, GRADIENTS, RATES = "untrained-parameters", "gradient-handling", "lr-schedule"


def job(case, ranks=1, *options):
    """Run a case. Its words are split at spaces, and `_` stands for an empty one."""
    made = torch_job("loops.py", case, "--ranks", ranks, *options)
    made.arguments = tuple("" if word == "_" else word for word in made.arguments[2:])
    return made


def _name(case):
    return "_".join(word for word in case.replace(".", " ").split() if word != "_")


def _fault(check, case, reason, *mentions, ranks=1, status="warn", at_fault=None, also=(), **more):
    at_fault = list(range(ranks)) if at_fault is None else at_fault
    fault = Fault(job(case, ranks), check, status, at_fault, mentions, reason, also=("loss-curve", *also), **more)
    return {_name(case): fault}


def _drift(case, reason, *mentions, **more):
    return _fault("replicas", f"gradients.{case}", reason, *mentions, ranks=2, status="fail", **more)


def _sound(check, status, *cases, ranks=1, **more):
    return {_name(case): Healthy(job(case, ranks), (check,), {check: status}, **more) for case in cases}


FAULTS = {
    **_fault(PARAMETERS, "parameters.layer_left_out", "not-in-optimizer", "(block.0, block.1)", ranks=2, intended=True),
    **_fault(GRADIENTS, "gradients.never_cleared", "never-cleared", "step 2", "gradients.py:", visible_at=2),
    **_fault(RATES, "schedules.scheduled collapsing", "negligible", "StepLR", "from step 7 on", visible_at=7),
    **_fault("eval-mode", "models.validated dropout", "in-eval", "step 21", "models.py:", "Dropout", visible_at=21),
    **_fault("loss-scale", "gradients.with_scaler unscaled always", "skips", "60 of 60", visible_at=17),
    **_fault("loss-shape", "models.shapes mse", "broadcast", "mse_loss", "(8, 1)", "(8, 8)"),
    **_drift("clipped_on_one_rank", "clipping", "gradients.py:", "only on rank 0"),
}
HEALTHY = {
    **_sound(PARAMETERS, "pass", "parameters.unused_pooler_and_head"),
    **_sound(GRADIENTS, "pass", "gradients.adversarial"),
    **_sound(RATES, "pass", "schedules.scheduled floor"),
    **_sound("eval-mode", "pass", "models.frozen batch_norm"),
    **_sound("loss-scale", "pass", "gradients.with_scaler unscaled twice"),
    **_sound("loss-shape", "pass", "models.shapes no_more_elements"),
}

LIVE_FAULTS = {
    **_fault(PARAMETERS, "parameters.head_replaced", "not-in-optimizer", "(head)"),
    **_fault(PARAMETERS, f"parameters.head_replaced {LATE}", "not-in-optimizer", "(head)", visible_at=LATE + 1),
    **_fault(PARAMETERS, "parameters.detached", "detached", "stem, block.0", "parameters.py:", ranks=2),
    **_fault(PARAMETERS, "parameters.detached_late", "detached", "stem", visible_at=LATE + 1),
    **_fault(PARAMETERS, "parameters.detached_and_compiled", "cut", "(stem"),
    **_fault(PARAMETERS, "parameters.detached_branch", "detached", "(block.0, block.1)"),
    **_fault(PARAMETERS, "parameters.cut_by_data", "cut", "(stem)"),
    **_fault(PARAMETERS, "parameters.checkpoint_after_frozen_layer", "checkpointed", "(block.0, block.1)"),
    **_fault(PARAMETERS, "parameters.backbone_under_no_grad", "cut", "stem", intended=True),
    **_fault(PARAMETERS, "parameters.bfloat16", "rounded-away", "block.1", "bfloat16", intended=True),
    **_fault(GRADIENTS, "gradients.never_cleared_until_nan", "never-cleared", also=("nan-loss",), visible_at=2),
    **_fault(GRADIENTS, "gradients.not_cleared_late", "never-cleared", visible_at=LATE),
    **_fault(GRADIENTS, "gradients.cleared_every_fourth_step", "never-cleared", visible_at=2),
    **_fault(GRADIENTS, "gradients.never_cleared_in_a_closure", "never-cleared", visible_at=2),
    **_fault(GRADIENTS, "gradients.generator_never_cleared", "never-cleared", visible_at=2),
    **_fault(GRADIENTS, "gradients.cleared_between_micro_batches", "thrown-away", "of 4 calls", ranks=2),
    **_fault(GRADIENTS, f"gradients.cleared_between_micro_batches {LATE}", "thrown-away", visible_at=LATE + 1),
    **_fault(GRADIENTS, "gradients.with_scaler scaled", "clipped-while-scaled", "65,536", "gradients.py:"),
    **_fault(GRADIENTS, "losses.scaled scale=1024 clip_first=torch", "clipped-while-scaled", "1,024"),
    **_fault(GRADIENTS, "gradients.fsdp_clip plain", "shard-norm", "gradients.py:", ranks=2),
    **_fault(RATES, "schedules.scheduled linear 60 2", "negligible", "zero", "from step 31 on", visible_at=31),
    **_fault(RATES, "schedules.scheduled cosine 60 2", "overrun", "CosineAnnealingLR", "31", visible_at=32),
    **_fault(RATES, "schedules.scheduled cosine 60 0", "never-stepped", "schedules.py:", visible_at=60),
    **_fault(RATES, "schedules.scheduled from_zero 60 0", "never-stepped", "stays at 0", visible_at=2),
    **_fault(RATES, "schedules.by_epoch 2", "never-stepped", "StepLR", visible_at=51),
    **_fault(RATES, "schedules.by_epoch 1", "never-stepped", "StepLR", visible_at=50),
    **_fault(RATES, "schedules.scheduled warm_cosine 60 2", "overrun", "CosineAnnealingLR", visible_at=35),
    "rate_of_one_rank": Fault(
        torch_job("faulty.py", "another_rate", "--ranks", 3),
        RATES,
        "fail",
        [1],
        ("0.06",),
        "differs",
        also=("replicas",),
    ),
    **_fault(RATES, "schedules.zero", "negligible", "zero", visible_at=60),
    **_fault(
        *(RATES, "schedules.plateau own", "differs", "step 301:"),
        **{"ranks": 2, "status": "fail", "also": ("replicas",), "visible_at": LATE + 1},
    ),
    **_fault(RATES, "schedules.second_group_differs", "differs", ranks=2, status="fail", also=("replicas",)),
    **_fault("eval-mode", "models.validated functional", "in-eval", "FunctionalDropout", ranks=2, visible_at=21),
    **_fault("eval-mode", f"models.validated batch_norm _ {LATE}", "in-eval", "step 301", visible_at=LATE + 1),
    **_fault("eval-mode", "models.validated dropout _ 1", "in-eval", "step 2", visible_at=2),
    **_fault("loss-scale", "gradients.with_scaler unscaled late fused 16 350", "skips", "step 300", visible_at=LATE),
    **_fault("loss-scale", "gradients.with_scaler unscaled rare _ 16 100", "skips", "10 of 100", visible_at=40),
    **_fault("loss-shape", "models.shapes l1", "broadcast", "(8)"),
    **_fault("loss-shape", "models.shapes huber_term", "broadcast", "huber_loss"),
    **_fault("loss-shape", "models.shapes by_hand", "broadcast", "(8, 1)"),
    **_fault("loss-curve", "models.spike", "spike", "step 301", "learning rate", at_fault=[], visible_at=LATE + 1),
    **_drift(f"clipped_on_one_rank {LATE}", "clipping", "only on rank 0", visible_at=LATE),
    **_drift("wrapper_bypassed", "bypassed", "not called"),
    **_drift("always_no_sync", "no-sync", "no_sync()"),
    **_drift(f"always_no_sync {LATE}", "no-sync", "step 301", visible_at=LATE + 1),
}
LIVE_HEALTHY = {
    **_sound(
        *(PARAMETERS, "pass"),
        *(f"parameters.{case}" for case in ("teacher", "teacher inside", "gan_in_one_module", "master_copies")),
        *(f"parameters.{case}" for case in ("updated_by_hand", "input_gradients", "moving_average_in_the_optimizer")),
        *(f"parameters.{case}" for case in ("rare_expert_and_layer_drop", "trained_every_fifth_step", "lora")),
        *(f"parameters.{case}" for case in ("staged_unfreezing", "autocast", "bfloat16_warm_up")),
        "parameters.bfloat16_with_kahan_sums",
    ),
    **_sound(PARAMETERS, "pass", "parameters.fsdp2_with_empty_shards", ranks=2),
    **_sound(
        *(GRADIENTS, "pass"),
        *(f"gradients.cleared_by {how}" for how in ("module", "none", "data")),
        *(f"gradients.{case}" for case in ("gan", "sharpness_aware", "bad_batches_skipped")),
        *(f"gradients.with_scaler {clip}" for clip in ("disabled", "multiplied", "infinite")),
    ),
    **_sound(GRADIENTS, "pass", "gradients.fsdp_clip own", "gradients.fsdp_clip unsharded", ranks=2),
    **_sound(
        *(RATES, "pass"),
        *(f"schedules.scheduled {how}" for how in ("linear 120 2", "cosine", "restarts", "cycles", "from_zero")),
        *("schedules.scheduled sequence", "schedules.by_epoch 1 stepped", "schedules.first_group_frozen"),
    ),
    **_sound(RATES, "unknown", "schedules.by_epoch 1 stepped 40"),
    **_sound(RATES, "pass", "schedules.plateau reduced", "schedules.stages", ranks=2),
    "schedules_population": Healthy(
        job("schedules.population", 2, *settings("skip_checks=[replicas, sharding]")), (RATES,), {RATES: "pass"}
    ),
    **_sound("eval-mode", "pass", "models.validated dropout back", "models.frozen teacher"),
    **_sound("eval-mode", None, "models.validated none", "models.validated no_rate", "models.frozen from_the_start"),
    **_sound("loss-scale", "pass", "gradients.with_scaler unscaled never fused 127"),
    **_sound("loss-shape", "pass", "models.shapes constant", "models.shapes pairs"),
    **_sound("loss-curve", "pass", "models.spike recovers"),
}
