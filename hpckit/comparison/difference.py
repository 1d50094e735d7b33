"""One way in which two runs differed, and the wording that all such findings share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hpckit.model.secrets import hide_value

_MAX_LISTED = 5


@dataclass(frozen=True)
class Difference:
    id: str
    message: str
    fix: str = ""
    of_recipe: bool = False  # it makes another experiment, even if the curves stay close


def changes(a: Mapping[str, Any], b: Mapping[str, Any], only_shared: bool = False) -> str:
    names = sorted(name for name in (a.keys() & b.keys() if only_shared else {*a, *b}) if a.get(name) != b.get(name))
    return listed([f"{name} is {_shown(a, name)} in A, {_shown(b, name)} in B" for name in names], "; ")


def _shown(values: Mapping[str, Any], name: str) -> str:
    return hide_value(name, str(values[name])) if name in values else "unset"


def listed(items: list[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - _MAX_LISTED:,} more"] if len(items) > _MAX_LISTED else []
    return separator.join([*items[:_MAX_LISTED], *more])
