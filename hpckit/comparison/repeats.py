"""Groups runs into configurations, and decides which of them count as repeats."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from hpckit.checks import code_changed, expectation, records
from hpckit.comparison.settings import COMMAND, LOGS, Settings, settings_of, short_key
from hpckit.model.errors import HpckitError
from hpckit.model.finding import CHECK_ERROR, Finding
from hpckit.model.one_pass import one_pass
from hpckit.model.secrets import hide_value
from hpckit.model.status import State
from hpckit.model.text import counted
from hpckit.records.inputs import Input, pair_inputs, read_inputs
from hpckit.records.used_code import name_files, used_checksums
from hpckit.store.packed import open_after_dir
from hpckit.store.run_directory import RunDirectory
from hpckit.store.run_secrets import environment_secrets, run_secrets
from hpckit.tables.rules.means import is_weighted

_MAX_NAMED = 5


@dataclass(frozen=True, eq=False)
class RunResult:
    """How one run ended."""

    name: str
    state: State | None  # existing logs have none
    findings: Sequence[Finding]
    final: Mapping[str, float]
    steps: float | None
    directory: RunDirectory | None
    params: Mapping[str, str] | None = None  # that the user gave for existing logs, by their columns

    @cached_property
    def settings(self) -> Settings:
        return settings_of(self.name, self.directory, self.params)

    @cached_property
    def code(self) -> dict[str, str]:
        return used_checksums(self.directory) if self.directory else {}

    @cached_property
    def inputs(self) -> list[Input]:
        return read_inputs(self.directory) if self.directory else []

    @property
    def after_dir(self) -> str | None:
        return self.directory.plan.after_dir if self.directory and self.directory.plan else None

    @cached_property
    def earlier(self) -> "RunResult | None":
        """The run in its `after_dir`, as far as its code and its inputs go."""
        found = open_after_dir(self.directory) if self.directory else None
        return RunResult(found.name, None, code_changed.check_directory(found), {}, None, found) if found else None

    @property
    def stages(self) -> list["RunResult"]:
        """Itself, and the runs that it builds on."""
        chain = [self]
        while (earlier := chain[-1].earlier) and earlier.origin not in [each.origin for each in chain]:
            chain.append(earlier)
        return chain

    @property
    def origin(self) -> Hashable:
        """What it was submitted with: its sweep, or itself."""
        return self.directory.whole.path if self.directory else self.name

    @property
    def code_changed(self) -> bool:
        """Whether it may have run other code than was submitted."""
        return any(each.id == code_changed.ID and each.status != "pass" for each in self.findings)

    @property
    def outcome(self) -> tuple[tuple[str, float], ...]:
        """Its results without the times, which differ between any two runs."""
        return tuple(sorted((name, value) for name, value in self.final.items() if is_weighted(name)))


@dataclass
class Configuration:
    """The runs that differ only in their seeds."""

    runs: list[RunResult]
    shown: dict[str, str] = field(default_factory=dict)  # the values that tell it from the others, without secrets
    left_out: dict[RunResult, str] = field(default_factory=dict)  # with the reason

    @property
    def settings(self) -> Settings:
        return self.runs[0].settings

    @property
    def counted(self) -> list[RunResult]:
        return [run for run in self.runs if run not in self.left_out]

    @property
    def label(self) -> str:
        """Its values, as `lr=0.1 ranks=4`; empty if it has no others to be told from."""
        return " ".join(text if key == LOGS else f"{short_key(key)}={text}" for key, text in self.shown.items())

    @property
    def job_name(self) -> str:
        directory = self.runs[0].directory
        return directory.plan.name if directory and directory.plan else ""

    @property
    def has_seeds(self) -> bool:
        """Whether it was run with several seeds."""
        return len({run.settings.seed for run in self.runs}) > 1

    @property
    def ignores_its_seed(self) -> bool:
        """Whether several runs count, and all their results are equal."""
        outcomes = [run.outcome for run in self.counted]
        return len(outcomes) > 1 and len(set(outcomes)) == 1 and bool(outcomes[0])

    def by_seed(self, metric: str) -> dict[Hashable, float]:
        """Return a final value of each run that counts and has it. One without a seed gets a key of its own."""
        return {run.settings.seed or run: float(run.final[metric]) for run in self.counted if metric in run.final}


@one_pass()
def configurations(runs: Sequence[RunResult]) -> list[Configuration]:
    """Group runs by their settings, in the order in which they come, and say which are left out and why."""
    left_out = {run: why for run in runs if (why := unfit_reason(run.state, run.findings))}
    for points in _grouped((run for run in runs if run not in left_out), lambda run: run.origin):
        left_out |= _odd_ones(points, same_configuration=False)
    found = [Configuration(group) for group in _grouped(runs, lambda run: frozenset(run.settings.compared.items()))]
    for each in found:
        each.left_out = {run: left_out[run] for run in each.runs if run in left_out}
        each.left_out |= _cut_short(each.counted)
        each.left_out |= _odd_ones(each.counted, same_configuration=True)
        each.left_out |= _duplicates(each.counted)
    _choose_shown_values(found)
    return found


def non_repeats(a: RunResult, b: RunResult, candidates: Sequence[RunResult]) -> dict[RunResult, str]:
    """Find among `candidates` those that are not A with another seed, and say why.

    Raises if A's configuration is not known and they have several.
    """
    settings = {run: settings_of(run.name, run.directory, any_seed=True) for run in (a, b, *candidates)}
    of_a, found = settings[a], {}
    first_with = {of_a.seed: a}
    for run in candidates:
        own = settings[run]
        is_comparable = COMMAND in own.values.keys() & of_a.values.keys() or (own.seed and of_a.seed)
        same_batch = "global_batch" in own.values.keys() & of_a.values.keys()
        differing = [key for key in own.differing_keys(of_a) if not (key == "world_size" and same_batch)]
        if is_comparable and differing:
            found[run] = "another configuration" + ("" if differing == [LOGS] else f": its {differing[0]} differs")
        elif COMMAND not in of_a.values and COMMAND in own.values and own.compared == settings[b].compared:
            found[run] = "a repeat of B, so give B first"
        elif why := unfit_reason(run.state, run.findings) or other_work(run, a):
            found[run] = why
        elif own.seed and first_with.setdefault(own.seed, run) is not run:
            found[run] = f"the same seed as {first_with[own.seed].name}"
    planned = [settings[run] for run in candidates if COMMAND in settings[run].values]
    if COMMAND not in of_a.values and (keys := [key for each in planned for key in each.differing_keys(planned[0])]):
        problem = f"the repeats differ in {keys[0]}, and nothing shows which of them repeat {a.name}."
        raise HpckitError(f"{problem} Give only the runs that do.")
    return found


def unfit_reason(state: State | None, findings: Sequence[Finding]) -> str:
    """Say why a run's own results must not be averaged; empty if they may be."""
    if state in ("pending", "running"):
        return f"still {state}"
    if state not in ("completed", None):
        return str(state)
    if failed := [each.id for each in findings if each.status == "fail" and each.id != expectation.ID]:
        return f"fails {failed[0]}"
    is_unread = all((each.id, each.reason) == (records.ID, CHECK_ERROR) for each in findings)
    return "cannot be read" if is_unread else ""


