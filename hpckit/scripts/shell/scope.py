"""The variables of one shell."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hpckit.scripts.shell.values import Kind, has_hole, hole, holes, spell, with_quotes

Value = str | tuple[str, ...]
RANK_VARIABLES = ("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID")
_SIZE_OPTION = re.compile(r"(?<!\S)-[nNwG]|node|task|gpu|gres|proc|rdzv|master|machine|standalone|host|config")
_LONGEST_VALUE = 200_000  # a few lines that double a variable would fill the memory


@dataclass
class Scope:
    variables: dict[str, Value] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    arguments: tuple[str, ...] | None = None  # $0, $1, ...; not known for the script itself
    in_task: bool = False
    exports_all: bool = False
    _in_holes: set[str] = field(default_factory=set)

    def unknown(self, spelling: str) -> str:
        return hole(spelling, "late" if self.in_task else "unknown")

    def reference(self, name: str, kind: Kind | None = None) -> str:
        self._in_holes.add(name)
        return hole(f"${{{name}}}", kind) if kind else self.unknown(f"${{{name}}}")

    def get(self, name: str) -> Value | None:
        if name in ("@", "*") or name.isdigit():
            if self.arguments is None:
                return None
            return self.arguments[1:] if not name.isdigit() else "".join(self.arguments[int(name) : int(name) + 1])
        return self.variables.get(name)

    def set(self, name: str, value: Value) -> None:
        text = value if isinstance(value, str) else " ".join(value)
        if name in self._in_holes:  # holes that stand for its old value can no longer be spelt with its name
            stale = f"${{{name}}}"
            for other, old in self.variables.items():
                if other != name and isinstance(old, str) and any(each.spelling == stale for each in holes(old)):
                    self.variables[other] = self.reference(other)
        parts = holes(text)
        runs_a_command = any(each.spelling.startswith(("$(", "`")) and each.kind != "size" for each in parts)
        mentions_itself = any(re.search(rf"\$\{{?{name}\b", each.spelling) for each in parts)
        # An imported job gets these two from hpckit, so what uses them must go on naming them.
        looked_up = name in ("MASTER_ADDR", "MASTER_PORT") and {each.kind for each in parts} == {"unknown"}
        if len(text) > _LONGEST_VALUE or looked_up:
            value = self.reference(name)
        elif isinstance(value, str) and len(parts) == 1 and parts[0].kind == "default" and mentions_itself:
            value = value if " " not in value else self.reference(name)  # NAME=${NAME:-8}
        elif isinstance(value, str) and (mentions_itself or (runs_a_command and " " not in value)):
            kinds: tuple[Kind, ...] = ("nodelist", "early")
            kind = next((kind for kind in kinds if has_hole(value, kind)), None)
            value = value if kind == "early" else self.reference(name, kind)
        self.variables[name] = value
        if self.exports_all:
            self.exported.add(name)

    def forget(self, name: str) -> None:
        self.set(name, self.reference(name))

    def copy(self) -> "Scope":
        return replace(self, variables=dict(self.variables), exported=set(self.exported))

    def environment(self) -> dict[str, str]:
        return {name: value for name in self.exported if isinstance(value := self.variables.get(name), str)}

    def join(self, outcomes: list["Scope"]) -> None:
        """Take what holds whichever of `outcomes` came about."""
        for name in {name for outcome in outcomes for name in outcome.variables}:
            values = [outcome.variables.get(name) for outcome in outcomes]
            first = values[0]
            self.variables[name] = first if first is not None and len(set(values)) == 1 else self._shared(name, values)
        self.exported = {name for outcome in outcomes for name in outcome.exported}
        if len({outcome.arguments for outcome in outcomes}) > 1:
            self.arguments = None

    def _shared(self, name: str, values: list[Value | None]) -> Value:
        """A command that some branches add options to is still that command."""
        arrays = [value for value in values if isinstance(value, tuple)]
        texts = [value.split(" ") for value in values if isinstance(value, str)]
        if len(arrays) == len(values):
            start = _common_start(arrays)
            kind = _kind_of([array[len(start) :] for array in arrays])
            rest = f"${{{name}[@]:{len(start)}}}"
            return (*start, with_quotes(hole(rest, kind) if kind else self.unknown(rest), False))
        if len(texts) == len(values) and len(words := _common_start(texts)) > 1:
            prefix = " ".join(words)
            if not re.search(r"['\"\\]", prefix):
                return prefix + " " + self.unknown(f'${{{name}#"{spell(prefix)}"}}')
        return self.reference(name, _kind_of([*arrays, *(" ".join(words).split() for words in texts)]))


def _common_start(choices: Sequence[Sequence[str]]) -> tuple[str, ...]:
    columns = zip(*choices, strict=False)
    return tuple(column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns))


def _kind_of(choices: list[Sequence[str]]) -> Kind | None:
    for words in choices:
        if (words and not words[0].startswith("-")) or _SIZE_OPTION.search(" ".join(words)):
            return None
    return "switches"
