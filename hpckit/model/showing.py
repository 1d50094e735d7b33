"""Text and HTML for people, in which what came from a log, a name or a parameter stays text."""

import functools
import textwrap
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpckit.model.search_path import folders
from hpckit.model.secrets import hide_secrets
from hpckit.model.text import printable, printable_lines

if TYPE_CHECKING:
    import jinja2

    from hpckit.model.finding import Finding

_INDENT = " " * 9
_WIDTH = 100


def render_html(template: str, *, secrets: Collection[str] = (), **values: Any) -> str:
    """Every text in `values` is escaped, and shows neither `secrets` nor any other that can be recognised."""
    return _environment(tuple(folders("templates"))).get_template(template).render(_secrets=secrets, **values)


@functools.cache
def _environment(template_folders: tuple[Path, ...]) -> "jinja2.Environment":
    import jinja2

    @jinja2.pass_context
    def finish(context: jinja2.runtime.Context, value: object) -> object:
        if isinstance(value, str) and not hasattr(value, "__html__"):
            return hide_secrets(printable_lines(value.expandtabs(4)), context["_secrets"])
        return value

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(template_folders),
        autoescape=True,
        finalize=finish,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def findings_as_text(findings: Sequence["Finding"], verdict: str) -> str:
    """What is wrong comes with its fix, and the first of that with its evidence."""
    lines = []
    for finding in findings:
        lines += _wrapped(f"{finding.status:<9}", f"{finding.id}: {finding.message}")
        if finding.status in ("fail", "warn"):
            quoted = [line for item in finding.evidence[:4] for line in item.text.split("\n")]
            lines += [f"{_INDENT}  {printable(line)[:200]}" for line in quoted[:12] if finding is findings[0]]
            lines += _wrapped(_INDENT, f"fix: {finding.fix}") if finding.fix else []
    return "\n".join([*lines, f"verdict: {verdict}"])


def _wrapped(start: str, text: str) -> list[str]:
    indents: dict[str, Any] = {"initial_indent": start, "subsequent_indent": _INDENT}
    return textwrap.wrap(printable(text), _WIDTH, break_long_words=False, break_on_hyphens=False, **indents)
