"""hpckit's exception and warning, and the "did you mean" of their messages."""

import difflib
import warnings
from collections.abc import Iterable


class HpckitError(Exception):
    """Invalid input, or an action that hpckit refuses. The message names the cause and the fix."""


class HpckitWarning(UserWarning):
    """A problem that does not stop the command."""

    _about: tuple[str, list[str]] | None = None  # its text without the names of its runs, and those names


def warn(message: str) -> None:
    warnings.warn(message, HpckitWarning, stacklevel=2)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `choices`, or lists them all if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from: {', '.join(sorted(by_lower_case.values())) or '(none)'}."