def other_work(run: RunResult, reference: RunResult, same_configuration: bool = True) -> str:
    """Say in which code or inputs a run, or a stage before it, differs from `reference`; empty if none is known to."""
    why = _other_stage(run, reference, same_configuration)
    if why or _share_earlier_results(run, reference):
        return why
    for own, theirs in zip(run.stages[1:], reference.stages[1:], strict=False):
        if why := _other_stage(own, theirs, same_configuration):
            return f"follows {own.name}, with {why}"
        if _share_earlier_results(own, theirs):
            break
    return ""


def _share_earlier_results(run: RunResult, reference: RunResult) -> bool:
    """Whether they follow one run, or read the same data from two, so that it does not matter how that was made."""
    if run.after_dir == reference.after_dir:
        return True
    pairs = pair_inputs(reference.inputs, run.inputs)
    relations = {relation for _, own, relation in pairs if own and "after_dir" in own.placeholders}
    return bool(relations) and relations <= {"same", "moved"}


def _may_follow_own_stages(run: RunResult, reference: RunResult) -> bool:
    """Whether their earlier stages may have other results for no other reason than a seed."""
    if not (run.earlier and reference.earlier and run.settings.seed):
        return True
    both = (run.earlier, reference.earlier)
    seeds = {settings_of(each.name, each.directory, any_seed=True).seed for each in both}
    return len(seeds) > 1 or run.earlier.origin == reference.earlier.origin


def _other_stage(run: RunResult, reference: RunResult, same_configuration: bool) -> str:
    if run.origin != reference.origin or run.code_changed or reference.code_changed:
        edited = [path for path, checksum in run.code.items() if reference.code.get(path, checksum) != checksum]
        if edited:
            return f"other code than {reference.name}: {name_files(edited)}"
    seed_keys = run.directory.plan.seed_keys if run.directory and run.directory.plan else []
    own_to_each = {"run_dir", *seed_keys, *(key.removeprefix("params.") for key in seed_keys)}
    for theirs, own, relation in pair_inputs(reference.inputs, run.inputs):
        if relation == "other" and theirs and own:
            may_differ = not same_configuration or not own_to_each.isdisjoint(own.placeholders)
            may_differ = may_differ or ("after_dir" in own.placeholders and _may_follow_own_stages(run, reference))
            if own.path == theirs.path or not may_differ:
                return f"other inputs than {reference.name}: {own.written}"
    return ""


