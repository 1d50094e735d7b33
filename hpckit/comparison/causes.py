"""What differed between two runs, the likeliest cause of other numbers first."""

import math

import numpy as np

from hpckit.comparison.alignment import Aligned
from hpckit.comparison.curves import Curves
from hpckit.comparison.difference import Difference, changes
from hpckit.comparison.environment import other_surroundings
from hpckit.comparison.frozen_part import frozen_part
from hpckit.comparison.recipes import Recipe
from hpckit.model.plan import Plan
from hpckit.model.text import counted


def differences(a: Recipe, b: Recipe, curves: Curves) -> list[Difference]:
    found = (
        *(_global_batch(a, b), _learning_rate(a, b, curves.aligned), _optimizer(a, b), _model(a, b)),
        frozen_part(a, b),
        *(_initial_weights(a, b), _data_order(a, b, curves), _world_size(a, b), _batch_norm(a, b)),
        _first_loss(a, b, curves),
        *other_surroundings(a, b),
    )
    return [difference for difference in found if difference]


def rate_factor(a: Recipe, b: Recipe, aligned: Aligned) -> float:
    """How many times the one learning rate is the other, beyond what scaling with the batch accounts for."""
    rates = aligned.learning_rates
    ratio = _ratio(float(rates[0].max()), float(rates[1].max())) if rates else None
    batches = _ratio(a.global_batch, b.global_batch)
    # Without the batches, another rate may be the right one.
    scalings = [batches**power for power in (0, 0.5, 1)] if batches else []
    return min((max(ratio / each, each / ratio) for each in scalings if ratio), default=1.0)


def same_weights(a: Recipe, b: Recipe, step: int | None = None) -> bool | None:
    """After that step, or after the last one of which both have a fingerprint."""
    steps = sorted(a.weights.keys() & b.weights.keys())
    if a.shapes != b.shapes or not steps or step not in (None, *steps):
        return None
    step = steps[-1] if step is None else step
    return a.weights[step] == b.weights[step]


def _global_batch(a: Recipe, b: Recipe) -> Difference | None:
    if not (a.global_batch and b.global_batch) or a.global_batch == b.global_batch:
        return None
    message, fix = f"{a.global_batch:,} samples a step in A, {b.global_batch:,} in B", "give both the same"
    if a.world_size and b.world_size and a.global_batch * b.world_size == b.global_batch * a.world_size:
        message += ": the batch of each rank was kept, and the number of ranks changed"
        fix = "set `global_batch`, and pass {{ batch_per_rank }} to the program"
    return Difference("global-batch", message, fix, of_recipe=True)


def _learning_rate(a: Recipe, b: Recipe, aligned: Aligned | None) -> Difference | None:
    """Along the stretch that they share, as a shorter run may not have reached its peak."""
    if aligned is None or (rates := aligned.learning_rates) is None:
        return None
    peaks = float(rates[0].max()), float(rates[1].max())
    ratio, batches = _ratio(*peaks) or 0, _ratio(a.global_batch, b.global_batch)
    if peaks[0] != peaks[1] and not _close(ratio, 1):
        message = f"{'up to ' * any(map(np.ptp, rates))}{peaks[0]:.4g} in A, {peaks[1]:.4g} in B"
        if batches and _close(ratio, batches):
            return Difference("learning-rate", f"{message}: scaled with the global batch")
        if batches == 1 and _close(ratio, _ratio(a.world_size, b.world_size) or 1):
            message += ": scaled with the world size, although the global batch is the same"
        return Difference("learning-rate", message, "give both the same", of_recipe=True)
    apart = np.abs(rates[0] - rates[1]) > 0.05 * max(peaks)
    if apart.mean() <= 0.1:
        return None
    at = int(np.argmax(apart))
    message = (
        f"its schedule differs: at {aligned.traces[0].unit} {aligned.step_at(aligned.positions[at]):,} "
        f"it is {rates[0][at]:.4g} in A, {rates[1][at]:.4g} in B"
    )
    return Difference("learning-rate", message, "give both the same warm-up, length and milestones", of_recipe=True)


