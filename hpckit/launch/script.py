"""Renders a plan as a batch script."""

import json
import sys

import jinja2

import hpckit
from hpckit.launch import quoting
from hpckit.launch.strict_shell import strict
from hpckit.model.plan import Plan
from hpckit.model.search_path import PACKAGE, folders, render_template
from hpckit.store.run_directory import FORMAT_VERSION

RUNTIME = PACKAGE / "runtime"


def shell_files(plan: Plan | None) -> list[str]:
    """The scripts that go into the run directory as they are."""
    names = ["rank.sh", "linkage.sh"]
    if plan:
        names += ["attempt.sh", "strict.sh", "code.sh", *["watchdog.sh"] * bool(plan.hang_after_s)]
    return list(map(shell_file, names))


def shell_file(name: str) -> str:
    return next(str(folder / name) for folder in folders("templates") if (folder / name).is_file())


def _add_filters(environment: jinja2.Environment) -> None:
    environment.filters.update(
        quote=quoting.quote,
        directive=quoting.directive,
        flag=quoting.flag,
        heredoc_end=quoting.heredoc_end,
        strict=strict,
    )


def _plan_as_json(plan: Plan) -> list[str]:
    """What checks need of the plan, in the two parts that new_run.sh takes."""
    text = plan.model_dump(include={"command", "env", "shell_values", "params", "container"})
    return [json.dumps({"format": FORMAT_VERSION, **plan.to_shared_record()}), json.dumps(text)]


def render_script(plan: Plan) -> str:
    return render_template(
        "job.sbatch.j2",
        _add_filters,
        plan=plan,
        version=hpckit.__version__,
        new_run_script=shell_file("new_run.sh"),
        new_run_arguments=[*_plan_as_json(plan), str(RUNTIME), *shell_files(plan)],
        python=sys.executable,
        local_tasks=str(PACKAGE / "schedulers" / "local_tasks.py"),
    )
