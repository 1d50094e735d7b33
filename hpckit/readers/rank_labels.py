"""Finds which rank wrote a line, from its prefix or its file's path. A local rank is never taken for a global one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_TASK = r"(?:[A-Za-z][\w.-]* | *)(?P<task>\d{1,6}):(?: |$)|\[(?P<mpich>\d{1,6})\] "  # srun or PALS --label; MPICH -l
_OPEN_MPI = r"(?:\w{3} \w{3} [ \d:]{16})?\[(?:[\w.@-]+,)?(?P<mpi>\d{1,6})\]<std(?:out|err)>: ?"  # also horovodrun
_PDSH = r"(?P<host>[A-Za-z][\w.-]*\d[\w.-]*|\d+\.\d+\.\d+\.\d+): "  # DeepSpeed's launcher
_TORCHRUN = r"(?P<torchrun>(?:\[(?:default|rank|trainer|worker)\d{1,6}\]:)*)"
_PREFIX_WITH_TASK = re.compile(f"(?:{_TASK})?(?:{_OPEN_MPI})?{_TORCHRUN}", re.ASCII)
_PREFIX = re.compile(f"(?:{_OPEN_MPI}|{_PDSH})?{_TORCHRUN}", re.ASCII)
# torch puts the global rank before a traceback, with a space, and before its own log lines. `torchrun --role rank
# --tee` puts the local rank before everything, in the same brackets.
_TORCH_FOLLOWS = re.compile(r" |$|\[?[IWEF]\d{0,4} ")
_BRACKET = re.compile(r"\[([a-z]+)(\d+)\]:")
_NOT_A_LABEL = re.compile(r"(?i)(?:epoch|step|iter|iteration|batch|it|episode|round|fold|trial|run|line) ")
_RANK_IN_PATH = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r"/attempt_\d+/(\d+)/(?:std(?:out|err)\.log|error\.json)$", "local_rank"),  # torchrun --log-dir
        (r"(?i)local[_-]?rank[_.=-]?(\d+)[^/]*$", "local_rank"),
        (r"/\d+(?:_\d+)?_(\d+)_log\.(?:out|err)$", "rank"),  # submitit
        (r"/rank\.(\d+)/std(?:out|err)$", "rank"),  # Open MPI 3 and 4, horovodrun
        (r"@\d+\.(\d+)(?:\.out|\.err)?$|/[^/]*[^\d/.]\.1\.(\d+)$", "rank"),  # Open MPI 5; 1 and 2
        (r"(?i)(?<![a-z])(?<!node[_-])(?<!lora[_-])rank[_.=-]?(\d{1,6})(?!\d)[^/]*$", "rank"),
    )
]


@dataclass(frozen=True)
class Label:
    """Identifies a process; None means unknown. `task` is the launcher's number, a node's if it starts torchrun."""

    rank: int | None = None
    local_rank: int | None = None
    host: str | None = None
    task: int | None = None


def has_task_labels(lines: Sequence[str]) -> bool:
    """Say whether `3: ` at the start of these lines is a launcher's label, rather than a step or a list item."""
    numbers = []
    for line in lines:
        match = _prefix(line, task_labels=True)
        number = match["task"] or match["mpich"]
        if number and not _NOT_A_LABEL.match(line) and not line.startswith("  File"):
            numbers.append(int(number))
    if not numbers or len(numbers) < 0.2 * sum(bool(line.strip()) for line in lines):
        return False
    distinct = set(numbers)
    if len(distinct) <= len(numbers) / 2:  # ranks repeat, and are dense from 0
        return len(distinct) > max(distinct) / 4 or len(distinct) <= 2
    # Each task may print a single line, but rarely in order, as a counter does.
    return numbers != sorted(numbers) and max(distinct) < 2 * len(distinct)


def split_label(line: str, task_labels: bool = True) -> tuple[Label, str]:
    """Split a line into its label and its text. `task_labels` is the result of `has_task_labels` for its file."""
    match = _prefix(line, task_labels)
    spans, end = _spans(match)
    rank, local_rank, task = (
        int(line[slice(*spans[name])]) if name in spans else None for name in ("rank", "local_rank", "task")
    )
    return Label(rank, local_rank, match.groupdict().get("host"), task), line[end:]


def label_spans(line: str, task_labels: bool) -> tuple[dict[str, tuple[int, int]], int]:
    """Return the spans of the numbers in a line's label, by field name, and the offset at which the label ends."""
    return _spans(_prefix(line, task_labels))


def _prefix(line: str, task_labels: bool) -> re.Match[str]:
    match = (_PREFIX_WITH_TASK if task_labels else _PREFIX).match(line)
    assert match  # every part is optional
    return match


def _spans(match: re.Match[str]) -> tuple[dict[str, tuple[int, int]], int]:
    line, end = match.string, match.end()
    if not end:
        return {}, 0
    found = match.groupdict()
    group = next((name for name in ("task", "mpich", "mpi") if found.get(name)), None)
    spans = {"task": match.span(group)} if group else {}
    brackets = list(_BRACKET.finditer(line, *match.span("torchrun")))
    if brackets and brackets[-1][1] == "rank" and (len(brackets) > 1 or _TORCH_FOLLOWS.match(line, end)):
        spans["rank"] = brackets.pop().span(2)
        if line.startswith(" ", end):
            end += 1
    if brackets:
        spans["local_rank"] = brackets[0].span(2)
    elif "task" in spans:
        spans.setdefault("rank", spans["task"])
    return spans, end


def label_of_path(path: Path) -> Label:
    """Read the rank or local rank from the path of one process's log."""
    name = re.sub(r"\.(?:gz|xz|bz2)$", "", path.absolute().as_posix())
    for pattern, kind in _RANK_IN_PATH:
        if match := pattern.search(name):
            number = int(match[match.lastindex or 0])
            return Label(rank=number, task=number) if kind == "rank" else Label(local_rank=number)
    return Label()
