"""One HTML page about a run, several, or anyone's logs."""

from collections.abc import Sequence

from hpckit.api.choosing import chosen, subjects_of
from hpckit.api.loading import Reference
from hpckit.report.html.page import render_page


def report(references: Sequence[Reference]) -> str:
    """Without references, of the latest run."""
    return render_page(subjects_of(chosen(references or None)))
