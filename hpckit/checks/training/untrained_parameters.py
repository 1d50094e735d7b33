"""Checks that training reaches every parameter of the model that is meant to learn."""

from hpckit.checks.peers import group_by
from hpckit.checks.training import observed
from hpckit.model.finding import Finding
from hpckit.model.text import counted
from hpckit.records.processes import Process
from hpckit.records.training_events import Parameters, Untrained
from hpckit.tables.run_data import RunData

ID = "untrained-parameters"
_FREEZE = f"; if it is meant to stay as it is, call requires_grad_(False) on it, or add `{ID}` to skip_checks"
_EXPLANATIONS = {
    "not-in-optimizer": (
        "it gets gradients, but is in no optimizer that steps",
        f"build the optimizer from all of model.parameters(), after the last layer is added or replaced{_FREEZE}",
    ),
    "detached": ("it runs, but its output is detached{line}, so it gets no gradient", f"remove the detach(){_FREEZE}"),
    "checkpointed": (
        "it runs in a reentrant checkpoint whose inputs need no gradient, so it gets none",
        f"give checkpoint() use_reentrant=False, or call enable_input_require_grads() on the model{_FREEZE}",
    ),
    "no-grad": ("it runs under no_grad(), so it gets no gradient", f"run it with gradients enabled{_FREEZE}"),
    "cut": (
        "no gradient from the loss reaches it",
        f"look for detach(), .data, no_grad() or a reentrant checkpoint between it and the loss{_FREEZE}",
    ),
    "rounded-away": (
        "its weights are {dtype}, and its updates are too small to survive rounding",
        "keep the weights in float32 and compute under torch.autocast, or use an optimizer with master weights or "
        f"stochastic rounding{observed.if_meant(ID)}",
    ),
}
_FIRST_SURVEYS = 2


def check(data: RunData) -> list[Finding]:
    ranks = observed.training_ranks(data)
    if not ranks:
        return []
    surveys = [(rank, survey) for rank in ranks if (survey := rank.last(Parameters))]
    if not surveys:
        return [observed.not_observed(ID, data, "the parameters could not be surveyed")]
    if any(rank.training.may_shard and not survey.copies for rank, survey in surveys):
        message = "a library that shards or copies the parameters hides which of them are trained"
        return [Finding(ID, "unknown", message, fix=observed.NEEDS_ADAPTER)]
    found = [(rank, each) for rank, survey in surveys for each in survey.untrained]
    if found:
        groups = group_by(found, lambda pair: pair[1].cause)
        return [_finding([rank for rank, _ in group], group[0][1]) for group in groups]
    if any(survey.copies or survey.flat_shards for _, survey in surveys):
        message = "a library trains flattened or copied parameters, which hides whether each of them gets a gradient"
        return [Finding(ID, "unknown", message, fix=observed.NEEDS_ADAPTER)]
    if not any(survey.in_models for _, survey in surveys):
        message = "the optimizer's parameters are in no torch.nn.Module, so there is no model to compare them with"
        return [Finding(ID, "unknown", message, fix="nothing is wrong if they are master copies, or plain tensors")]
    return [Finding(ID, "pass", "in the steps sampled, no layer is left out of the optimizer or cut off from the loss")]


def _finding(ranks: list[Process], untrained: Untrained) -> Finding:
    why, fix = _EXPLANATIONS[untrained.cause]
    why = why.format(line=observed.at_line(untrained.line), dtype=untrained.dtype.removeprefix("torch."))
    names, more = ", ".join(untrained.modules), untrained.module_count - len(untrained.modules)
    names += f" and {more:,} more" if more > 0 else ""
    since = f" from about step {untrained.step} on" if untrained.step > _FIRST_SURVEYS else ""
    message = f"part of the model does not learn {observed.on_ranks(ranks)}{since} ({names}): {why}"
    seen = f"{counted(untrained.tensors, 'tensor')} with {counted(untrained.elements, 'element')} kept their values"
    return observed.alarm(ID, ranks, message, seen, fix, untrained.cause)
