"""Tables for people. One `Table` serves the terminal, notebooks and the HTML report."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hpckit.model.text import printable

if TYPE_CHECKING:
    import pandas as pd
    from rich.text import Text

_UNLIMITED_WIDTH = 1_000_000
_STATE_STYLES = {"failed": "red", "timeout": "red", "cancelled": "yellow", "completed": "green", "running": "bold"}
_SCALING_FORMATS = {
    "nodes": ",",
    "world_size": ",",
    "global_batch": ",",
    "global_samples_per_s": ",.1f",
    "global_tokens_per_s": ",.0f",
    "speedup": ".2f",
    "efficiency": ".0%",
}


@dataclass(frozen=True)
class Table:
    columns: Mapping[str, Sequence[str]]
    note: str = ""
    right_aligned: Collection[str] = ()
    show_header: bool = True

    @classmethod
    def without_empty_columns(cls, columns: Mapping[str, Sequence[str]], note: str = "") -> "Table":
        return cls({name: cells for name, cells in columns.items() if any(cells)}, note)

    @property
    def rows(self) -> list[dict[str, str]]:
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*self.columns.values(), strict=True)]

    def lines(self, sanitize: Callable[[str], str] = printable) -> list["Text"]:
        """Lay the table out in lines of equal width, one for each row. No cell is wrapped, cut or read as markup."""
        from rich.console import Console
        from rich.table import Table as RichTable
        from rich.text import Text

        if not self.columns:
            return []
        table = RichTable(box=None, pad_edge=False, show_header=self.show_header, header_style="dim")
        for name in self.columns:
            table.add_column(Text(sanitize(name)), justify="right" if name in self.right_aligned else "left")
        for row in self.rows:
            styles = {name: _STATE_STYLES.get(cell, "") for name, cell in row.items() if name.lower() == "state"}
            table.add_row(*(Text(sanitize(cell), styles.get(name, "")) for name, cell in row.items()))
        rendered = Console(width=_UNLIMITED_WIDTH, force_jupyter=False).render_lines(table, pad=False)
        return [Text.assemble(*((part.text, part.style or "") for part in line)) for line in rendered]

    def __str__(self) -> str:
        lines = [line.plain.rstrip() for line in self.lines()]
        return "\n".join([*lines, self.note] if self.note else lines)


def scaling_table(study: "pd.DataFrame") -> Table:
    """Format the table of `comparison.scaling.study`."""
    columns = {}
    for name in study.columns:
        values = zip(study[name], study[name].isna(), strict=True)
        columns[name] = ["-" if missing else format(value, _SCALING_FORMATS.get(name, "")) for value, missing in values]
    return Table(columns, right_aligned=_SCALING_FORMATS)


def sites_table(profiles: Sequence[Mapping[str, Any]]) -> Table:
    """List site profiles with the first sentence of each description."""
    descriptions = []
    for profile in profiles:
        description = profile["description"].partition(". ")[0].rstrip(".")
        if profile["this_machine"]:
            description += " (this machine)"
        if profile["untried"]:
            description += " (untried)"
        descriptions.append(description)
    return Table({"name": [profile["name"] for profile in profiles], "description": descriptions}, show_header=False)
