"""What `collect` and `report` need to know of their runs and logs, to pass something on safely."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hpckit.api.choosing import chosen
from hpckit.api.loading import Reference, collect
from hpckit.api.logged_run import LoggedRun
from hpckit.store.run_secrets import environment_secrets, run_secrets

if TYPE_CHECKING:
    import pandas as pd


class Sources:
    """The runs and log files that a command was given; without any, the latest run."""

    def __init__(self, references: Sequence[Reference]) -> None:
        self._references = references
        self._runs = chosen(references or None)

    def log_files(self) -> list[Path]:
        """Those of anyone's logs. A run's files need no list, since their names are reserved."""
        return [file for run in self._runs if isinstance(run, LoggedRun) for file in run._files()]

    def table(self, name: str | None) -> "pd.DataFrame":
        """The table `name` of them all, with secrets hidden."""
        from hpckit.report.table_secrets import without_secrets

        directories = [run._directory for run in self._runs if not isinstance(run, LoggedRun)]
        known = environment_secrets().union(*map(run_secrets, directories))
        return without_secrets(collect(name, self._references or [None]), known)
