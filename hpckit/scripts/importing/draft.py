"""A job file in the making, with the comments that account for the rest of the script."""

import re
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml.scalarstring import LiteralScalarString

from hpckit.model.documents import to_yaml
from hpckit.model.job import Job

Note = tuple[int | None, str]  # a line of the script, and a text


@dataclass
class Draft:
    keys: dict[str, Any] = field(default_factory=dict)
    setup: list[tuple[str, str]] = field(default_factory=list)  # a line of bash, and the comment above it
    checks: list[Note] = field(default_factory=list)
    of_old_machine: list[Note] = field(default_factory=list)
    replaced: list[Note] = field(default_factory=list)

    def put(self, section: str, name: str, value: Any) -> None:
        self.keys.setdefault(section, {})[name] = value

    def check(self, line: int | None, doubt: str, text: str = "") -> None:
        self.checks.append((line, f"{doubt}:\n{text}" if text else doubt))

    def to_text(self, source: str) -> str:
        lines = _comment(f"Imported from {source}.")
        for line, text in _in_order(self.checks):
            lines += _comment(f"CHECK line {line}: {text}" if line else f"CHECK: {text}")
        for key in Job.model_fields:
            if key == "setup" and self.setup:
                lines.append("setup:")
                for text, remark in self.setup:
                    lines += _comment(remark, indent="  ") if remark else []
                    lines += [f"  {line}" for line in _yaml({key: [text]})[1:]]
            elif self.keys.get(key) is not None:
                lines += _yaml({key: self.keys[key]})
        for title, notes in (
            (
                "These belong to the old machine. A profile supplies its own; add what you still need.",
                self.of_old_machine,
            ),
            ("hpckit does these itself, or their values are written out above.", self.replaced),
        ):
            lines += ["", *_comment(title)] if notes else []
            for line, text in _in_order(notes):
                lines += _comment(f"  line {line}: {text}")
        return "\n".join(lines) + "\n"


def _in_order(notes: list[Note]) -> list[Note]:
    return sorted(dict.fromkeys(notes), key=lambda note: note[0] or 0)


def _comment(text: str, indent: str = "") -> list[str]:
    """YAML ends a line, and so a comment, at more characters than the newline."""
    lines = ("".join(each if each.isprintable() else " " for each in line) for line in text.split("\n"))
    return [f"{indent}# {'    ' * bool(index)}{line}".rstrip() for index, line in enumerate(lines)]


def _yaml(data: dict[str, Any]) -> list[str]:
    return to_yaml(_readable(data)).removesuffix("\n").split("\n")


def _readable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _readable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_readable(each) for each in value]
    if (
        isinstance(value, str)
        and "\n" in value
        and re.sub("[\n\t]", "", value).isprintable()
        and value == value.strip()
    ):
        return LiteralScalarString(value)
    return value
