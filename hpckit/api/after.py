"""Judges the runs of `--after`, so that no job starts on a result that is wrong."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from hpckit.api.run_handles import open_directory
from hpckit.model.finding import Finding, rules_out_pass
from hpckit.model.schema import normalize_choice
from hpckit.store.sweep_directory import open_run

_log = logging.getLogger(__name__)


@dataclass
class Judgement:
    failure: Finding | None = None  # the finding that holds the job back, with its run named in the message
    without_verdict: list[str] = field(default_factory=list)  # the paths of runs


def judge_earlier_runs(paths: Iterable[Path], accept: Collection[str], only_completed: bool = False) -> Judgement:
    """Check these runs or sweeps, until one has a finding that fails and whose id is not in `accept`."""
    accepted, judgement = set(map(normalize_choice, accept)), Judgement()
    for path in paths:
        try:
            handle = open_directory(open_run(path))
            handle.refresh()
            if only_completed and handle.state != "completed":
                continue
            result = handle.check()
        except Exception:  # it was removed, or cannot be read
            _log.debug("checking %s raised", path, exc_info=True)
            judgement.without_verdict.append(str(path))
            continue
        for finding in result.findings:
            if finding.status == "fail" and normalize_choice(finding.id) not in accepted:
                message = f"{path} has the verdict fail, by `{finding.id}`: {finding.message}"
                return Judgement(replace(finding, message=message))
        # A stage that trains nothing has the verdict `unknown` too, but there no check may have missed a fault.
        if any(map(rules_out_pass, result.findings)) or not handle.status.ended:
            judgement.without_verdict.append(str(path))
    return judgement
