"""Reads runs one by one, so that an error in one spares the others, and each warning names its run and comes once."""

import contextlib
import inspect
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from hpckit.model.activity import tracked
from hpckit.model.errors import HpckitError, HpckitWarning
from hpckit.model.finding import CHECK_ERROR, Finding
from hpckit.model.one_pass import one_pass
from hpckit.model.secrets import hide_secrets
from hpckit.model.text import printable

_MAX_RUNS_NAMED = 10
_MAX_REASON_LENGTH = 600
_log = logging.getLogger(__name__)


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Run = TypeVar("Run", bound=_Named)
Result = TypeVar("Result")


def for_each_run(runs: Sequence[Run], work: Callable[[Run], Result], consequence: str) -> list[Result | Exception]:
    """Call `work` for each run. If it raises, the error takes the result's place, with a warning of `consequence`.

    The error is raised if there is only one run, or if all of them are refused.
    """
    results: list[Result | Exception] = []
    with gathered_warnings(), one_pass():
        for run in tracked(runs, "reading runs"):
            try:
                with gathered_warnings(run.name):
                    results.append(work(run))
            except Exception as error:
                if len(runs) == 1:
                    raise
                _log.debug("reading %s raised", run.name, exc_info=True)
                results.append(error.with_traceback(None))  # whose frames hold the run's tables
        errors = [(run, result) for run, result in zip(runs, results, strict=True) if isinstance(result, Exception)]
        if errors and len(errors) == len(runs) and all(isinstance(error, HpckitError) for _, error in errors):
            raise errors[0][1]
        for run, failure in errors:
            _warn(f"{consequence}: {describe_error(failure)}", [run.name])
    return results


@contextlib.contextmanager
def isolated(name: str, consequence: str) -> Iterator[None]:
    """Turn an error in the block into a warning that names the run and the `consequence`."""
    with gathered_warnings(name):
        try:
            yield
        except Exception as error:
            _log.debug("reading %s raised", name, exc_info=True)
            _warn(f"{consequence}: {describe_error(error)}", [])


@contextlib.contextmanager
def gathered_warnings(name: str | None = None) -> Iterator[None]:
    """Hold back the block's warnings, and then give each once, with the names of all runs that it is about."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", HpckitWarning)
            yield
    finally:
        runs_of: dict[str, dict[str, None]] = {}
        for each in caught:
            if isinstance(warning := each.message, HpckitWarning):
                text, runs = warning._about or (str(warning), [])
                runs_of.setdefault(text, {}).update(dict.fromkeys(runs or ([name] if name else [])))
            else:
                warnings.warn_explicit(warning, each.category, each.filename, each.lineno)
        for text, names in runs_of.items():
            _warn(text, list(names))


def describe_error(error: Exception) -> str:
    reason = str(error) if isinstance(error, HpckitError | OSError) else f"{type(error).__name__}: {error}"
    return hide_secrets(printable(reason))[:_MAX_REASON_LENGTH]


def unreadable_finding(error: Exception) -> Finding:
    """Return the finding of a run that could not be checked. It rules out `pass` for any group that the run is in."""
    fix = "run `hpckit check` on it alone"
    return Finding("records", "unknown", f"it cannot be read: {describe_error(error)}", fix=fix, reason=CHECK_ERROR)


def _warn(text: str, names: list[str]) -> None:
    more = f" and {len(names) - _MAX_RUNS_NAMED:,} more" if len(names) > _MAX_RUNS_NAMED else ""
    starts_with_name = len(names) == 1 and re.match(rf"(\S*/)?{re.escape(names[0])}[/: ]", text)  # as a file's path
    prefix = f"{', '.join(names[:_MAX_RUNS_NAMED])}{more}: " if names and not starts_with_name else ""
    warning = HpckitWarning(prefix + text)
    warning._about = text, names
    warnings.warn(warning, stacklevel=_caller_level())


def _caller_level() -> int:
    """Return the stack level of the user's own line, which is what a notebook shows with a warning."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("hpckit", "contextlib", "functools"):
        level, frame = level + 1, frame.f_back
    return level
