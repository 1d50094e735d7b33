"""Lints sbatch scripts, and imports them as job files."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hpckit.model.activity import working
from hpckit.model.errors import HpckitError
from hpckit.model.finding import Finding, redact
from hpckit.model.limits import MAX_SCRIPT_BYTES
from hpckit.model.secrets import secrets_in
from hpckit.model.text import counted
from hpckit.report.check_result import CheckResult
from hpckit.scripts.lint import lint_script
from hpckit.scripts.rules.site import Sites
from hpckit.scripts.script import Script

if TYPE_CHECKING:
    from hpckit.model.site import Site


@working("reading the scripts")
def lint(paths: Sequence[str], site: str | None) -> tuple[CheckResult, list[HpckitError]]:
    """Return the findings, and an error for each file that cannot be linted, which does not stop the others."""
    sites = Sites(_named_site(site) if site is not None else None, _all_sites)
    findings: list[Finding] = []
    errors = []
    for path in dict.fromkeys(paths):
        try:
            script = _read(path)
            found = lint_script(script, sites)
        except HpckitError as error:
            errors.append(error)
        else:
            findings += redact(found, secrets_in(script.text)) if found else []
    # No `pass` beside another finding, or a script that was not read to its end would pass too.
    if paths and not findings and not errors:
        findings.append(Finding("lint", "pass", f"no mistake found in {counted(len(set(paths)), 'script')}"))
    return CheckResult(findings), errors


@working("reading the script")
def import_script(path: str) -> str:
    """Convert an sbatch script, and return the text of the job file."""
    from hpckit.scripts.importer import job_file

    script = _read(path)
    return job_file(script, lint_script(script, Sites(None, _all_sites)))


def _read(path: str) -> Script:
    if path == "-":
        return Script("stdin", sys.stdin.buffer.read(MAX_SCRIPT_BYTES + 1))
    if os.path.isdir(path):
        raise HpckitError(f"{path} is a directory. Name the scripts in it, such as {os.path.join(path, '*.sbatch')}.")
    try:
        with open(path, "rb") as file:
            return Script(path, file.read(MAX_SCRIPT_BYTES + 1))
    except OSError as error:
        raise HpckitError(f"cannot read {path}: {error.strerror}. Check the path.") from error


def _named_site(reference: str) -> "Site":
    from hpckit.api.sites import resolve_site

    return resolve_site(reference)


def _all_sites() -> list["Site"]:
    from hpckit.api.sites import readable_profiles

    return [site for _, site in readable_profiles().values()]
