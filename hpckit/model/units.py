"""Parses and formats times, memory sizes and other numbers."""

import math
import os
import re

from hpckit.model.errors import HpckitError
from hpckit.model.limits import MAX_NUMBER

_MAX_LENGTH = 100
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(rf"({_NUMBER})\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)\s*")
_MEGABYTES_IN = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}


def parse_time_s(text: str) -> int:
    """Parse `90m`, `1.5h`, `1h30m` or a Slurm time into seconds. A bare number is minutes; 0 is no limit."""
    word = _normalize(text)
    if word in ("infinite", "unlimited"):
        return 0
    if re.fullmatch(_NUMBER, word):
        return _round_up(float(word) * 60)
    if word and not _PART.sub("", word):
        return _round_up(sum(float(number) * _SECONDS_IN[unit[0]] for number, unit in _PART.findall(word)))
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", word):
        fields = [int(field) for field in match[2].split(":")]
        units = (60, 1) if match[1] is None and len(fields) == 2 else (3600, 60, 1)
        return _round_up(int(match[1] or 0) * 86400 + sum(n * unit for n, unit in zip(fields, units, strict=False)))
    raise ValueError(f"'{text}' is not a time. Write it like 30m, 1.5h, 1:30:00 or 2-00:00:00.")


def format_time(seconds: int) -> str:
    """Format seconds as Slurm's `[D-]HH:MM:SS`."""
    days, rest = divmod(seconds, 86400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def parse_memory_mb(text: str) -> int:
    """Parse `64G`, `64 GB` or `64GiB` into megabytes. As in Slurm, units are binary and the default is megabytes."""
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])i?b?)?", _normalize(text))
    if not match:
        raise ValueError(f"'{text}' is not an amount of memory. Write it like 64G or 500M.")
    return _round_up(float(match[1]) * _MEGABYTES_IN[match[2] or "m"])


def format_memory(megabytes: int) -> str:
    if megabytes == 0:
        return "0"
    return f"{megabytes // 1024}G" if megabytes % 1024 == 0 else f"{megabytes}M"


def format_bytes(size: int) -> str:
    """Format a size as `512 bytes` or `1.2 MB`."""
    for unit, shift in (("TB", 40), ("GB", 30), ("MB", 20), ("KB", 10)):
        if size >> shift:
            return f"{size / (1 << shift):,.1f} {unit}"
    return f"{size:,} byte{'' if size == 1 else 's'}"


def _normalize(text: str) -> str:
    if len(word := text.strip().lower()) > _MAX_LENGTH:
        raise ValueError(f"'{word[:20]}...' is too long to be a time or an amount of memory.")
    return word


def _round_up(amount: float) -> int:
    if amount > MAX_NUMBER:
        raise ValueError("this number is too large.")
    return math.ceil(round(amount, 6))  # 1.1 * 3600 is slightly above 3960


def format_number(value: float, digits: int = 3) -> str:
    """Format a number to `digits` significant digits, but a large one in full: `0.405`, `12,345`, `2e+12`."""
    if math.isnan(value):
        return "NaN"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e10 else f"{value:,.{digits}g}"


def format_throughput(per_s: float, unit: str) -> str:
    return f"{format_number(per_s)} {unit}/s"


def wait_s(variable: str, default_s: float) -> float:
    """Return the length of a fixed wait. The environment variable changes it, so that tests need not sit through it."""
    try:
        return float(os.environ.get(variable) or default_s)
    except ValueError:
        raise HpckitError(f"{variable} is '{os.environ[variable]}'. Set it to a number of seconds.") from None
