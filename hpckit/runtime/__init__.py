"""All that runs in and around a rank: shell, Python 3.8, the standard library and relative imports only.

This package is copied into each run directory. A job's Python loads that copy as `_hpckit_runtime`, and
finds it as `hpckit` too where hpckit is not installed.
"""

from .job_api import init, log
from .stopping import should_stop

__all__ = ["init", "log", "should_stop"]

# A pickled function refers to these by name, and inside a job they have no other.
init.__module__ = log.__module__ = should_stop.__module__ = "hpckit"
