"""Records how many of a checkpoint's keys `load_state_dict` matched."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from ...recorder import recorder
from .user_code import user_line

_MAX_EVENTS = 8  # of loads that matched, and again of those that did not
_MAX_LOADS_EXAMINED = 1024  # a target network may be loaded in every step
_MAX_PREFIX_PARTS = 3
_NEXT_TO_NOTHING = 0.1


class _Miss:
    """A load that matched next to nothing, which a later one may make up for."""

    def __init__(self, event: dict[str, Any], module: Any, wanted: set[Any]) -> None:
        self.event, self.module, self.wanted = event, weakref.ref(module), wanted
        self.to_go = min(len(wanted), event["matched"] + event["unexpected"] or len(wanted)) / 2


class LoadWatch:
    def __init__(self) -> None:
        self._loads = 0
        self._events: Counter[bool] = Counter()
        self._misses: list[_Miss] = []  # of the current step
        self._last_match: tuple[int, str | None, int] | None = None  # the module's id, the line and the step

    def loaded(self, result: Any, module: Any, /, *args: Any, **kwargs: Any) -> None:
        self._loads += 1
        self._misses = [miss for miss in self._misses if miss.event["step"] == recorder.step]
        if not hasattr(result, "missing_keys") or (self._loads > _MAX_LOADS_EXAMINED and not self._misses):
            return
        missing, unexpected = result.missing_keys, set(result.unexpected_keys)
        if not (missing or self._misses) and self._events[False] >= _MAX_EVENTS:
            return
        given = list(args[0] if args else kwargs["state_dict"])
        matched = [key for key in given if key not in unexpected]
        extra, lacking, renamed = _renamed(unexpected, missing)
        line, counts = user_line(), {"matched": len(matched), "missing": len(missing), "unexpected": len(unexpected)}
        event = {"number": self._loads, "step": recorder.step, "line": line, "module": type(module).__name__, **counts}
        place = (id(module), line, recorder.step)
        if len(renamed) > len(matched):
            self._note_miss({**event, "extra_prefix": extra, "lacking_prefix": lacking}, module, renamed)
        elif not _matched_little(len(matched), len(missing), len(unexpected)):
            self._last_match = place
            self._make_up(module, line, matched)
            self._write(event, missed=False)
        elif place != self._last_match:  # else it is one file of several, and the others had this module's keys
            self._note_miss(event, module, missing)

    def _note_miss(self, event: dict[str, Any], module: Any, wanted: Iterable[str]) -> None:
        if self._write(event, missed=True):
            self._misses.append(_Miss(event, module, _slots(module, wanted)))

    def _make_up(self, module: Any, line: str | None, matched: list[str]) -> None:
        """Withdraw each miss whose tensors have been loaded after all, as by a second try."""
        slots = _slots(module, matched) if self._misses else set()
        for miss in list(self._misses):
            miss.to_go -= len(miss.wanted & slots)
            miss.wanted -= slots
            is_next_file = miss.module() is module and miss.event["line"] == line and "extra_prefix" not in miss.event
            if miss.to_go <= 0 or is_next_file:
                self._misses.remove(miss)
                recorder.event("checkpoint_load", **miss.event, missed=False)

    def _write(self, event: dict[str, Any], missed: bool) -> bool:
        self._events[missed] += 1
        has_room = self._events[missed] <= _MAX_EVENTS
        if has_room:
            recorder.event("checkpoint_load", **event, missed=missed)
        return has_room


def _matched_little(matched: int, missing: int, unexpected: int) -> bool:
    """Whether little of the model was loaded from little of the checkpoint, unlike with adapters or a stage."""
    is_little_of_the_model = matched < _NEXT_TO_NOTHING * (matched + missing)
    return is_little_of_the_model and matched <= _NEXT_TO_NOTHING * (matched + unexpected)


def _renamed(unexpected: Collection[str], missing: Collection[str]) -> tuple[str, str, list[str]]:
    """Find the prefix that the checkpoint's keys have too many or lack, and the model's keys that it explains."""
    found: dict[tuple[str, str], list[str]] = {}
    wanted = set(missing)
    for key in sorted(unexpected) if missing else ():
        for prefix, rest in _splits(key):
            if rest in wanted:
                found.setdefault((prefix, ""), []).append(rest)
    for key in missing if unexpected else ():
        for prefix, rest in _splits(key):
            if rest in unexpected:
                found.setdefault(("", prefix), []).append(key)
    prefixes = max(found, key=lambda each: len(found[each]), default=("", ""))
    return (*prefixes, found.get(prefixes, []))


def _splits(key: str) -> Iterator[tuple[str, str]]:
    parts = key.split(".", _MAX_PREFIX_PARTS)
    for count in range(1, len(parts)):
        yield ".".join(parts[:count]) + ".", ".".join(parts[count:])


def _slots(module: Any, keys: Iterable[str]) -> set[tuple[int, str]]:
    """Name tensors by the module that holds them, which is the same through any wrapper."""
    owners = dict(module.named_modules(remove_duplicate=False))
    split = ((key, *key.rpartition(".")[::2]) for key in keys)
    return {(id(owners[path]), name) if path in owners else (id(module), key) for key, path, name in split}
