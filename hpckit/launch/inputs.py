"""Looks at a job's `inputs` before it queues: they must exist, and for a repeat be the data that the first run had."""

import os
import re
import subprocess
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from hpckit.launch.code.snapshot import Snapshot
from hpckit.launch.script.render import SHELL
from hpckit.launch.sweeps import comparable
from hpckit.model.activity import working
from hpckit.model.errors import HpckitError, warn
from hpckit.model.plan import PLACEHOLDER, Plan
from hpckit.model.text import counted
from hpckit.records.inputs import Input, parse_inputs, placeholders_in, read_inputs
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import SweepDirectory

_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?:(:?[-+])([^{}]*))?\}", re.ASCII)
_MAX_NAMED = 5


class _UnknownVariableError(Exception):
    """A variable has no value here."""


@dataclass(frozen=True)
class PlannedInput:
    """One input of one run or point."""

    plan: Plan
    number: int
    path: Path  # where the job will look, or for a snapshot, where that leads

    @property
    def written(self) -> str:
        return self.plan.inputs[self.number]

    @property
    def is_of_earlier_stage(self) -> bool:
        return "after_dir" in placeholders_in(self.written)


def planned_inputs(plans: Sequence[Plan], snapshot: Snapshot | None) -> list[PlannedInput]:
    """Work out where each input is. One whose path only the compute node knows is left out with a warning."""
    found, unknown = [], {}
    for plan in plans:
        for number, written in enumerate(plan.inputs):
            try:
                text = _expand(written, plan)
            except _UnknownVariableError as error:
                unknown[written] = str(error)
                continue
            if not text:
                raise HpckitError(f"inputs: '{written}' is empty. Give it a path, or remove it.")
            path = Path(os.path.normpath(os.path.join(plan.workdir, text)))
            found.append(PlannedInput(plan, number, snapshot.original_of(path) if snapshot else path))
    for written, name in unknown.items():
        if not (name.startswith(("SLURM", "TMPDIR")) or plans[0].modules or _setup_text(plans[0])):
            raise HpckitError(f"inputs: {written} needs ${name}, which is not set. Export it, or set it under `env`.")
        warn(f"inputs: {written} cannot be checked before the job starts, as only the job knows ${name}.")
    return found


def require_inputs(inputs: Sequence[PlannedInput], may_be_made: Callable[[Plan], bool]) -> None:
    """Refuse inputs that are missing or unreadable. `may_be_made` tells whether an earlier stage has yet to end."""
    readable = cache(lambda path: os.access(path, os.R_OK))
    absent = [each for each in inputs if not readable(each.path)]
    if missing := list(dict.fromkeys(each.path for each in absent if not may_be_made(each.plan))):
        named = [
            f"{path} ({'cannot be read' if os.path.exists(path) else 'is missing'})" for path in missing[:_MAX_NAMED]
        ]
        more = f", and {counted(len(missing) - _MAX_NAMED, 'other')}" if missing[_MAX_NAMED:] else ""
        first = next(each for each in absent if each.path == missing[0])
        what = "these inputs" if missing[1:] else "this input"
        raise HpckitError(f"the job needs {what}: {', '.join(named)}{more}. {_how_to_supply(first)}")
    if elsewhere := [each for each in absent if not each.is_of_earlier_stage]:
        warn(f"inputs: {elsewhere[0].path} is not there yet, so an earlier stage has to make it.")


def _how_to_supply(missing: PlannedInput) -> str:
    names = placeholders_in(missing.written)
    if missing.is_of_earlier_stage:
        return "Copy it there, or run the earlier stage again and name that with --after or --after-each."
    if re.search(r"[*?]", missing.written):
        return "An input is a file or a directory, and no pattern."
    if parameters := sorted(names.intersection(missing.plan.params)):
        return f"Put it there, or say where it is: --set params.{parameters[0]}=PATH"
    return "Put it there or link to it. If another job makes it, name that with --after."


