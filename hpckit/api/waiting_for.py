"""Until api/resumption.py calls the monitor."""

from hpckit.schedulers.monitor import unfinished_dependencies

awaited = unfinished_dependencies