def _optimizer(a: Recipe, b: Recipe) -> Difference | None:
    if not (a.optimizer and b.optimizer):
        return None
    types = a.optimizer["type"], b.optimizer["type"]
    # A setting that only one has came with a version of torch.
    settings = changes(a.optimizer, b.optimizer, only_shared=True)
    changed = settings if types[0] == types[1] else "{} in A, {} in B".format(*types)
    return Difference("optimizer", changed, "give both the same", of_recipe=True) if changed else None


def _model(a: Recipe, b: Recipe) -> Difference | None:
    if len(a.shapes) == len(b.shapes) == 1 and a.shapes != b.shapes and not (a.pipelined or b.pipelined):
        message = "the optimizers hold parameters of other shapes: another model, or part of one is not trained"
        return Difference("model", message, "compare the models, and what is frozen in them", of_recipe=True)
    return None


def _initial_weights(a: Recipe, b: Recipe) -> Difference | None:
    if same_weights(a, b, step=0) is not False:
        return None
    fix = "to rule chance out, call torch.manual_seed() with one number before the model is built"
    return Difference("initial-weights", "they differ, as with another seed, or none", fix)


def _data_order(a: Recipe, b: Recipe, curves: Curves) -> Difference | None:
    step = _first_other_batch(a, b)
    if step is None or (step == 1 and curves.same_first_loss and same_weights(a, b, step=1)):
        return None
    if curves.likeness != "unknown" and curves.first_difference is None:
        return None  # the same samples in another form, as the losses show
    message = f"the batches differ from step {step} on" if step > 1 else "the first batch differs"
    if same_weights(a, b, step=0):
        message += ", although the initial weights are equal: that points to the sampler, or to random augmentation"
    fix = (
        "to rule chance out, give the sampler one seed on all ranks and call its set_epoch(); seed the loader's workers"
    )
    return Difference("data-order", message, fix)


def _first_other_batch(a: Recipe, b: Recipe) -> int | None:
    if a.global_batch != b.global_batch:
        return None
    shared = a.global_batches.keys() & b.global_batches.keys()
    if shared:
        alike = {step for kind, step in shared if a.global_batches[kind, step] == b.global_batches[kind, step]}
        return min({step for _, step in shared} - alike, default=None)
    places = a.batches_of_ranks.keys() & b.batches_of_ranks.keys() if a.world_size == b.world_size else ()
    return min((place[1] for place in places if a.batches_of_ranks[place] != b.batches_of_ranks[place]), default=None)


def _world_size(a: Recipe, b: Recipe) -> Difference | None:
    if a.world_size and b.world_size and a.world_size != b.world_size:
        message = f"{counted(a.world_size, 'rank')} in A, {b.world_size:,} in B"
        if a.global_batch and a.global_batch == b.global_batch and not _batch_norm(a, b):
            message += "; with one global batch, that changes only rounding and the random numbers"
        return Difference("world-size", message)
    layouts = [_layout(recipe.plan) for recipe in (a, b) if recipe.plan]
    return Difference("layout", "{} in A, {} in B".format(*layouts)) if len(set(layouts)) > 1 else None


def _layout(plan: Plan) -> str:
    accumulated = f", grad_accum {plan.grad_accum}" * (plan.grad_accum > 1)
    return f"{plan.nodes}x{plan.ranks_per_node} under {plan.launcher} on {plan.site}{accumulated}"


def _batch_norm(a: Recipe, b: Recipe) -> Difference | None:
    if not (a.norm_batch and b.norm_batch) or a.norm_batch == b.norm_batch:
        return None
    message = f"BatchNorm takes its statistics over {a.norm_batch:,} samples in A, and {b.norm_batch:,} in B"
    return Difference("batch-norm", message, "keep each rank's batch equal, or use SyncBatchNorm or GroupNorm")


def _first_loss(a: Recipe, b: Recipe, curves: Curves) -> Difference | None:
    known = a.global_batches.keys() & b.global_batches.keys() and a.global_batch == b.global_batch
    same_input = known and _first_other_batch(a, b) != 1 and same_weights(a, b, step=0)
    if not same_input or curves.same_first_loss is not False or _batch_norm(a, b):
        return None
    message = (
        "the initial weights and the first batch are equal, and the first loss is not: "
        "that points to dropout, another precision, or a loss that is reduced in another way"
    )
    return Difference("first-loss", message)


def _ratio(a: float | None, b: float | None) -> float | None:
    return b / a if a and b and a > 0 and b > 0 else None


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=0.02)
