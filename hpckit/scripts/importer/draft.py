"""The job file that import builds, and how symbolic values are written into it as shell."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml.scalarstring import LiteralScalarString

from hpckit.model.documents import to_yaml
from hpckit.model.job import Job
from hpckit.model.text import printable
from hpckit.scripts.values import SYMBOL, Symbol, read_symbol

Note = tuple[int | None, str]  # a line of the script, and a text
Line = tuple[str, str]  # a line of bash, and the comment above it
PLAN_VALUE = "\U0010fdff"  # marks a `{{` as our placeholder, and not the script's text
_VARIABLE = re.compile(r"\$\{(?!RANDOM\}|SECONDS\})[A-Za-z_]\w*(?::?-[\w/.:,=@%+ -]*)?\}", re.ASCII)
_NODES, _TASKS = r"\$\{SLURM_(?:NNODES|JOB_NUM_NODES)\}", r"\$\{SLURM_(?:NTASKS|NPROCS)\}"
# hpckit's script and rank wrapper set these.
HPCKIT_VARIABLE = re.compile(
    r"MASTER_(ADDR|PORT)|(LOCAL_|NODE_|GROUP_)?RANK|(LOCAL_)?WORLD_SIZE|SRUN_CPUS_PER_TASK|SLURM_EXPORT_ENV"
)
# Network, device and account settings, which a site profile supplies.
SITE_VARIABLE = re.compile(
    r"""(NCCL|RCCL)_(?!DEBUG|ASYNC_ERROR|BLOCKING_WAIT)\w+ | (FI|UCX|OFI|CXI|PMIX|OMPI_MCA|I_MPI|MPICH|MV2|PSM2|PSP)_\w+
    | \w+_SOCKET_IFNAME | (CUDA|ROCR|HIP)_VISIBLE_DEVICES | (?i:(https?|ftp|all|no)_proxy) | (SBATCH|SALLOC)_\w+
    | SLURM_(ACCOUNT|CPU_BIND|MPI_TYPE) | MODULEPATH""",
    re.VERBOSE,
)


def variables_read(text: str) -> set[str]:
    """Return the names of the variables that shell text reads or exports, and perhaps some more."""
    names = set(re.findall(r"\$\{?[#!]?(\w+)", text))
    for arithmetic in re.findall(r"\(\(.*", text):
        names.update(re.findall(r"\w+", arithmetic))
    for exported in re.findall(r"\bexport (.*)", text):
        names.update(re.findall(r"\b\w+\b(?!=)", exported))
    return names


@dataclass
class JobDraft:
    """A job file's keys, and the comments that account for the rest of the script."""

    line: int  # that of the launch which becomes `command`
    writer: "ShellWriter"
    keys: dict[str, Any] = field(default_factory=dict)
    setup: list[Line] = field(default_factory=list)
    teardown: list[Line] = field(default_factory=list)
    flagged: list[Note] = field(default_factory=list)  # what the user must review
    site_specific: list[Note] = field(default_factory=list)  # lines that are left out, as they belong to the old site
    replaced: list[Note] = field(default_factory=list)  # lines that hpckit makes unnecessary

    def put(self, section: str, name: str, value: Any) -> None:
        self.keys.setdefault(section, {})[name] = value

    def flag(self, line: int | None, warning: str, text: str = "") -> None:
        """Add a CHECK comment, with the script's `text` below it."""
        self.flagged.append((line, f"{warning}:\n{text}" if text else warning))

    def flag_launch(self, warning: str, text: str = "") -> None:
        self.flag(self.line, warning, text)

    def escape_braces(self) -> None:
        """Keep the script's own `{{` from being read as a placeholder: it becomes a parameter."""

        def escape(text: str) -> str:
            text, count = re.subn(rf"(?<!{PLAN_VALUE})\{{\{{(?!\{{)(?=.*\}}\}})", "{{ braces }}", text)
            if count:
                self.put("params", "braces", "{{")
            if count and re.search(r"(?<!<)<<(?!<)", text):
                self.flag(None, "hpckit refuses `{{ braces }}` in a here-document. Pass that `{{` in `env`")
            return text.replace(PLAN_VALUE, "")

        self.setup = [(escape(text), remark) for text, remark in self.setup]
        self.teardown = [(escape(text), remark) for text, remark in self.teardown]
        for key in ("command", "env", "container", "mpiexec"):
            self.keys[key] = _map_strings(escape, self.keys.get(key))

    def to_data(self) -> dict[str, Any]:
        """Return the keys as reading the file would give them. That takes many times longer."""
        keys = self.keys | {"setup": [text for text, _ in self.setup], "teardown": [text for text, _ in self.teardown]}
        return {key: _map_scalars(str, value) for key, value in keys.items() if value is not None}

    def to_text(self, source: str) -> str:
        lines = _comment(f"Imported from {source}.")
        for line, text in _in_order(self.flagged):
            lines += _comment(f"CHECK line {line}: {text}" if line else f"CHECK: {text}")
        for key in Job.model_fields:
            if shell := {"setup": self.setup, "teardown": self.teardown}.get(key):
                lines += _commented_list(key, shell)
            elif self.keys.get(key) is not None:
                lines += _yaml({key: self.keys[key]})
        sections = {
            "These belong to the old site. A profile supplies its own; add what you still need.": self.site_specific,
            "hpckit does these itself, or their values are written out above.": self.replaced,
        }
        for title, notes in sections.items():
            lines += ["", *_comment(title)] if notes else []
            for line, text in _in_order(notes):
                lines += _comment(f"  line {line}: {text}")
        return "\n".join(lines) + "\n"


