"""Writes values with holes as shell again, for a job file."""

import re
import shlex
from dataclasses import dataclass, field

from hpckit.scripts.shell.values import HOLE, Hole, read_hole

PLAN_VALUE = "\U0010fdff"  # stands before a `{{` that is ours, and not the script's
_VARIABLE = re.compile(r"\$\{(?!RANDOM\}|SECONDS\})[A-Za-z_]\w*(?::?-[\w/.:,=@%+ -]*)?\}", re.ASCII)
_NODES, _TASKS = r"\$\{SLURM_(?:NNODES|JOB_NUM_NODES)\}", r"\$\{SLURM_(?:NTASKS|NPROCS)\}"


@dataclass
class Speller:
    plan_values: dict[str, bool] = field(default_factory=dict)  # whether each means the same as Slurm's variable
    once: dict[str, str] = field(default_factory=dict)  # what the batch shell works out, and the variable it goes in

    def words(self, words: list[str]) -> str:
        """For `command`."""
        return " ".join(map(self._word, words))

    def shell(self, text: str) -> str:
        """For the script of a `bash -c`, into which the batch shell had put values."""
        parts = HOLE.split(text)
        for index in range(1, len(parts), 2):
            spelling = self._spelling(read_hole(parts[index]))
            in_single_quotes = re.sub(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""", "", "".join(parts[:index])).lstrip()
            parts[index] = f"'\"{spelling}\"'" if re.match(r"""[^"']*'""", in_single_quotes) else spelling
        return "".join(parts)

    def variable(self, value: str) -> str | None:
        """For `env`, where only plain variables expand. None if the value needs a shell."""
        parts = HOLE.split(value)
        if any("$" in part or "{{" in part for part in parts[::2]) or value.startswith("~"):
            return None
        for index in range(1, len(parts), 2):
            found = read_hole(parts[index])
            parts[index] = self._size(found) if found.kind in ("size", "early") else found.spelling
            if "$" in parts[index] and not _VARIABLE.fullmatch(parts[index]):
                return None
        return "".join(parts)

    def _word(self, word: str) -> str:
        pieces = []
        for index, part in enumerate(HOLE.split(word)):
            if index % 2:
                found = read_hole(part)
                spelling = self._spelling(found)
                plain = found.bare or found.kind in ("pattern", "size", "early")
                pieces.append(spelling if plain else f'"{spelling}"')
            elif part:
                pieces.append(shlex.quote(part))
        return "".join(pieces) or "''"

    def _spelling(self, found: Hole) -> str:
        if found.kind in ("size", "early"):
            return self._size(found)
        if found.kind in ("late", "pattern") or _VARIABLE.fullmatch(found.spelling):
            return found.spelling
        # `$(date)` has one value in the batch shell, and would have another in each rank.
        name = self.once.setdefault(found.spelling, f"IMPORTED_{len(self.once) + 1}")
        return f"${{{name}_WORDS[@]}}" if _is_array(found.spelling) else f"${{{name}}}"

    def exports(self) -> list[str]:
        """The last lines of `setup`. An array cannot be exported, so it travels as its declaration."""
        return [
            f'export {name}="$({name}_WORDS=("{text}"); declare -p {name}_WORDS)"'
            if _is_array(text)
            else f'export {name}="{text}"'
            for text, name in self.once.items()
        ]

    def array_declarations(self) -> str:
        """The start of `command`."""
        return "".join(f'eval "${name}"; ' for text, name in self.once.items() if _is_array(text))

    def _size(self, found: Hole) -> str:
        """Sizes follow the plan where they can, so that they stay right when the job is resized."""
        text = found.spelling
        for pattern, name in ((_NODES, "nodes"), (_TASKS, "world_size")):
            if self.plan_values.get(name):
                text = re.sub(pattern, f"{PLAN_VALUE}{{{{ {name} }}}}", text)
        return found.value if "SLURM_" in text else text


def _is_array(spelling: str) -> bool:
    return bool(re.match(r"\$\{(\w+\[@\]|@)", spelling))


def for_job_file(text: str) -> tuple[str, bool]:
    """The script's own `{{` goes through a parameter. Also returns whether there was one."""
    escaped, count = re.subn(rf"(?<!{PLAN_VALUE})\{{\{{(?!\{{)(?=.*\}}\}})", "{{ braces }}", text)
    return escaped.replace(PLAN_VALUE, ""), bool(count)
