"""What a run was set to do, split into its configuration and its seed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hpckit.model.plan import PLACEHOLDER, Plan
from hpckit.store.files import is_real_directory
from hpckit.store.run_directory import RunDirectory
from hpckit.store.sweep_directory import Point
from hpckit.tables.rules.jobs import SEED_IN_NAME
from hpckit.tables.runs import PLAIN_NUMBER

COMMAND, LOGS = "command", "logs"
_SEED_IN_COMMAND = re.compile(r"""(?i)(?<![\w.-])(-{0,2}seed[= ])['"]?(\d{1,20})['"]?(?!\S)""")
_LIKE_A_SEED_IN_COMMAND = re.compile(r"""(?i)(seed[= ])['"]?(\d{1,20})['"]?(?!\S)""")  # also `--data-seed 1`
_JOB_ID_IN_NAME = re.compile(r"[-_]\d{5,}(?:_\d+)?(?=\.(?:out|err)$)")
_SEED = "{{ seed }}"

Seed = tuple[str, ...]  # the value of each key in `repeats`; empty if the run names no seed


@dataclass(frozen=True)
class Settings:
    """Two runs with equal `values` repeat one another. Any value may hold a secret."""

    values: dict[str, str]  # by the job's dotted keys; also `command`, `world_size` and `global_batch`, or `logs`
    seed: Seed = ()
    swept: Sequence[str] = ()  # the keys of `values` that its sweep set
    compared: dict[str, str] = field(init=False)  # `values`, with each number in one spelling

    def __post_init__(self) -> None:
        object.__setattr__(self, "compared", {key: _one_spelling(text) for key, text in self.values.items()})

    def differing_keys(self, other: "Settings") -> list[str]:
        """List the keys that both have, with different values."""
        return [key for key, text in self.compared.items() if other.compared.get(key, text) != text]


def settings_of(
    name: str, directory: RunDirectory | None, params: Mapping[str, str] | None = None, any_seed: bool = False
) -> Settings:
    """Read a run's settings. Without a plan they are `params`, if the user gave any, and else what its name tells."""
    swept = directory.values if isinstance(directory, Point) else {}
    if directory and (plan := directory.plan):
        found = planned_settings(plan, swept, any_seed)
        is_function = is_real_directory(directory.whole.path / "function")
        more = {"function": plan.name} if is_function else {}
        if not plan.command or (is_function and not found.seed):  # a shared plan has no text, a function's no arguments
            more["submission"] = directory.whole.name
        return replace(found, values=found.values | more) if more else found
    params = params or {key: str(value) for key, value in swept.items()}
    if params:
        seed_keys = [key for key in params if key.lower() == "params.seed"]
        values = {key: text for key, text in params.items() if key not in seed_keys}
        return Settings(values, tuple(_one_spelling(params[key]) for key in seed_keys), list(values))
    if named := SEED_IN_NAME.search(name):
        pattern = _JOB_ID_IN_NAME.sub("", SEED_IN_NAME.sub(r"\g<word>*", name))
        return Settings({LOGS: pattern}, (str(int(named["seed"])),))
    return Settings({LOGS: name})


def planned_settings(plan: Plan, swept: Mapping[str, object], any_seed: bool = False) -> Settings:
    """With `any_seed`, all that has `seed` in its name is a seed, whatever the job's `repeats` says."""
    keys = [*(f"params.{name}" for name in plan.params), *(f"env.{name}" for name in plan.env)]
    seed_keys = list(dict.fromkeys([*plan.seed_keys, *(key for key in keys if any_seed and "seed" in key.lower())]))

    def filled(text: str) -> str:
        """Put in the parameters. The seed, the run's paths and its sizes stay placeholders."""

        def value_of(placeholder: re.Match[str]) -> str:
            name = placeholder[1].strip().removeprefix("params.")
            return _SEED if f"params.{name}" in seed_keys else plan.params.get(name, f"{{{{ {name} }}}}")

        return PLACEHOLDER.sub(value_of, text).replace(plan.run_dir, "{{ run_dir }}")

    values = {key: str(value) for key, value in swept.items()}
    values |= {f"params.{name}": text for name, text in plan.params.items()}
    values |= {f"env.{name}": filled(text) for name, text in plan.env.items()}
    seed = [text for key in seed_keys if (text := values.pop(key, _SEED)) != _SEED]
    command = filled(plan.command)
    if any_seed or plan.repeats is None:
        in_command = _LIKE_A_SEED_IN_COMMAND if any_seed else _SEED_IN_COMMAND
        seed += [number for _, number in in_command.findall(command)]
        command = in_command.sub(rf"\1{_SEED}", command)
    values[COMMAND] = " ".join(_one_spelling(word, "=") for word in command.split())
    for key, text in values.items():  # as in `--out results/seed2`
        values[key] = SEED_IN_NAME.sub(lambda name: name["word"] + _SEED if name["seed"] in seed else name[0], text)
    if plan.after_dir and not seed and not swept and "{{ after_dir }}" in " ".join(values.values()):
        values["after_dir"] = plan.after_dir  # which is all that tells the evaluations of two trainings apart
    values["world_size"] = str(plan.world_size)
    if plan.batch_per_rank:
        values["global_batch"] = str(plan.batch_per_rank * plan.grad_accum * (plan.data_parallel or plan.world_size))
    return Settings(values, tuple(map(_one_spelling, seed)), [key for key in swept if key in values])


def _one_spelling(text: str, separator: str = "\0") -> str:
    """Write `1e-3` and `0.001` alike, also after a `separator`."""
    start, mark, number = text.rpartition(separator)
    return f"{start}{mark}{float(number):.15g}" if PLAIN_NUMBER.fullmatch(number) else text


def short_key(key: str) -> str:
    return "ranks" if key == "world_size" else key.removeprefix("params.")