def _in_order(notes: list[Note]) -> list[Note]:
    return sorted(dict.fromkeys(notes), key=lambda note: note[0] or 0)


def _commented_list(key: str, items: list[Line]) -> list[str]:
    lines, remarks = [f"{key}:"], (remark for _, remark in items)
    for line in _yaml({key: [text for text, _ in items]})[1:]:
        if line.startswith("- ") and (remark := next(remarks)):
            lines += _comment(remark, indent="  ")
        lines.append(f"  {line}")
    return lines


def _yaml(data: dict[str, Any]) -> list[str]:
    return to_yaml(_map_strings(_as_block, data)).removesuffix("\n").split("\n")


def _as_block(text: str) -> str:
    """Use YAML's block style for a string of several lines, if that can hold it."""
    fits = "\n" in text and text == text.strip() and re.sub("[\n\t]", "", text).isprintable()
    return LiteralScalarString(text) if fits else text


def _map_scalars(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_scalars(function, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_map_scalars(function, each) for each in value]
    return function(value)


def _map_strings(function: Callable[[str], str], value: Any) -> Any:
    return _map_scalars(lambda each: function(each) if isinstance(each, str) else each, value)


def _comment(text: str, indent: str = "") -> list[str]:
    """Format a YAML comment. YAML also ends a line at some unprintable characters, so those are replaced."""
    lines = map(printable, text.split("\n"))
    return [f"{indent}# {'    ' if index else ''}{line}".rstrip() for index, line in enumerate(lines)]


@dataclass
class ShellWriter:
    """Writes symbolic values as shell for a job file."""

    plan_values: dict[str, bool] = field(default_factory=dict)  # whether `nodes` and `world_size` equal Slurm's values
    once: dict[str, str] = field(default_factory=dict)  # what `setup` evaluates once for all ranks, and its variable

    def shell(self, text: str) -> str:
        """Write the script of a `bash -c`, into which the batch shell had expanded values."""
        parts = SYMBOL.split(text)
        for index in range(1, len(parts), 2):
            shell = self._symbol(read_symbol(parts[index]))
            in_single_quotes = re.sub(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""", "", "".join(parts[:index])).lstrip()
            parts[index] = f"'\"{shell}\"'" if re.match(r"""[^"']*'""", in_single_quotes) else shell
        return "".join(parts)

    def variable(self, value: str) -> str | None:
        """Write a value for `env`, where only plain variables expand. Return None if it needs a shell."""
        parts = SYMBOL.split(value)
        if any("$" in part or "{{" in part for part in parts[::2]) or value.startswith("~"):
            return None
        for index in range(1, len(parts), 2):
            found = read_symbol(parts[index])
            parts[index] = self._size(found) if found.kind in ("size", "batch_rank") else found.shell
            if "$" in parts[index] and not _VARIABLE.fullmatch(parts[index]):
                return None
        return "".join(parts)

    def word(self, word: str) -> str:
        """Write a word of `command`."""
        pieces = []
        for index, part in enumerate(SYMBOL.split(word)):
            if index % 2:
                found = read_symbol(part)
                shell = self._symbol(found)
                plain = found.bare or found.kind in ("glob", "size", "batch_rank")
                pieces.append(shell if plain else f'"{shell}"')
            elif part:
                pieces.append(shlex.quote(part))
        return "".join(pieces) or "''"

    def _symbol(self, found: Symbol) -> str:
        if found.kind in ("size", "batch_rank"):
            return self._size(found)
        if found.kind in ("per_task", "glob") or _VARIABLE.fullmatch(found.shell):
            return found.shell
        # `$(date)` has one value in the batch shell, and would have another in each rank.
        name = self.once.setdefault(found.shell, f"IMPORTED_{len(self.once) + 1}")
        return f"${{{name}_WORDS[@]}}" if _is_array(found.shell) else f"${{{name}}}"

    def exports(self) -> list[str]:
        """Return the last lines of `setup`. An array cannot be exported, so its declaration is."""
        return [
            f'export {name}="$({name}_WORDS=("{text}"); declare -p {name}_WORDS)"'
            if _is_array(text)
            else f'export {name}="{text}"'
            for text, name in self.once.items()
        ]

    def array_declarations(self) -> str:
        """Return the start of `command`, which declares the exported arrays again."""
        return "".join(f'eval "${name}"; ' for text, name in self.once.items() if _is_array(text))

    def _size(self, found: Symbol) -> str:
        """Write a size as a placeholder where possible, so that it stays right when the job is resized."""
        text = found.shell
        for pattern, name in ((_NODES, "nodes"), (_TASKS, "world_size")):
            if self.plan_values.get(name):
                text = re.sub(pattern, f"{PLAN_VALUE}{{{{ {name} }}}}", text)
        return found.value if "SLURM_" in text else text


def _is_array(shell: str) -> bool:
    return bool(re.match(r"\$\{(\w+\[@\]|@)", shell))