def name_left_out(left_out: Mapping[RunResult, str], most: int | None = _MAX_NAMED) -> str:
    """List runs with their reasons: `sw/3 (failed), sw/4 (the same seed as sw/1)`."""
    named = [f"{run.name} ({why})" for run, why in left_out.items()][:most]
    rest = len(left_out) - len(named)
    return ", ".join(named) + (f" and {counted(rest, 'other')}" if rest else "")


def _grouped(runs: Iterable[RunResult], key: Callable[[RunResult], Hashable]) -> list[list[RunResult]]:
    groups: dict[Hashable, list[RunResult]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())


def _odd_ones(runs: list[RunResult], same_configuration: bool) -> dict[RunResult, str]:
    """Find the runs with other code or inputs than the rest: than those that ran what was submitted, then than most."""
    kinds: list[list[RunResult]] = []
    for run in runs:
        same = next((kind for kind in kinds if not other_work(run, kind[0], same_configuration)), None)
        if same is None:
            kinds.append([run])
        else:
            same.append(run)
    if len(kinds) < 2:
        return {}
    as_submitted = {run for run in runs if not any(stage.code_changed for stage in run.stages)}
    kept = max(kinds, key=lambda kind: (not as_submitted.isdisjoint(kind), len(kind)))
    reasons = {run: other_work(run, kept[0], same_configuration) for kind in kinds if kind is not kept for run in kind}
    return {run: why for run, why in reasons.items() if why}


def _cut_short(runs: list[RunResult]) -> dict[RunResult, str]:
    """Find the logs that stop before the step at which most end, since a log does not say whether its job completed."""
    ends = Counter(run.steps for run in runs if run.steps)
    usual = max(ends, key=lambda steps: (ends[steps], steps), default=0)
    if ends[usual] < 2 or 2 * ends[usual] < len(runs):  # as with early stopping
        return {}
    short = (run for run in runs if run.state is None and (run.steps or 0) < usual)
    return {run: f"stops at step {run.steps or 0:,.0f} of {usual:,.0f}" for run in short}


def _duplicates(runs: list[RunResult]) -> dict[RunResult, str]:
    """Find the runs that add no evidence: a seed's later runs; or without seeds, those with the same results."""
    found: dict[RunResult, str] = {}
    for first, *later in _grouped(runs, lambda run: run.settings.seed or run.outcome or run):
        found |= dict.fromkeys(later, f"the same {'seed' if first.settings.seed else 'results'} as {first.name}")
    return found


def _choose_shown_values(found: list[Configuration]) -> None:
    """Show what was swept, the parameters that differ, and whatever else it takes to tell configurations apart."""

    def count_distinct(*keys: str) -> int:
        return len({tuple(map(each.settings.compared.get, keys)) for each in found})

    swept = {key: None for each in found for run in each.runs for key in run.settings.swept}
    others = [key for key in {key: None for each in found for key in each.settings.values} if key not in swept]
    keys = [*swept, *(key for key in others if key == LOGS or (key.startswith("params.") and count_distinct(key) > 1))]
    for key in sorted(others, key=COMMAND.__eq__):
        if count_distinct(*keys, key) > count_distinct(*keys):
            keys.append(key)
    for each in found if keys else ():
        directory, values = each.runs[0].directory, each.settings.values
        secrets = run_secrets(directory) if directory else environment_secrets()
        each.shown = {key: hide_value(key, values[key], secrets) for key in keys if key in values}
    if COMMAND in keys:
        _shorten_commands([each for each in found if COMMAND in each.shown])


def _shorten_commands(found: list[Configuration]) -> None:
    """Show the jobs' names if those tell as much; else drop the words that all commands begin and end with."""
    shown = [each.shown for each in found]
    others = [tuple(text for key, text in values.items() if key != COMMAND) for values in shown]
    if len(set(zip(others, (each.job_name for each in found), strict=True))) == len(found):
        for each in found:
            del each.shown[COMMAND]
            each.shown["name"] = hide_value("name", each.job_name)
        return
    words = [values[COMMAND].split() for values in shown]
    start, end = _count_shared(words), _count_shared([each[::-1] for each in words])
    start -= bool(start and words[0][start - 1].startswith("-"))  # keep the option that takes the first value
    for values, own in zip(shown, words, strict=True):
        values[COMMAND] = " ".join(own[start : len(own) - end]) or values[COMMAND]


def _count_shared(lists: list[list[str]]) -> int:
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))))
