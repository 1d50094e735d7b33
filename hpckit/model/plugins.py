"""Loads the checks and readers that other packages register through entry points."""

import functools
import logging
from importlib.metadata import entry_points

from hpckit.model.errors import warn

_log = logging.getLogger(__name__)


@functools.cache
def load_plugins(group: str) -> list[tuple[str, object]]:
    """Return the name and the object of each entry point in `group`. One that fails to load gives a warning."""
    plugins = []
    for entry_point in sorted(entry_points(group=group), key=lambda each: each.name):
        try:
            plugins.append((entry_point.name, entry_point.load()))
            _log.debug("loaded %s from %s", entry_point.name, entry_point.value)
        except Exception as error:
            _log.debug("cannot load %s", entry_point.value, exc_info=True)
            warn(f"skipping the plug-in {entry_point.name} ({entry_point.value}): {error!r}. Fix or uninstall it.")
    return plugins
