"""Who wrote a line, as far as its prefixes and its file's path say. A local rank is never taken for a global one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# Written so that both `re` and Arrow's RE2 take them.
_TASK = r"(?:[A-Za-z][\w.-]* | *)(?P<task>\d{1,6}):(?: |$)|\[(?P<mpich>\d{1,6})\] "  # srun or PALS --label; MPICH -l
_OPEN_MPI = r"(?:\w{3} \w{3} [ \d:]{16})?\[(?:[\w.@-]+,)?(?P<mpi>\d{1,6})\]<std(?:out|err)>: ?"  # also horovodrun
_PDSH = r"(?P<host>[A-Za-z][\w.-]*\d[\w.-]*|\d+\.\d+\.\d+\.\d+): "  # DeepSpeed's launcher
_TORCHRUN = r"(?P<torchrun>(?:\[(?:default|rank|trainer|worker)\d{1,6}\]:)*)"
_PREFIXES = {
    True: f"^(?:{_TASK})?(?:{_OPEN_MPI})?{_TORCHRUN}",
    False: f"^(?:{_OPEN_MPI}|{_PDSH})?{_TORCHRUN}",
}
_COMPILED = {tasks: re.compile(pattern, re.ASCII) for tasks, pattern in _PREFIXES.items()}
# torch puts the global rank before a traceback, with a space, and before its own log lines. `torchrun --role rank
# --tee` puts the local rank before everything, in the same brackets.
_TORCH_FOLLOWS = re.compile(r" |$|\[?[IWEF]\d{0,4} ")
_BRACKET = re.compile(r"\[([a-z]+)(\d+)\]:")
_NOT_A_LABEL = re.compile(r"(?i)(?:epoch|step|iter|iteration|batch|it|episode|round|fold|trial|run|line) ")
_IN_NAME = [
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
    """None is "not known". `task` is the launcher's number, which is a node's where it starts torchrun."""

    rank: int | None = None
    local_rank: int | None = None
    host: str | None = None
    task: int | None = None


def has_task_labels(lines: Sequence[str]) -> bool:
    """Whether `3: ` at the start of these lines is a launcher's label, rather than a step or an item of a list."""
    numbers = [
        int(match["task"] or match["mpich"])
        for line in lines
        if (match := _COMPILED[True].match(line))
        and (match["task"] or match["mpich"])
        and not _NOT_A_LABEL.match(line)
        and not line.startswith("  File")
    ]
    if not numbers or len(numbers) < 0.2 * sum(bool(line.strip()) for line in lines):
        return False
    distinct = set(numbers)
    if len(distinct) <= len(numbers) / 2:
        return len(distinct) > max(distinct) / 4 or len(distinct) <= 2
    # Each task may print a single line, but then hardly in order, as a counter would.
    return numbers != sorted(numbers) and max(distinct) < 2 * len(distinct)


def split_label(line: str, tasks: bool = True) -> tuple[Label, str]:
    """A line's label and the rest of it. `tasks` is what `has_task_labels` says of its file."""
    match = _prefix(line, tasks)
    spans, end = _spans(match)
    rank, local_rank, task = (
        int(line[slice(*spans[name])]) if name in spans else None for name in ("rank", "local_rank", "task")
    )
    return Label(rank, local_rank, match.groupdict().get("host"), task), line[end:]


def label_spans(line: str, tasks: bool) -> tuple[dict[str, tuple[int, int]], int]:
    """Where the numbers of a line's label stand, by their names in `Label`, and where the label ends."""
    return _spans(_prefix(line, tasks))


def _prefix(line: str, tasks: bool) -> re.Match[str]:
    match = _COMPILED[tasks].match(line)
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
        end += line.startswith(" ", end)
    if brackets:
        spans["local_rank"] = brackets[0].span(2)
    elif "task" in spans:
        spans.setdefault("rank", spans["task"])
    return spans, end


def label_of_path(path: Path) -> Label:
    """What the name of a file that holds one process's output says."""
    name = path.absolute().as_posix().removesuffix(".gz")
    for pattern, kind in _IN_NAME:
        if match := pattern.search(name):
            number = int(match[match.lastindex or 0])
            return Label(rank=number, task=number) if kind == "rank" else Label(local_rank=number)
    return Label()
