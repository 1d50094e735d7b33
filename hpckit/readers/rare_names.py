"""A program that puts its step into a metric's name makes a column for each row, and so a table without bounds."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from hpckit.model.errors import warn
from hpckit.model.limits import MAX_RARE_NAMES

_KEY = re.compile(rb'"([^"]{0,200})" ?:')
_SAMPLE_BYTES, _USUAL_IN_A_SAMPLE = 2048, 20


def may_have_too_many(json_lines: bytes) -> bool:
    """To be asked before Arrow reads them, which would make every column. Most files are let off on a sample."""
    middle = len(json_lines) // 2
    sample = json_lines[middle : middle + _SAMPLE_BYTES] + json_lines[-_SAMPLE_BYTES:]
    if len(set(_KEY.findall(sample))) <= _USUAL_IN_A_SAMPLE:
        return False
    return len({key[1] for key in _KEY.finditer(json_lines)}) > MAX_RARE_NAMES


def names_to_keep(rows: Sequence[Mapping[str, object]]) -> list[str]:
    """In the order in which they appear. A name is rare if fewer than one row in a hundred has it."""
    uses = Counter(name for row in rows for name in row)
    rare = [name for name, count in uses.items() if count * 100 < len(rows)]
    rare.sort(key=lambda name: (any(map(str.isdigit, name)), -uses[name]))
    if dropped := rare[MAX_RARE_NAMES:]:
        warn(
            f"a file has more than the limit of {MAX_RARE_NAMES} rarely reported names, so some were left out, "
            f"such as '{dropped[0][:60]}'. Keep the step out of a metric's name."
        )
    for name in dropped:
        del uses[name]
    return list(uses)
