"""Reads the probe's events of many processes, and keeps them small.

Replicas write much the same lines, but for the time. Such a line is parsed once, and its events share their values.
"""

import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from hpckit.records.events import EVENT_TYPES, Event
from hpckit.store.files import parse_record, read_bytes, stat_regular_file

_START = re.compile(rb'\{"event": ?("\w+"), ?"time": ?([1-9]\d{0,10}(?:\.\d+)?)(?=[,}])')
_MAX_LINES_KNOWN = 4096

_Setter = Callable[[Event, Any], None]


class EventFiles:
    """A reader of events files. It reads a file again only if that has grown."""

    def __init__(self) -> None:
        self._files: dict[Path, tuple[int, list[Event], bool]] = {}
        self._lines: dict[bytes, tuple[type[Event], list[tuple[_Setter, Any]]]] = {}  # by all but their time

    def read(self, path: Path) -> tuple[list[Event], bool]:
        """Return a file's valid events, and whether it is intact."""
        if path in self._files and (state := stat_regular_file(path)) and state.st_size == self._files[path][0]:
            return self._files[path][1:]
        data = read_bytes(path)
        lines = [line for line in data.splitlines() if line]
        events, is_intact = [], bool(lines)
        for line in lines:
            try:
                if event := self._event(line):
                    events.append(event)
            except ValueError:
                is_intact = False
        self._files[path] = len(data), events, is_intact
        return events, is_intact

    def _event(self, line: bytes) -> Event | None:
        start = _START.match(line)
        if start is None:
            return _parse(line)
        key, time = start[1] + line[start.end() :], float(start[2])
        if known := self._lines.get(key):
            copy = object.__new__(known[0])  # several times as fast as dataclasses.replace
            for set_field, value in known[1]:
                set_field(copy, value)
            object.__setattr__(copy, "time", time)
            return copy
        event = _parse(line)
        if event and event.time == time and type(event) is EVENT_TYPES.get(name := start[1].decode()[1:-1]):
            if len(self._lines) >= _MAX_LINES_KNOWN:
                self._lines.clear()
            self._lines[key] = type(event), [(setter, getattr(event, field)) for field, setter in _setters(name)]
        return event


def _parse(line: bytes) -> Event | None:
    """Return a line's event, or None if that is of an unknown kind. Raises ValueError if the line is damaged."""
    record = parse_record(line) or {}
    name = record.get("event")
    if not isinstance(name, str):
        raise ValueError("no event")
    return _validator(name).validate_python(record) if name in EVENT_TYPES else None


@functools.cache
def _validator(name: str) -> TypeAdapter[Event]:
    return TypeAdapter(EVENT_TYPES[name])


@functools.cache
def _setters(name: str) -> list[tuple[str, _Setter]]:
    kind = EVENT_TYPES[name]
    return [(each.name, getattr(kind, each.name).__set__) for each in dataclasses.fields(kind) if each.name != "time"]
