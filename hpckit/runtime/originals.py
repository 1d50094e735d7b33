"""Copies of standard modules as they were at start-up, out of the reach of mock, freezegun and gevent."""

import _thread
import os
import time
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["_thread", "os", "time"]


def _copy(module: ModuleType) -> ModuleType:
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module))
    return copy


if not TYPE_CHECKING:
    _thread, os, time = map(_copy, (_thread, os, time))
    os.path = _copy(os.path)