@dataclass
class FirstInputs:
    """The inputs of a run or sweep that is repeated or gets more points."""

    run: RunDirectory
    _today: dict[Path, Input] = field(default_factory=dict)

    def record(self, inputs: Sequence[PlannedInput]) -> str:
        """Return the text of expected-inputs.tsv, against which the new run's own fingerprints are checked."""
        pairs = self._expected(inputs)
        lines = (replace(first, path=each.plan.fill(each.written)).to_line(each.number) for each, first in pairs)
        return "".join(dict.fromkeys(lines))

    def _expected(self, inputs: Sequence[PlannedInput]) -> list[tuple[PlannedInput, Input]]:
        """Pair new inputs with the first run's fingerprints of them. A new point may have one that is its own."""
        pairs = ((each, self._by_key.get(self._key(each.plan, each.number))) for each in inputs)
        return [(each, first) for each, first in pairs if first]

    def changes(self, inputs: Sequence[PlannedInput]) -> list[str]:
        """Fingerprint those of `inputs` that exist, and describe each that is other data than the first run had."""
        changes = {}
        for each, first in self._expected(inputs):
            if each.path not in self._today:
                self._today[each.path] = fingerprint(each.path)
            today = self._today[each.path]
            if today.same_data(first) is False:
                changes[each.path] = f"{each.path} has {today.difference(first)}"
            elif today.kind == "unknown":
                changes[each.path] = f"{each.path} cannot be read for a fingerprint"
        return list(changes.values())

    @cached_property
    def _runs(self) -> Sequence[RunDirectory]:
        return self.run.points if isinstance(self.run, SweepDirectory) else [self.run]

    @cached_property
    def _swept(self) -> Collection[str]:
        points = self.run.points if isinstance(self.run, SweepDirectory) else []
        return {key.removeprefix("params.") for point in points for key in point.values if key.startswith("params.")}

    @cached_property
    def _by_key(self) -> Mapping[tuple[int, str], Input]:
        found: dict[tuple[int, str], Input] = {}
        for run in self._runs:
            for number, each in enumerate(read_inputs(run)):
                if run.plan and each.content:
                    found.setdefault(self._key(run.plan, number), each)
        return found

    def _key(self, plan: Plan, number: int) -> tuple[int, str]:
        """Identify an input by its place in the first job's list, and by the swept values that its path depends on."""
        written, first = plan.inputs[number], self.run.plan.inputs if self.run.plan else []
        if written in first:
            number = first.index(written)
        elif len(first) != len(plan.inputs):
            return -1, ""
        names = placeholders_in(first[number])
        follows_points = "after_dir" in names and self._follows_points
        return number, comparable(
            {name: plan.params.get(name) for name in self._swept if follows_points or name in names}
        )

    @cached_property
    def _follows_points(self) -> bool:
        return bool(self.run.read(self.run.after_file).get("each"))


def fingerprint(path: Path) -> Input:
    """Take a fingerprint on this machine, as a job does on its first node."""
    command = ["bash", str(SHELL / "inputs.sh"), "print", os.sep, str(path)]
    with working("taking the fingerprint of an input"):
        found = parse_inputs(subprocess.run(command, capture_output=True).stdout, [str(path)])
    return found[0][1] if found else Input(str(path), str(path))


def _expand(text: str, plan: Plan, variables: Mapping[str, str] | None = None) -> str:
    """Expand a value as the script will: `~` and variables in the text itself, and placeholders."""
    variables = plan.site_env | plan.env if variables is None else variables

    def value_of(found: re.Match[str]) -> str:
        name, operator = found[1] or found[2], found[3] or ""
        value = os.environ.get(name)
        if name in variables:
            value = _expand(variables[name], plan, {other: each for other, each in variables.items() if other != name})
        elif re.search(rf"\b{name}=", _setup_text(plan)):
            raise _UnknownVariableError(name)
        is_set = bool(value) if ":" in operator else value is not None
        if operator and is_set == ("+" in operator):
            return _VARIABLE.sub(value_of, found[4])
        if value is None and not operator:
            raise _UnknownVariableError(name)
        return value or ""

    parts = PLACEHOLDER.split(re.sub(r"^~(?=/|$)", "${HOME}", text))
    return "".join(
        plan.fill("{{" + part + "}}") if n % 2 else _VARIABLE.sub(value_of, part) for n, part in enumerate(parts)
    )


def _setup_text(plan: Plan) -> str:
    return "\n".join([*plan.before_modules, *plan.site_setup, *plan.setup])
