"""What differed around two runs' training: versions, variables, parameters and code."""

import difflib
import re

from hpckit.comparison.difference import Difference, changes, listed
from hpckit.comparison.recipes import Recipe
from hpckit.model.plan import Plan
from hpckit.model.secrets import hide_secrets
from hpckit.store.run_secrets import plan_secrets


def other_surroundings(a: Recipe, b: Recipe) -> list[Difference]:
    found = (
        Difference("versions", _versions(a, b), "use one environment, or one container"),
        Difference("variables", _variables(a, b)),
        Difference("parameters", _parameters(a.plan, b.plan) if a.plan and b.plan else ""),
        Difference("code", _code(a, b), "run both from one commit; `snapshot: true` keeps a run's code"),
    )
    return [difference for difference in found if difference.message]


def _versions(a: Recipe, b: Recipe) -> str:
    of_a, of_b = ({f"module {name.partition('/')[0]}": name for name in recipe.modules or ()} for recipe in (a, b))
    modules = changes(of_a, of_b) if a.modules is not None and b.modules is not None else ""
    return _joined(changes(a.versions, b.versions, only_shared=True), modules)


def _variables(a: Recipe, b: Recipe) -> str:
    """Those of the job's `env` by name alone, as a value may be a secret."""
    recorded = changes(a.variables, b.variables) if a.variables is not None and b.variables is not None else ""
    if not (a.plan and b.plan and a.plan.command and b.plan.command):  # a colleague may get a plan without its text
        return recorded
    of_a, of_b = ({(name, _placeless(text, plan)) for name, text in plan.env.items()} for plan in (a.plan, b.plan))
    names = sorted({name for name, _ in of_a ^ of_b} - {*(a.variables or ()), *(b.variables or ())})
    return _joined(recorded, f"`env` differs in {listed(names)}" if names else "")


def _parameters(a: Plan, b: Plan) -> str:
    if not (a.command and b.command):
        return ""
    return (changes(a.params, b.params) if a.params and b.params else "") or _changed_words(a, b)


def _changed_words(a: Plan, b: Plan) -> str:
    """Of the commands. What follows from the layout is left out."""
    # Secrets are hidden first: a word on its own no longer shows that it is part of one.
    of_a, of_b = (_without_secrets(plan).split() for plan in (a, b))
    if of_a == of_b and _placeless(a.command, a).split() != _placeless(b.command, b).split():
        return "the commands differ in a secret"
    found = []
    for kind, a_from, a_to, b_from, b_to in difflib.SequenceMatcher(None, of_a, of_b).get_opcodes():
        old, new = of_a[a_from:a_to], of_b[b_from:b_to]
        if kind == "equal" or (kind == "replace" and _from_layout(old, a) and _from_layout(new, b)):
            continue
        option = [word for word in of_a[a_from - 1 : a_from] if kind == "replace" and word.startswith("-")]
        shown = [f"`{' '.join([*option, *words])}`" if words else "nothing" for words in (old, new)]
        found.append("the command has {} in A, {} in B".format(*shown))
    return listed(found, "; ")


def _without_secrets(plan: Plan) -> str:
    known = plan_secrets(plan)
    return hide_secrets(_placeless(hide_secrets(plan.command, known), plan), known)


def _from_layout(words: list[str], plan: Plan) -> bool:
    sizes = (plan.batch_per_rank, plan.grad_accum, plan.world_size, plan.nodes, plan.ranks_per_node)
    return {word.rpartition("=")[2] for word in words} <= set(map(str, sizes))


def _code(a: Recipe, b: Recipe) -> str:
    commits = [str(git.get("commit"))[:10] + " with changes" * bool(git.get("dirty")) for git in (a.git, b.git) if git]
    between = "commit {} in A, {} in B".format(*commits) if len(set(commits)) > 1 else ""
    if edited := sorted(name for name, checksum in a.code.items() if b.code.get(name, checksum) != checksum):
        return _joined(f"{listed(edited)} changed", between)
    compared = between and a.code.keys() & b.code.keys()
    return _joined(between, "the Python files that both imported are the same" if compared else "")


def _placeless(text: str, plan: Plan) -> str:
    """With values in place of the variables that carry them, so that a sweep's point reads like a single run."""
    swept = {variable: plan.params.get(name, plan.run_dir) for variable, name in (plan.point_variables or {}).items()}
    values = plan.shell_values | swept
    unquoted = re.sub("['\"]", "", text)  # such a variable brings quotes of its own
    text = re.sub(r"\$\{(\w+)\}", lambda found: values.get(found[1], found[0]), unquoted)
    return text.replace(plan.run_dir, "{{run_dir}}").replace(plan.job_dir, "{{job_dir}}")


def _joined(*parts: str) -> str:
    return "; ".join(filter(None, parts))
