"""What the runner knows of a check."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from hpckit.model.finding import Finding
from hpckit.tables.run_data import RunData


@dataclass(frozen=True)
class Check:
    id: str
    run: Callable[[RunData], list[Finding]]
    needs: Literal["records", "metrics"] = "records"  # existing logs have only metrics
