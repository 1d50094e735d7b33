"""Lints and imports other people's sbatch scripts."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hpckit.model.errors import HpckitError
from hpckit.model.finding import Finding
from hpckit.model.limits import SCRIPT_BYTES
from hpckit.model.secrets import secrets_in
from hpckit.model.text import counted
from hpckit.report.check_result import CheckResult
from hpckit.scripts.lint import lint_script
from hpckit.scripts.script import Script
from hpckit.scripts.sites import Sites

if TYPE_CHECKING:
    from hpckit.model.site import Site


def lint(paths: Sequence[str], site: str | None) -> tuple[CheckResult, list[HpckitError]]:
    """The findings, and an error for each file that is no script. One of those does not stop the others."""
    sites = Sites(_named_site(site) if site is not None else None, _all_sites)
    findings: list[Finding] = []
    errors, clean = [], 0
    for path in dict.fromkeys(paths):
        try:
            script = _read(path)
            found = lint_script(script, sites)
        except HpckitError as error:
            errors.append(error)
        else:
            findings += CheckResult(found, secrets_in(script.text)).findings if found else []
            clean += not found
    # A script that was not read to its end must not hide behind the others' pass.
    if clean and not findings and not errors:
        findings.append(Finding("lint", "pass", f"no mistake found in {counted(clean, 'script')}"))
    return CheckResult(findings), errors


def import_script(path: str) -> str:
    """The text of a job file."""
    from hpckit.scripts.importing import job_file

    script = _read(path)
    return job_file(script, lint_script(script, Sites(None, _all_sites)))


def _read(path: str) -> Script:
    if path == "-":
        return Script("stdin", sys.stdin.buffer.read(SCRIPT_BYTES + 1))
    if os.path.isdir(path):
        raise HpckitError(f"{path} is a folder. Name the scripts in it, such as {os.path.join(path, '*.sbatch')}.")
    try:
        with open(path, "rb") as file:
            return Script(path, file.read(SCRIPT_BYTES + 1))
    except OSError as error:
        raise HpckitError(f"cannot read {path}: {error.strerror}. Check the path.") from error


def _named_site(reference: str) -> "Site":
    from hpckit.api.sites import resolve_site

    return resolve_site(reference)


def _all_sites() -> list["Site"]:
    from hpckit.api.sites import readable_profiles

    return [site for _, site in readable_profiles().values()]
